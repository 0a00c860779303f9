name: deform_conv2d
about: A convolution in which each tap of each window has its own offset and, optionally, its own scale.
source: Dai et al. 2017 and Zhu et al. 2019, as in torchvision and ONNX DeformConv
notes:
  - Offsets are in pixels and interleaved, y first. Nothing is clamped, so position -0.5 reads half the edge pixel.
  - The mask is used as it is, with no sigmoid.
  - offset_groups divides the channels independently of groups.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  O: {about: output channels, role: channels}
  L: {about: input size, per_axis: true}
  K: {about: kernel size, role: kernel, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  offset:
    shape: "N, 2 * T, *M"
    draw: |
      for f in range(offset_groups):
        regular = i * stride - padding + k * dilation
        offset[n, 2 * (f * prod(K) + flat(k, K)) + axis, *i] = random_position(L, n, f, *k, *i) - regular
  weight: {shape: "O, Ci, *K"}
  bias: {shape: "O", optional: true}
  mask: {shape: "N, T, *M", optional: true, default: 1}
attributes:
  stride: {type: int, per_axis: true, default: 1}
  padding: {type: int, per_axis: true, min: 0, default: 0}
  dilation: {type: int, per_axis: true, default: 1}
  groups: {type: int, default: 1}
  offset_groups: {type: int, default: 1}
sizes:
  Ci: C // groups
  Co: O // groups
  T: offset_groups * prod(K)
  M: (L + 2 * padding - dilation * (K - 1) - 1) // stride + 1
rules:
  groups_divide_inputs: C % groups == 0
  groups_divide_outputs: O % groups == 0
  offset_groups_divide_inputs: C % offset_groups == 0
  output_not_empty: M >= 1
outputs:
  y: {shape: "N, O, *M"}

indices: {n: N, g: groups, o: Co, c: Ci, k: K, i: M}
forward: |
  channel = g*Ci + c
  tap = (channel // (C // offset_groups) if offset_groups > 1 else 0) * prod(K) + flat(k, K)
  u = near_axis(i * stride - padding + k * dilation + offset[n, 2*tap + axis, *i], L)
  sample = sample_zeros(x[n, channel], u)
  y[n, g*Co + o, *i] += weight[g*Co + o, c, *k] * mask[n, tap, *i] * sample
  y[n, g*Co + o, *i] += bias[g*Co + o]
gradients:
  x: |
    dsample = sum(dy[n, g*Co + p, *i] * weight[g*Co + p, c, *k] for p in range(Co))
    for t in taps(u):
      dx[n, channel, *t] += dsample * mask[n, tap, *i] * prod(hat(u - t))
  offset: doffset[n, 2*tap + axis, *i] += dsample * mask[n, tap, *i] * sample_zeros_slope(x[n, channel], u)
  weight: dweight[g*Co + o, c, *k] += dy[n, g*Co + o, *i] * mask[n, tap, *i] * sample
  bias: dbias[g*Co + o] += dy[n, g*Co + o, *i]
  mask: dmask[n, tap, *i] += dsample * sample

examples:
  - about: The first offset channel moves down, the second right.
    arguments:
      x: [[[[0, 4], [8, 12]]]]
      offset: [[[[0.5]], [[0.25]]]]
      weight: [[[[2]]]]
      mask: [[[[3]]]]
      stride: 2
    outputs: {y: [[[[30]]]]}
    grad: [[[[1]]]]
    gradients:
      x: [[[[2.25, 0.75], [2.25, 0.75]]]]
      offset: [[[[48]], [[24]]]]
      weight: [[[[15]]]]
      mask: [[[[10]]]]
  - about: Half a pixel outside reads half the edge pixel.
    arguments: {x: [[[[6]]]], offset: [[[[-0.5]], [[0]]]], weight: [[[[1]]]]}
    outputs: {y: [[[[3]]]]}

workloads:
  - about: DCNv2 in a ResNet-50 detector
    values: {N: 2, C: 128, O: 128, L: 50, K: 3, padding: 1}
    given: [mask]
    within: {offset: 2}
  - about: EDVR alignment
    values: {N: 2, C: 64, O: 64, L: 64, K: 3, padding: 1, offset_groups: 8}
    given: [mask, bias]
    within: {offset: 2}
  - about: CenterNet upsampling path
    values: {N: 4, C: 64, O: 64, L: 128, K: 3, padding: 1}
    given: [mask, bias]
    within: {offset: 2}

laws:
  zero_offsets_give_conv:
    about: With zero offsets and no mask it is an ordinary convolution.
    formula: |
      still = zeros(*offset.shape)
      deformed = deform_conv2d(x, still, weight, bias=bias, stride=stride, padding=padding, dilation=dilation,
                               groups=groups, offset_groups=offset_groups)
      plain = conv(x, weight, bias=bias, stride=stride, padding=padding, dilation=dilation, groups=groups)
      deformed == plain

frameworks:
  PyTorch:
    name: torchvision.ops.deform_conv2d
    differences:
      - Both group counts are read from the shapes.
  ONNX:
    name: DeformConv
    differences:
      - The weight comes before the offset, and padding may differ at the two ends.

figures:
  - about: Each tap of a 2x2 kernel has its own offset.
    values: {N: 1, C: 1, O: 1, L: 6, K: 2, stride: 2, dilation: 2}
    tensors: {offset: [[[-0.3]], [[0.4]], [[0.2]], [[0.7]], [[0.6]], [[-0.2]], [[0.5]], [[0.3]]]}
