name: irregular_conv2d
about: A convolution in which each input channel has its own learnt tap positions, the same in every window.
source: Ma, Wang and Wang 2017, "Irregular Convolutional Neural Networks"
notes:
  - Positions are unbounded (y, x) displacements in pixels from the window's centre. Taps may coincide.
  - The layouts, the output size, the border rule and the sharing over output channels are convspec's own.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  O: {about: output channels, role: channels}
  L: {about: input size, per_axis: true}
  K: {about: taps, role: kernel}
inputs:
  x: {shape: "N, C, *L"}
  positions:
    shape: "C, K, 2"
    draw: positions[g*Ci + c, k, axis] = random_position(L, g, c, k) - (L - 1) // 2
  weight: {shape: "O, Ci, K"}
  bias: {shape: "O", optional: true}
attributes:
  stride: {type: int, per_axis: true, default: 1}
  groups: {type: int, default: 1}
sizes:
  Ci: C // groups
  Co: O // groups
  M: (L + stride - 1) // stride
rules:
  groups_divide_inputs: C % groups == 0
  groups_divide_outputs: O % groups == 0
outputs:
  y: {shape: "N, O, *M"}
scratch: N * C * K * prod(M) * 4

indices: {n: N, g: groups, o: Co, c: Ci, k: K, i: M}
forward: |
  channel = g*Ci + c
  u = near_axis(i * stride + positions[channel, k, axis], L)
  sample = sample_zeros(x[n, channel], u)
  y[n, g*Co + o, *i] += weight[g*Co + o, c, k] * sample
  y[n, g*Co + o, *i] += bias[g*Co + o]
gradients:
  x: |
    dsample = sum(dy[n, g*Co + p, *i] * weight[g*Co + p, c, k] for p in range(Co))
    for t in taps(u):
      dx[n, channel, *t] += dsample * prod(hat(u - t))
  positions: dpositions[channel, k, axis] += dsample * sample_zeros_slope(x[n, channel], u)
  weight: dweight[g*Co + o, c, k] += dy[n, g*Co + o, *i] * sample
  bias: dbias[g*Co + o] += dy[n, g*Co + o, *i]

examples:
  - about: One tap, half a pixel down and half a pixel right, at stride 2.
    arguments: {x: [[[[0, 4, 8], [8, 12, 16]]]], positions: [[[0.5, 0.5]]], weight: [[[2]]], stride: 2}
    outputs: {y: [[[[12, 12]]]]}
    grad: [[[[1, 1]]]]
    gradients: {positions: [[[24, -16]]], weight: [[[12]]]}

workloads:
  - about: irregular 3x3 layer of a ResNet
    values: {N: 2, C: 64, O: 64, L: 28, K: 9}
    within: {positions: 2}
  - about: irregular layer of a segmentation network
    values: {N: 4, C: 128, O: 128, L: 64, K: 9}
    within: {positions: 2}

laws:
  the_regular_grid_gives_conv:
    about: Row-major positions in {-1, 0, 1} x {-1, 0, 1} give a 3x3 convolution with padding 1.
    when: K == 9
    formula: |
      tap = unflat(k, (3, 3))
      regular = zeros(C, 9, 2)
      regular[g*Ci + c, k, axis] = tap - 1
      square = zeros(O, Ci, 3, 3)
      square[g*Co + o, c, *tap] = weight[g*Co + o, c, k]
      irregular = irregular_conv2d(x, regular, weight, bias=bias, stride=stride, groups=groups)
      plain = conv(x, square, bias=bias, stride=stride, padding=1, groups=groups)
      irregular == plain

figures:
  - about: Three taps move with the window.
    values: {N: 1, C: 1, O: 1, L: 6, K: 3, stride: 2}
    tensors: {positions: [[-0.6, 0.3], [0.5, -0.4], [0.8, 1.2]]}
