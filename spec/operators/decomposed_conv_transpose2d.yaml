name: decomposed_conv_transpose2d
about: A transposed convolution along the height, then one along the width, with nothing between.
source: Wojna et al. 2017, "The Devil is in the Decoder"
notes:
  - The weights' layouts are convspec's own.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  D: {about: channels between the two steps, role: channels}
  O: {about: output channels, role: channels}
  L: {about: input size, per_axis: true}
  KH: {about: kernel height, role: kernel}
  KW: {about: kernel width, role: kernel}
inputs:
  x: {shape: "N, C, *L"}
  weight_h: {shape: "C, D, KH"}
  weight_w: {shape: "D, O, KW"}
  bias: {shape: "O", optional: true}
attributes:
  stride: {type: int, per_axis: true, default: 1}
  padding: {type: int, per_axis: true, min: 0, default: 0, about: cut from the start of each axis}
  padding_end: {type: int, per_axis: true, min: 0, default: padding, about: cut from the end of each axis}
  dilation: {type: int, per_axis: true, default: 1}
  output_padding: {type: int, per_axis: true, min: 0, default: 0}
sizes:
  K: (KH, KW)
  M: (L - 1) * stride - padding - padding_end + dilation * (K - 1) + output_padding + 1
rules:
  output_padding_range: output_padding < max(stride, dilation)
  output_not_empty: M >= 1
outputs:
  y: {shape: "N, O, *M"}

scratch: 4 * N * D * M[0] * L[1]
indices: {n: N, c: C, d: D, o: O, k: K, i: L}
forward: |
  at = i * stride - padding + k * dilation
  y[n, o, *at] += x[n, c, *i] * weight_h[c, d, k[0]] * weight_w[d, o, k[1]]
  for j in range(M):
    y[n, o, *j] += bias[o]
gradients:
  x: dx[n, c, *i] += dy[n, o, *at] * weight_h[c, d, k[0]] * weight_w[d, o, k[1]]
  weight_h: dweight_h[c, d, k[0]] += dy[n, o, *at] * x[n, c, *i] * weight_w[d, o, k[1]]
  weight_w: dweight_w[d, o, k[1]] += dy[n, o, *at] * x[n, c, *i] * weight_h[c, d, k[0]]
  bias: |
    for j in range(M):
      dbias[o] += dy[n, o, *j]

examples:
  - about: One pixel gives the outer product of the two kernels.
    arguments: {x: [[[[2]]]], weight_h: [[[1, 10]]], weight_w: [[[1, 2, 3]]]}
    outputs: {y: [[[[2, 4, 6], [20, 40, 60]]]]}
    grad: [[[[1, 0, 0], [0, 0, 1]]]]
    gradients: {x: [[[[31]]]], weight_h: [[[2, 6]]], weight_w: [[[2, 0, 20]]]}

workloads:
  - {about: depth-prediction decoder, values: {N: 2, C: 64, D: 32, O: 32, L: 32, KH: 3, KW: 3, stride: 2, padding: 1}}
  - {about: super-resolution decoder, values: {N: 8, C: 64, D: 64, O: 16, L: 64, KH: 4, KW: 4, stride: 2, padding: 1}}

laws:
  equals_the_product_kernel:
    about: It is conv_transpose2d with the product of the two kernels.
    formula: |
      kernel = zeros(C, O, *K)
      kernel[c, o, *k] += weight_h[c, d, k[0]] * weight_w[d, o, k[1]]
      steps = decomposed_conv_transpose2d(
        x, weight_h, weight_w, bias=bias, stride=stride, padding=padding, padding_end=padding_end,
        dilation=dilation, output_padding=output_padding)
      whole = conv_transpose(
        x, kernel, bias=bias, stride=stride, padding=padding, padding_end=padding_end,
        dilation=dilation, output_padding=output_padding)
      steps == whole

figures:
  - about: Three taps along each axis with stride 2.
    values: {N: 1, C: 1, D: 1, O: 1, L: 3, KH: 3, KW: 3, stride: 2, padding: 1}
