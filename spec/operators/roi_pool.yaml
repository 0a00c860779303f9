name: roi_pool
about: Rounds each box to whole pixels, divides it into bins, and takes the maximum of each.
source: Girshick 2015, "Fast R-CNN", as in torchvision
notes:
  - Corners round half away from zero, and both belong to the box. An empty bin gives 0.
  - Bin edges are exact integers. torchvision divides in floating point and can be a row off.
  - Among equal maxima, any gradient that shares the bin's among them conforms.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
  R: {about: boxes, min: 0}
inputs:
  x: {shape: "N, C, *L", ordinal: true}
  rois:
    shape: "R, 5"
    about: "(batch index, x1, y1, x2, y2) for each box"
    draw: |
      a = random_corner(L, 1e8, r)
      b = random_corner(L, 1e8, r)
      ordered = random_integer(8, r) > 0
      rois[r, 0] = random_integer(N, r)
      rois[r, 2 - axis] = (min(a, b) if ordered else a) / spatial_scale
      rois[r, 4 - axis] = (max(a, b) if ordered else b) / spatial_scale
attributes:
  output_size: {type: int, per_axis: true}
  spatial_scale: {type: float, default: 1.0, samples: [0.5, 0.25, 0.0625, 2, 0.3]}
rules:
  scale_is_positive: spatial_scale > 0
data_rules:
  batch_index_exists: rois[r, 0] == floor(rois[r, 0]) and 0 <= rois[r, 0] < N
outputs:
  y: {shape: "R, C, *output_size"}
scratch: R * C * prod(output_size) * prod(L)

indices: {r: R, c: C, i: output_size}
forward: |
  image = floor(rois[r, 0])
  corner = round_away(rois[r, 2 - axis] * spatial_scale)
  size = max(round_away(rois[r, 4 - axis] * spatial_scale) - corner + 1, 1)
  start = clamp(corner + floor(i * (size / output_size)), 0, L)
  stop = clamp(corner + ceil((i + 1) * (size / output_size)), 0, L)
  for t in range(start, stop):
    y[r, c, *i] = max(x[image, c, *t])
gradients:
  x: |
    for t in range(start, stop):
      if x[image, c, *t] == y[r, c, *i]:
        dx[image, c, *t] += share(dy[r, c, *i])

examples:
  - about: Three pixels in two bins overlap on the middle one.
    arguments: {x: [[[[1, 5, 2]]]], rois: [[0, 0, 0, 2, 0]], output_size: [1, 2]}
    outputs: {y: [[[[5, 5]]]]}
    grad: [[[[1, 2]]]]
    gradients: {x: [[[[0, 3, 0]]]]}
  - about: 0.5 rounds to 1 and 2.5 to 3, which leaves the last bin outside and empty.
    arguments: {x: [[[[9, -1, -2]]]], rois: [[0, 0.5, 0, 2.5, 0]], output_size: [1, 3]}
    outputs: {y: [[[[-1, -2, 0]]]]}

workloads:
  - {about: Faster R-CNN box head, values: {N: 1, C: 256, L: [38, 50], R: 128, output_size: 7, spatial_scale: 0.0625}}
  - {about: Fast R-CNN with VGG-16, values: {N: 2, C: 512, L: [38, 50], R: 256, output_size: 7, spatial_scale: 0.0625}}

frameworks:
  PyTorch:
    name: torchvision.ops.roi_pool
    differences:
      - Bin edges are computed in floating point, and can be a row off.
  ONNX:
    name: MaxRoiPool

figures:
  - about: Bins of whole pixels may overlap.
    values: {N: 1, C: 1, L: [7, 8], R: 1, output_size: 2}
    tensors: {rois: [[0, 1.2, 0.8, 6.6, 5.2]]}
    bins: true
