name: roi_align
about: Divides each box into bins and averages bilinear samples in each.
source: He et al. 2017, "Mask R-CNN", as in torchvision
notes:
  - Boxes may leave the image. A sample more than one pixel outside reads 0 but still counts in the average.
  - With sampling_ratio 0, each bin takes as many samples along an axis as it is pixels long, rounded up.
  - ONNX's half_pixel is aligned, and its output_half_pixel is not.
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
      # Adaptive sampling takes time in proportion to a box's area, so those boxes stay near the image.
      limit = 1e9 if sampling_ratio else L + 3
      a = random_corner(L, limit, r) + aligned / 2
      b = random_corner(L, limit, r) + aligned / 2
      ordered = aligned or random_integer(8, r) > 0
      # Some boxes are moved so that their first sample lies on a cut-off.
      side = max(abs(b - a), 1 - aligned)
      samples = sampling_ratio + 0 * axis if sampling_ratio else ceil(side / output_size)
      first = min(a, b) - aligned / 2 + side / (2 * output_size * samples)
      move = (random_integer(8, r) == axis) * ((L + 1) * random_integer(2, r) - 1 - first)
      rois[r, 0] = random_integer(N, r)
      rois[r, 2 - axis] = ((min(a, b) if ordered else a) + move) / spatial_scale
      rois[r, 4 - axis] = ((max(a, b) if ordered else b) + move) / spatial_scale
attributes:
  output_size: {type: int, per_axis: true}
  spatial_scale: {type: float, default: 1.0, samples: [0.5, 0.25, 0.0625, 2, 0.3]}
  sampling_ratio: {type: int, min: 0, default: 0}
  aligned: {type: bool, default: false}
rules:
  scale_is_positive: spatial_scale > 0
data_rules:
  batch_index_exists: rois[r, 0] == floor(rois[r, 0]) and 0 <= rois[r, 0] < N
  corners_in_order: not aligned or rois[r, 4 - axis] >= rois[r, 2 - axis]
outputs:
  y: {shape: "R, C, *output_size"}

scratch: R * C * prod(output_size * sampling_ratio if sampling_ratio else max(L, output_size)) * 8
indices: {r: R, c: C, i: output_size}
forward: |
  image = floor(rois[r, 0])
  start = rois[r, 2 - axis] * spatial_scale - aligned / 2
  # Each corner is scaled by itself, so equal corners may end up a rounding error apart.
  extent = rois[r, 4 - axis] * spatial_scale - rois[r, 2 - axis] * spatial_scale
  size = extent if aligned else max(extent, 1)
  m = sampling_ratio + 0 * axis if sampling_ratio else ceil(size / output_size)
  # Reciprocals, because a sample is only certain to lie on a cut-off where those are exact.
  pitch = size * (1 / output_size) * (1 / m)
  per_sample = 1 / max(prod(m), 1)
  for k in range(m):
    u = start + (i * m + k + 0.5) * pitch
    if -1 <= u <= L:
      y[r, c, *i] += sample_edge(x[image, c], near_axis(u, L)) * per_sample
gradients:
  x: |
    for k in range(m):
      u = start + (i * m + k + 0.5) * pitch
      if -1 <= u <= L:
        v = near_axis(u, L)
        for t in taps(v):
          dx[image, c, *clamp(t, 0, L - 1)] += dy[r, c, *i] * prod(hat(v - t)) * per_sample

examples:
  - about: An aligned box over the whole image samples each pixel centre.
    arguments: {x: [[[[1, 2], [3, 4]]]], rois: [[0, 0, 0, 2, 2]], output_size: 1, aligned: true}
    outputs: {y: [[[[2.5]]]]}
    grad: [[[[4]]]]
    gradients: {x: [[[[1, 1], [1, 1]]]]}
  - about: Of the samples at x = 0, 2, 4 and 6, the last two are outside but still count.
    arguments: {x: [[[[4, 8]]]], rois: [[0, -1, 0, 7, 1]], output_size: 1, sampling_ratio: 4}
    outputs: {y: [[[[3]]]]}
  - about: An aligned box of no height has no adaptive samples.
    arguments: {x: [[[[4, 8]]]], rois: [[0, 0, 1, 2, 1]], output_size: 1, aligned: true}
    outputs: {y: [[[[0]]]]}

workloads:
  - about: Mask R-CNN box head
    values: {N: 2, C: 256, L: 50, R: 128, output_size: 7, spatial_scale: 0.0625, sampling_ratio: 2, aligned: true}
  - {about: Mask R-CNN mask head, values: {N: 2, C: 256, L: 50, R: 32, output_size: 14, spatial_scale: 0.0625}}

frameworks:
  PyTorch:
    name: torchvision.ops.roi_align
    differences:
      - Any sampling_ratio of 0 or less is adaptive, and the default is -1.
  ONNX:
    name: RoiAlign
    differences:
      - Batch indices are a tensor of their own.
      - half_pixel, the default, is aligned, and output_half_pixel is not.
      - It also has a max mode.

figures:
  - about: Four samples in each bin.
    values: {N: 1, C: 1, L: [7, 8], R: 1, output_size: 2, sampling_ratio: 2}
    tensors: {rois: [[0, 1.2, 0.8, 6.6, 5.2]]}
    bins: true
