name: deform_roi_pool
about: Aligned roi_align in which each bin moves by a learnt share of the box's size. It averages, despite the name.
source: Dai et al. 2017, "Deformable Convolutional Networks", as in mmcv DeformRoIPool
notes:
  - Offsets are x first. Whether a sample is outside is decided after the move.
  - mmcv's offset gradient departs from the true one when a sample is clamped at the border.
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
      limit = 1e8 if sampling_ratio else L + 3
      a = random_corner(L, limit, r) + 0.5
      b = random_corner(L, limit, r) + 0.5
      # Some boxes are moved so that, with no offset, their first sample lies on a cut-off.
      samples = sampling_ratio + 0 * axis if sampling_ratio else ceil(abs(b - a) / output_size)
      first = min(a, b) - 0.5 + abs(b - a) / (2 * output_size * samples)
      move = (random_integer(6, r) == axis) * ((L + 1) * random_integer(2, r) - 1 - first)
      rois[r, 0] = random_integer(N, r)
      rois[r, 2 - axis] = (min(a, b) + move) / spatial_scale
      rois[r, 4 - axis] = (max(a, b) + move) / spatial_scale
  offset:
    shape: "R, 2, *output_size"
    draw: offset[r, axis, *i] = (random_position(3 + 0 * axis, r, *i) - 1) * (random_integer(3, r) > 0)
attributes:
  output_size: {type: int, per_axis: true}
  spatial_scale: {type: float, default: 1.0, samples: [0.5, 0.25, 0.0625, 2, 0.3]}
  sampling_ratio: {type: int, min: 0, default: 0}
  gamma: {type: float, default: 0.1, samples: [0.25, 0.5, 1]}
rules:
  scale_is_positive: spatial_scale > 0
data_rules:
  batch_index_exists: rois[r, 0] == floor(rois[r, 0]) and 0 <= rois[r, 0] < N
  corners_in_order: rois[r, 4 - axis] >= rois[r, 2 - axis]
outputs:
  y: {shape: "R, C, *output_size"}
scratch: R * C * prod(output_size * sampling_ratio if sampling_ratio else max(L, output_size)) * 12

indices: {r: R, c: C, i: output_size}
forward: |
  image = floor(rois[r, 0])
  size = rois[r, 4 - axis] * spatial_scale - rois[r, 2 - axis] * spatial_scale
  start = rois[r, 2 - axis] * spatial_scale - 0.5 + gamma * size * offset[r, 1 - axis, *i]
  m = sampling_ratio + 0 * axis if sampling_ratio else ceil(size / output_size)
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
  offset: |
    for k in range(m):
      u = start + (i * m + k + 0.5) * pitch
      if -1 <= u <= L:
        slope = sample_edge_slope(x[image, c], near_axis(u, L))
        doffset[r, 1 - axis, *i] += dy[r, c, *i] * slope * (gamma * size * per_sample)

examples:
  - about: The box is 2 wide, so an x offset of 1 with gamma 0.5 moves the sample from 0.5 to 1.5.
    arguments:
      x: [[[[0, 4, 12]]]]
      rois: [[0, 0, 0, 2, 1]]
      offset: [[[[1]], [[0]]]]
      output_size: 1
      sampling_ratio: 1
      gamma: 0.5
    outputs: {y: [[[[8]]]]}
    grad: [[[[1]]]]
    gradients: {x: [[[[0, 0.5, 0.5]]]], offset: [[[[8]], [[0]]]]}

workloads:
  - about: deformable Faster R-CNN box head
    values: {N: 1, C: 256, L: [38, 50], R: 128, output_size: 7, spatial_scale: 0.0625, sampling_ratio: 2}
    within: {offset: 1}
  - about: deformable mask head
    values: {N: 2, C: 256, L: [100, 152], R: 100, output_size: 14, spatial_scale: 0.125, sampling_ratio: 2}
    within: {offset: 1}

laws:
  zero_offsets_give_roi_align:
    about: With zero offsets it is aligned roi_align.
    formula: |
      still = zeros(*offset.shape)
      deformed = deform_roi_pool(x, rois, still, output_size=output_size, spatial_scale=spatial_scale,
                                 sampling_ratio=sampling_ratio, gamma=gamma)
      plain = roi_align(x, rois, output_size=output_size, spatial_scale=spatial_scale, sampling_ratio=sampling_ratio,
                        aligned=True)
      deformed == plain

frameworks:
  mmcv:
    name: mmcv.ops.DeformRoIPool
    differences:
      - Its offset gradient is not the true one where a sample is clamped at the border.

figures:
  - about: Each bin moves by its offset.
    values: {N: 1, C: 1, L: [7, 8], R: 1, output_size: 2, sampling_ratio: 2}
    tensors: {rois: [[0, 1.2, 0.8, 6.6, 5.2]], offset: [[[-1, 1], [0, 1.5]], [[0, -1], [2, 1]]]}
    bins: true
