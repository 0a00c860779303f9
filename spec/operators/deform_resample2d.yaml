name: deform_resample2d
about: Moves each pixel of each channel by its own offset, clamped to the image.
source: the ConvOffset2D layer of the Keras and PyTorch deform-conv ports
notes:
  - Offsets are in pixels, y first. A convolution applied afterwards is not deform_conv2d.
  - The channel order is convspec's own. The ports reshape the offsets without transposing, which scatters them.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  offset:
    shape: "N, 2 * C, *L"
    draw: offset[n, 2*c + axis, *i] = random_position(L, n, c, *i) - i
outputs:
  y: {shape: "N, C, *L"}

indices: {n: N, c: C, i: L}
forward: |
  u = near_axis(i + offset[n, 2*c + axis, *i], L)
  y[n, c, *i] += sample_edge(x[n, c], u)
gradients:
  x: |
    for t in taps(u):
      dx[n, c, *clamp(t, 0, L - 1)] += dy[n, c, *i] * prod(hat(u - t))
  offset: doffset[n, 2*c + axis, *i] += dy[n, c, *i] * sample_edge_slope(x[n, c], u)

examples:
  - about: The first pixel moves a quarter of the way right; the second moves outside and repeats the edge.
    arguments: {x: [[[[4, 8]]]], offset: [[[[0, 5]], [[0.25, 3]]]]}
    outputs: {y: [[[[5, 8]]]]}
    grad: [[[[1, 1]]]]
    gradients: {x: [[[[0.75, 1.25]]]], offset: [[[[0, 0]], [[4, 0]]]]}

workloads:
  - about: deformable MNIST network
    values: {N: 8, C: 64, L: 28}
    within: {offset: 2}
  - about: deformable segmentation network
    values: {N: 4, C: 64, L: 128}
    within: {offset: 2}

laws:
  zero_offsets_return_the_image:
    about: Zero offsets give x.
    formula: |
      still = zeros(*offset.shape)
      same = deform_resample2d(x, still)
      same == x

figures:
  - about: Each pixel reads from its own offset.
    values: {N: 1, C: 1, L: 4}
    tensors: {offset: [[[0.4]], [[-0.3]]]}
