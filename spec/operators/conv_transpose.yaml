name: conv_transpose
about: The adjoint of convolution. Each input element adds a scaled copy of the kernel to the output.
source: PyTorch
notes:
  - The weight's first axis is the input channel, unlike convolution's.
  - output_padding extends the far end by the same formula, so those entries are not always zero.
  - Padding may exceed dilation * (K - 1).
ranks: [1, 2, 3]

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  Co: {about: output channels in each group, role: channels}
  L: {about: input size, per_axis: true}
  K: {about: kernel size, role: kernel, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  weight: {shape: "C, Co, *K"}
  bias: {shape: "O", optional: true}
attributes:
  stride: {type: int, per_axis: true, default: 1}
  padding: {type: int, per_axis: true, min: 0, default: 0, about: cut from the start of each axis}
  padding_end: {type: int, per_axis: true, min: 0, default: padding, about: cut from the end of each axis}
  dilation: {type: int, per_axis: true, default: 1}
  output_padding: {type: int, per_axis: true, min: 0, default: 0}
  groups: {type: int, default: 1}
sizes:
  Ci: C // groups
  O: groups * Co
  M: (L - 1) * stride - padding - padding_end + dilation * (K - 1) + output_padding + 1
rules:
  groups_divide_inputs: C % groups == 0
  output_padding_range: output_padding < max(stride, dilation)
  output_not_empty: M >= 1
outputs:
  y: {shape: "N, O, *M"}

indices: {n: N, g: groups, c: Ci, o: Co, k: K, i: L}
forward: |
  at = i * stride - padding + k * dilation
  y[n, g*Co + o, *at] += x[n, g*Ci + c, *i] * weight[g*Ci + c, o, *k]
  for j in range(M):
    y[n, g*Co + o, *j] += bias[g*Co + o]
gradients:
  x: dx[n, g*Ci + c, *i] += dy[n, g*Co + o, *at] * weight[g*Ci + c, o, *k]
  weight: dweight[g*Ci + c, o, *k] += dy[n, g*Co + o, *at] * x[n, g*Ci + c, *i]
  bias: |
    for j in range(M):
      dbias[g*Co + o] += dy[n, g*Co + o, *j]

examples:
  - about: Copies of the kernel overlap and add.
    rank: 1
    arguments: {x: [[[1, 2]]], weight: [[[1, 10, 100]]], stride: 2}
    outputs: {y: [[[1, 10, 102, 20, 200]]]}
    grad: [[[1, 2, 3, 4, 5]]]
    gradients: {x: [[[321, 543]]], weight: [[[7, 10, 13]]]}
  - about: output_padding gives back what padding cut, so the last entry is not zero.
    rank: 1
    arguments: {x: [[[1, 2]]], weight: [[[1, 10, 100]]], stride: 2, padding: 1, output_padding: 1}
    outputs: {y: [[[10, 102, 20, 200]]]}
  - about: The bias also reaches the gaps that a stride leaves.
    rank: 2
    arguments: {x: [[[[1, 2]]]], weight: [[[[3], [4]]]], bias: [10], stride: [1, 2]}
    outputs: {y: [[[[13, 10, 16], [14, 10, 18]]]]}
  - about: The weight's second axis is the output channel.
    rank: 3
    arguments: {x: [[[[[1]]], [[[2]]]]], weight: [[[[[1]]], [[[10]]]], [[[[100]]], [[[1000]]]]]}
    outputs: {y: [[[[[201]]], [[[2010]]]]]}

workloads:
  - {about: HiFi-GAN upsampler, rank: 1, values: {N: 1, C: 256, Co: 128, L: 256, K: 16, stride: 8, padding: 4}}
  - {about: DCGAN generator, rank: 2, values: {N: 8, C: 256, Co: 128, L: 8, K: 4, stride: 2, padding: 1}}
  - {about: 3D U-Net up-convolution, rank: 3, values: {N: 1, C: 64, Co: 32, L: 16, K: 2, stride: 2}, given: [bias]}
  - {about: Conv-TasNet decoder, rank: 1, values: {N: 2, C: 512, Co: 1, L: 1000, K: 16, stride: 8}}
  - {about: U-Net upsampling, rank: 2, values: {N: 2, C: 128, Co: 64, L: 64, K: 2, stride: 2}, given: [bias]}
  - {about: CycleGAN, rank: 2, values: {N: 1, C: 128, Co: 64, L: 64, K: 3, stride: 2, padding: 1, output_padding: 1}}
  - {about: DLA depthwise upsampling, rank: 2, values: {N: 2, C: 64, Co: 1, L: 64, K: 4, stride: 2, padding: 1, groups: 64}}
  - {about: 3D-GAN generator, rank: 3, values: {N: 2, C: 64, Co: 1, L: 16, K: 4, stride: 2, padding: 1}}

laws:
  is_the_adjoint_of_conv:
    about: For any x and z, <conv_transpose(x), z> equals <x, conv(z)>.
    when: output_padding < stride
    formula: |
      up = conv_transpose(x, weight, stride=stride, padding=padding, padding_end=padding_end, dilation=dilation,
                          output_padding=output_padding, groups=groups)
      down = conv(dy, weight, stride=stride, padding=padding, padding_end=padding_end, dilation=dilation, groups=groups)
      products = zeros(N, groups, 2)
      for j in range(M):
        products[n, g, 0] += up[n, g*Co + o, *j] * dy[n, g*Co + o, *j]
      products[n, g, 1] += x[n, g*Ci + c, *i] * down[n, g*Ci + c, *i]
      products[n, g, 0] == products[n, g, 1]
  is_a_flipped_conv_of_spread_input:
    about: Insert zeros between the inputs, pad, and convolve with the flipped kernel.
    formula: |
      reach = dilation * (K - 1)
      spread = zeros(N, C, *(M + reach))
      spread[n, g*Ci + c, *(i * stride + reach - padding)] = x[n, g*Ci + c, *i]
      flipped = zeros(O, Ci, *K)
      flipped[g*Co + o, c, *(K - 1 - k)] = weight[g*Ci + c, o, *k]
      up = conv_transpose(x, weight, bias=bias, stride=stride, padding=padding, padding_end=padding_end,
                          dilation=dilation, output_padding=output_padding, groups=groups)
      plain = conv(spread, flipped, bias=bias, dilation=dilation, groups=groups)
      up == plain

frameworks:
  PyTorch:
    name: torch.nn.functional.conv_transpose2d
    differences:
      - Padding is the same at both ends.
  ONNX:
    name: ConvTranspose
    differences:
      - ONNX Runtime needs output_padding below the stride.
  JAX:
    name: jax.lax.conv_general_dilated
    differences:
      - Give the stride as lhs_dilation, flip the kernel and swap its channel axes.
      - jax.lax.conv_transpose does neither unless transpose_kernel is set, and its padding adds where this one crops.

figures:
  - about: A 3x3 kernel.
    values: {N: 1, C: 1, Co: 1, L: 3, K: 3}
  - about: Stride 2.
    values: {N: 1, C: 1, Co: 1, L: 2, K: 3, stride: 2}
  - about: Stride 2 and padding 1.
    values: {N: 1, C: 1, Co: 1, L: 3, K: 3, stride: 2, padding: 1}
  - about: The same with output padding 1.
    values: {N: 1, C: 1, Co: 1, L: 3, K: 3, stride: 2, padding: 1, output_padding: 1}
