name: affine_grid
about: The sampling grid of an affine map, in coordinates that run from -1 to 1 with x first.
source: PyTorch
notes:
  - An axis of length 1 has the coordinate 0, with or without align_corners.
ranks: [2, 3]

dimensions:
  N: {about: batch, role: batch}
inputs:
  theta: {shape: "N, rank, rank + 1"}
attributes:
  size: {type: int, per_axis: true, about: the grid's spatial size}
  align_corners: {type: bool, default: false}
outputs:
  grid: {shape: "N, *size, rank"}

indices: {n: N, row: rank, column: rank + 1, i: size}
forward: |
  centre = pixel_centre(i, size, align_corners)
  point = sum(centre * (column == rank - 1 - axis)) + (column == rank)
  grid[n, *i, row] += theta[n, row, column] * point
gradients:
  theta: dtheta[n, row, column] += dgrid[n, *i, row] * point

examples:
  - about: The identity gives the pixel centres, x first.
    rank: 2
    arguments: {theta: [[[1, 0, 0], [0, 1, 0]]], size: [1, 2]}
    outputs: {grid: [[[[-0.5, 0], [0.5, 0]]]]}
    grad: [[[[1, 2], [3, 6]]]]
    gradients: {theta: [[[1, 0, 4], [2, 0, 8]]]}
  - about: With align_corners the ends are -1 and 1, but an axis of length 1 stays at 0.
    rank: 2
    arguments: {theta: [[[2, 5, 1], [0, 7, 3]]], size: [1, 3], align_corners: true}
    outputs: {grid: [[[[-1, 3], [1, 3], [3, 3]]]]}
  - about: Depth is the third component.
    rank: 3
    arguments: {theta: [[[1, 0, 0, 0], [0, 1, 0, 0], [0, 0, 1, 10]]], size: [2, 1, 1]}
    outputs: {grid: [[[[[0, 0, 9.5]]], [[[0, 0, 10.5]]]]]}

workloads:
  - {about: spatial transformer on 224x224 images, rank: 2, values: {N: 8, size: 224}}
  - {about: affine registration of a volume, rank: 3, values: {N: 1, size: 64}}
  - {about: spatial transformer on digits, rank: 2, values: {N: 64, size: 28}}
  - {about: registration of brain scans, rank: 3, values: {N: 2, size: [80, 96, 112]}}

frameworks:
  PyTorch:
    name: torch.nn.functional.affine_grid
    differences:
      - size includes the batch and channels.
  ONNX:
    name: AffineGrid
    differences:
      - size includes the batch and channels.

figures:
  - about: The first component of each position reads theta's first row.
    values: {N: 1, size: [3, 4]}
