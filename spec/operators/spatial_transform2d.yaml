name: spatial_transform2d
about: Samples x on an affine grid. theta maps output coordinates to input coordinates.
source: Jaderberg et al. 2015, "Spatial Transformer Networks"
notes:
  - The grid holds coordinates, so a 16-bit kernel must keep it in float32.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  theta:
    shape: "N, 2, 3"
    draw: |
      for column in range(3):
        theta[n, row, column] = (row == column) * random_integer(2, n) + (random_position(3, n, row, column) - 1) / 2
attributes:
  size: {type: int, per_axis: true, about: the output's spatial size}
  mode: {type: enum, values: [bilinear, nearest, bicubic], default: bilinear}
  padding_mode: {type: enum, values: [zeros, border, reflection], default: zeros}
  align_corners: {type: bool, default: false}
outputs:
  y: {shape: "N, C, *size"}

indices: {n: N, row: 2, i: size}
forward: |
  centre = pixel_centre(i, size, align_corners)
  grid = zeros(N, *size, 2)
  grid[n, *i, row] = sum(theta[n, row, 1 - axis] * centre) + theta[n, row, 2]
  y = grid_sample(x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
gradients:
  x: dx, dgrid = grid_sample_backward(dy, x, grid, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
  theta: dtheta = affine_grid_backward(dgrid, theta, size=size, align_corners=align_corners)

examples:
  - about: A shift of 0.5 moves the sample a quarter of the image to the right, here to position 2.5.
    arguments: {x: [[[[0, 0, 4, 8]]]], theta: [[[1, 0, 0.5], [0, 1, 0]]], size: 1, padding_mode: border}
    outputs: {y: [[[[6]]]]}
    grad: [[[[1]]]]
    gradients: {x: [[[[0, 0, 0.5, 0.5]]]], theta: [[[0, 0, 8], [0, 0, 0]]]}
  - about: Swapping the coordinates transposes the image.
    arguments: {x: [[[[1, 2], [3, 4]]]], theta: [[[0, 1, 0], [1, 0, 0]]], size: 2}
    outputs: {y: [[[[1, 3], [2, 4]]]]}

workloads:
  - {about: spatial transformer on RGB images, values: {N: 8, C: 3, L: 224, size: 112}}
  - {about: spatial transformer on digits, values: {N: 64, C: 1, L: 60, size: 28}}

laws:
  identity_returns_the_image:
    about: The identity theta, at the input's own size, returns the image.
    formula: |
      identity = zeros(N, 2, 3)
      identity[n, row, row] = 1
      same = spatial_transform2d(x, identity, size=L, mode=mode, padding_mode=padding_mode, align_corners=align_corners)
      same == x

frameworks:
  PyTorch:
    name: affine_grid, then grid_sample
  ONNX:
    name: AffineGrid, then GridSample

figures:
  - about: A turn and a zoom.
    values: {N: 1, C: 1, L: 7, size: 4}
    tensors: {theta: [[0.7, -0.3, 0], [0.3, 0.7, 0]]}
