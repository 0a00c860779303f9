name: separable_conv_transpose2d
about: A transposed convolution of each channel by itself, then a 1x1 mix.
source: Wojna et al. 2017, "The Devil is in the Decoder"
notes:
  - The weights' layouts are convspec's own. Some libraries mix first, which is a different operator.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  D: {about: kernels for each input channel, role: channels}
  O: {about: output channels, role: channels}
  L: {about: input size, per_axis: true}
  K: {about: kernel size, role: kernel, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  depthwise: {shape: "C, D, *K"}
  pointwise: {shape: "C * D, O"}
  bias: {shape: "O", optional: true}
attributes:
  stride: {type: int, per_axis: true, default: 1}
  padding: {type: int, per_axis: true, min: 0, default: 0, about: cut from the start of each axis}
  padding_end: {type: int, per_axis: true, min: 0, default: padding, about: cut from the end of each axis}
  dilation: {type: int, per_axis: true, default: 1}
  output_padding: {type: int, per_axis: true, min: 0, default: 0}
sizes:
  M: (L - 1) * stride - padding - padding_end + dilation * (K - 1) + output_padding + 1
rules:
  output_padding_range: output_padding < max(stride, dilation)
  output_not_empty: M >= 1
outputs:
  y: {shape: "N, O, *M"}

scratch: 4 * N * C * D * prod(M)
indices: {n: N, c: C, d: D, o: O, k: K, i: L}
forward: |
  at = i * stride - padding + k * dilation
  y[n, o, *at] += x[n, c, *i] * depthwise[c, d, *k] * pointwise[c*D + d, o]
  for j in range(M):
    y[n, o, *j] += bias[o]
gradients:
  x: dx[n, c, *i] += dy[n, o, *at] * depthwise[c, d, *k] * pointwise[c*D + d, o]
  depthwise: ddepthwise[c, d, *k] += dy[n, o, *at] * x[n, c, *i] * pointwise[c*D + d, o]
  pointwise: dpointwise[c*D + d, o] += dy[n, o, *at] * x[n, c, *i] * depthwise[c, d, *k]
  bias: |
    for j in range(M):
      dbias[o] += dy[n, o, *j]

examples:
  - about: Each channel spreads by its own kernel before the channels are mixed.
    arguments: {x: [[[[1]], [[2]]]], depthwise: [[[[1, 2]]], [[[3, 4]]]], pointwise: [[1], [10]]}
    outputs: {y: [[[[61, 82]]]]}
    grad: [[[[1, 0]]]]
    gradients: {x: [[[[1]], [[30]]]], depthwise: [[[[1, 0]]], [[[20, 0]]]], pointwise: [[1], [6]]}

workloads:
  - {about: depth-prediction decoder, values: {N: 2, C: 128, D: 1, O: 64, L: 32, K: 3, stride: 2, padding: 1}}
  - {about: super-resolution decoder, values: {N: 8, C: 64, D: 1, O: 32, L: 64, K: 4, stride: 2, padding: 1}}

laws:
  equals_the_product_kernel:
    about: It is conv_transpose2d with the product of the two kernels.
    formula: |
      kernel = zeros(C, O, *K)
      kernel[c, o, *k] += depthwise[c, d, *k] * pointwise[c*D + d, o]
      steps = separable_conv_transpose2d(
        x, depthwise, pointwise, bias=bias, stride=stride, padding=padding, padding_end=padding_end,
        dilation=dilation, output_padding=output_padding)
      whole = conv_transpose(
        x, kernel, bias=bias, stride=stride, padding=padding, padding_end=padding_end,
        dilation=dilation, output_padding=output_padding)
      steps == whole

figures:
  - about: A 3x3 kernel with stride 2.
    values: {N: 1, C: 1, D: 1, O: 1, L: 3, K: 3, stride: 2, padding: 1}
