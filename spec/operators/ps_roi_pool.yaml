name: ps_roi_pool
about: Position-sensitive pooling. Each bin of a box is the mean of its own channel.
source: Dai et al. 2016, "R-FCN", with torchvision's box geometry
notes:
  - Corners round half away from zero; the far one does not belong to the box. An empty bin gives 0.
  - torchvision's forward pass never reads the last row or column, which contradicts its own backward pass.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
  R: {about: boxes, min: 0}
inputs:
  x: {shape: "N, C, *L"}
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
sizes:
  O: C // prod(output_size)
rules:
  scale_is_positive: spatial_scale > 0
  each_bin_has_its_channels: C % prod(output_size) == 0
data_rules:
  batch_index_exists: rois[r, 0] == floor(rois[r, 0]) and 0 <= rois[r, 0] < N
outputs:
  y: {shape: "R, O, *output_size"}
scratch: R * C * prod(L)

indices: {r: R, o: O, i: output_size}
forward: |
  image = floor(rois[r, 0])
  channel = o * prod(output_size) + flat(i, output_size)
  corner = round_away(rois[r, 2 - axis] * spatial_scale)
  size = max(round_away(rois[r, 4 - axis] * spatial_scale) - corner, 1)
  start = clamp(corner + floor(i * (size / output_size)), 0, L)
  stop = clamp(corner + ceil((i + 1) * (size / output_size)), 0, L)
  per_pixel = 1 / max(prod(stop - start), 1)
  for t in range(start, stop):
    y[r, o, *i] += x[image, channel, *t] * per_pixel
gradients:
  x: |
    for t in range(start, stop):
      dx[image, channel, *t] += dy[r, o, *i] * per_pixel

examples:
  - about: One bin over the whole image is its mean.
    arguments: {x: [[[[1, 2], [3, 4]]]], rois: [[0, 0, 0, 2, 2]], output_size: 1}
    outputs: {y: [[[[2.5]]]]}
    grad: [[[[4]]]]
    gradients: {x: [[[[1, 1], [1, 1]]]]}
  - about: The left bin reads channel 0 and the right bin channel 1.
    arguments: {x: [[[[1, 2]], [[10, 20]]]], rois: [[0, 0, 0, 2, 1]], output_size: [1, 2]}
    outputs: {y: [[[[1, 20]]]]}

workloads:
  - {about: R-FCN on PASCAL VOC, values: {N: 1, C: 1029, L: [38, 50], R: 300, output_size: 7, spatial_scale: 0.0625}}
  - {about: Light-Head R-CNN, values: {N: 2, C: 490, L: [50, 75], R: 1000, output_size: 7, spatial_scale: 0.0625}}

frameworks:
  PyTorch:
    name: torchvision.ops.ps_roi_pool
    differences:
      - Its forward pass never reads the last row or column, which is a fault.

figures:
  - about: Each bin reads its own channel.
    values: {N: 1, C: 4, L: [7, 8], R: 1, output_size: 2}
    tensors: {rois: [[0, 1.2, 0.8, 6.6, 5.2]]}
    bins: true
