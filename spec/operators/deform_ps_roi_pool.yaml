name: deform_ps_roi_pool
about: Position-sensitive pooling of bilinear samples, in which each part of a box moves by a learnt offset.
source: Dai et al. 2017, "Deformable Convolutional Networks", as in MXNet DeformablePSROIPooling
notes:
  - Corners are rounded before scaling, samples take no half step, and the mean is over the samples that are kept.
  - Offsets are x first, with one pair for each class. gamma is MXNet's trans_std.
  - Zero offsets do not give ps_roi_pool. MXNet's offset slope is 0 at whole positions.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
  R: {about: boxes, min: 0}
  D: {about: two offset channels for each class, role: kernel}
  Q: {about: parts of a box, per_axis: true}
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
  offset:
    shape: "R, D, *Q"
    draw: |
      for d in range(D):
        for q in range(Q):
          offset[r, d, *q] = (random_position(3, r, d, *q) - 1) * (random_integer(3, r) > 0)
attributes:
  output_size: {type: int, per_axis: true}
  group_size: {type: int, per_axis: true, default: output_size, about: the grid of channel groups}
  spatial_scale: {type: float, default: 1.0, samples: [0.5, 0.25, 0.0625, 2, 0.3]}
  samples_per_part: {type: int, default: 1}
  gamma: {type: float, default: 0.1, samples: [0.25, 0.5, 1]}
sizes:
  O: C // prod(group_size)
  classes: D // 2
rules:
  scale_is_positive: spatial_scale > 0
  offsets_come_in_pairs: D % 2 == 0
  each_group_has_its_channels: C % prod(group_size) == 0
  classes_divide_outputs: O % classes == 0
data_rules:
  batch_index_exists: rois[r, 0] == floor(rois[r, 0]) and 0 <= rois[r, 0] < N
outputs:
  y: {shape: "R, O, *output_size"}
scratch: R * O * prod(output_size) * samples_per_part * samples_per_part * 4

indices: {r: R, o: O, i: output_size}
helpers:
  is_kept(u, L): all(-0.5 <= u <= L - 0.5)
forward: |
  image = floor(rois[r, 0])
  channel = o * prod(group_size) + flat(i * group_size // output_size, group_size)
  pair = 2 * (o // (O // classes)) + 1 - axis
  part = i * Q // output_size
  corner = round_away(rois[r, 2 - axis])
  size = max((round_away(rois[r, 4 - axis]) + 1 - corner) * spatial_scale, 0.1)
  m = samples_per_part + 0 * axis
  pitch = size * (1 / output_size) * (1 / m)
  start = corner * spatial_scale - 0.5 + gamma * size * offset[r, pair, *part] + i * m * pitch
  per_sample = 1 / max(sum(is_kept(start + k * pitch, L) for k in range(m)), 1)
  for k in range(m):
    if is_kept(start + k * pitch, L):
      y[r, o, *i] += sample_edge(x[image, channel], near_axis(start + k * pitch, L)) * per_sample
gradients:
  x: |
    for k in range(m):
      if is_kept(start + k * pitch, L):
        u = near_axis(start + k * pitch, L)
        for t in taps(u):
          dx[image, channel, *clamp(t, 0, L - 1)] += dy[r, o, *i] * prod(hat(u - t)) * per_sample
  offset: |
    for k in range(m):
      if is_kept(start + k * pitch, L):
        slope = sample_edge_slope(x[image, channel], near_axis(start + k * pitch, L))
        doffset[r, pair, *part] += dy[r, o, *i] * slope * (gamma * size * per_sample)

examples:
  - about: The box starts at -0.5 and is 4 wide. Moved right by 2, its samples are at 1.5 and 3.5; the second is dropped.
    arguments:
      x: [[[[0, 4, 12]]]]
      rois: [[0, 0, 0, 3, 0]]
      offset: [[[[1]], [[0]]]]
      output_size: 1
      samples_per_part: 2
      gamma: 0.5
    outputs: {y: [[[[8]]]]}
    grad: [[[[1]]]]
    gradients: {x: [[[[0, 0.5, 0.5]]]], offset: [[[[16]], [[0]]]]}

workloads:
  - about: deformable R-FCN on PASCAL VOC
    values: {N: 1, C: 1029, L: [38, 50], R: 300, D: 42, Q: 7, output_size: 7, spatial_scale: 0.0625, samples_per_part: 4}
    within: {offset: 1}
  - about: DCNv2 box head
    values: {N: 2, C: 64, L: [38, 50], R: 64, D: 2, Q: 7, output_size: 7, group_size: 1, spatial_scale: 0.0625, samples_per_part: 2}
    within: {offset: 1}

frameworks:
  MXNet:
    name: contrib.DeformablePSROIPooling
    differences:
      - gamma is trans_std.
      - Sizes are square, and the offset slope is 0 at whole positions.

figures:
  - about: Each bin moves by its offset and reads its own channel.
    values: {N: 1, C: 4, L: [7, 8], R: 1, D: 2, Q: 2, output_size: 2, samples_per_part: 2}
    tensors: {rois: [[0, 2, 2, 6, 5]], offset: [[[-1, 1], [0, 1.5]], [[0, -1], [2, 1]]]}
    bins: true
