name: grid_sample
about: Reads x at the positions in a grid, whose components run from -1 to 1 across the image with x first.
source: PyTorch
notes:
  - Padding the taps, as the formula does, gives the same bilinear result as padding the position.
  - Bicubic taps lie around the unpadded position.
  - Nearest rounds the padded position, half to even.
ranks: [2, 3]

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
  M: {about: output size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  grid:
    shape: "N, *M, rank"
    draw: |
      pixel = random_position(L, n, *i)
      grid[n, *i, rank - 1 - axis] = (2 * pixel + 1 - L) / (max(L - 1, 1) if align_corners else L)
attributes:
  mode: {type: enum, values: [bilinear, nearest, bicubic], default: bilinear}
  padding_mode: {type: enum, values: [zeros, border, reflection], default: zeros}
  align_corners: {type: bool, default: false}
sizes:
  span: L - 1 if align_corners else L
rules:
  bicubic_is_planar: mode != "bicubic" or rank == 2
outputs:
  y: {shape: "N, C, *M"}

indices: {n: N, c: C, i: M}
helpers:
  # Reflection is about the first and last pixel's centre with align_corners, and otherwise about their outer edge.
  # Doubling the position keeps that edge, and so every tap, a whole number.
  reflect_twice(u, L, span): clamp(mirror(2 * u, L - 1 - span, 2 * span), 0, 2 * L - 2)
  pad_tap(t, L, span, mode): >
    reflect_twice(t, L, span) // 2 if mode == "reflection" else clamp(t, 0, L - 1) if mode == "border" else t
  weight(r, mode): cubic(r) if mode == "bicubic" else hat(r)
  weight_slope(r, mode): cubic_slope(r) if mode == "bicubic" else hat_slope(r)
forward: |
  position = ((grid[n, *i, rank - 1 - axis] + 1) * span + L - 1 - span) / 2
  if mode == "nearest":
    if padding_mode == "reflection":
      nearest = round_even(reflect_twice(position, L, span) / 2 if span > 0 else 0)
    else:
      nearest = round_even(clamp(position, 0, L - 1) if padding_mode == "border" else clamp(position, -1, L))
    y[n, c, *i] = x[n, c, *nearest]
  else:
    u = coordinate(position, L) if padding_mode == "reflection" else near_axis(position, L)
    reach = 2 if mode == "bicubic" else 1
    for t in taps(u, reach):
      y[n, c, *i] += x[n, c, *pad_tap(t, L, span, padding_mode)] * prod(weight(u - t, mode))
gradients:
  x: |
    if mode == "nearest":
      dx[n, c, *nearest] += dy[n, c, *i]
    else:
      for t in taps(u, reach):
        dx[n, c, *pad_tap(t, L, span, padding_mode)] += dy[n, c, *i] * prod(weight(u - t, mode))
  grid: |
    if mode != "nearest":
      for t in taps(u, reach):
        dweight = sum(dy[n, e, *i] * x[n, e, *pad_tap(t, L, span, padding_mode)] for e in range(C))
        slope = weight_slope(u - t, mode) * (span / 2)
        dgrid[n, *i, rank - 1 - axis] += dweight * others(weight(u - t, mode)) * slope

examples:
  - about: The centre of the image is the mean of its four pixels.
    rank: 2
    arguments: {x: [[[[1, 2], [3, 4]]]], grid: [[[[0, 0]]]]}
    outputs: {y: [[[[2.5]]]]}
    grad: [[[[4]]]]
    gradients: {x: [[[[1, 1], [1, 1]]]], grid: [[[[4, 8]]]]}
  - about: With zeros, the image's outer edge reads half the edge pixel.
    rank: 2
    arguments: {x: [[[[2, 8]]]], grid: [[[[-1, 0], [1, 0], [3, 0]]]]}
    outputs: {y: [[[[1, 4, 0]]]]}
  - about: The slope changes sign in a mirrored stretch.
    rank: 2
    arguments: {x: [[[[2, 8]]]], grid: [[[[1.5, 0]]]], padding_mode: reflection, align_corners: true}
    outputs: {y: [[[[6.5]]]]}
    grad: [[[[1]]]]
    gradients: {grid: [[[[-3, 0]]]]}
  - about: Nearest rounds 0.5, 1.5 and 2.5 to even.
    rank: 2
    arguments: {x: [[[[10, 11, 12, 13]]]], grid: [[[[-0.5, 0], [0, 0], [0.5, 0]]]], mode: nearest}
    outputs: {y: [[[[10, 12, 12]]]]}
  - about: Halfway between pixels the cubic weights are -3, 19, 19 and -3 thirty-seconds.
    rank: 2
    arguments: {x: [[[[32, 64, 0, 0]]]], grid: [[[[0, 0]]]], mode: bicubic}
    outputs: {y: [[[[35]]]]}
  - about: The last component moves through the depth.
    rank: 3
    arguments: {x: [[[[[4]], [[8]]]]], grid: [[[[[0, 0, 0.25]]]]], padding_mode: border}
    outputs: {y: [[[[[7]]]]]}

workloads:
  - {about: optical-flow feature warp, rank: 2, values: {N: 2, C: 64, L: 64, M: 64}}
  - {about: VoxelMorph warp, rank: 3, values: {N: 1, C: 4, L: 48, M: 48}}
  - {about: RAFT correlation lookup, rank: 2, values: {N: 2852, C: 1, L: [46, 62], M: 9, align_corners: true}}
  - {about: Monodepth2 warp, rank: 2, values: {N: 2, C: 3, L: [192, 640], M: [192, 640], padding_mode: border}}
  - {about: VoxelMorph on a brain scan, rank: 3, values: {N: 2, C: 1, L: [64, 80, 96], M: [64, 80, 96]}}

frameworks:
  PyTorch:
    name: torch.nn.functional.grid_sample
    differences:
      - PyTorch 2.16 also takes bicubic in three dimensions.
  ONNX:
    name: GridSample
    differences:
      - The modes are named linear, nearest and cubic.
      - In nearest mode, ONNX Runtime rounds before it reflects, which differs on ties.
  JAX:
    name: jax.scipy.ndimage.map_coordinates
    differences:
      - It takes pixel positions, with the first axis first.
      - border is nearest, and reflection is reflect, or mirror with align_corners.
      - It has no cubic, and order 0 rounds halves away from zero.

figures:
  - about: Bilinear.
    values: {N: 1, C: 1, L: 6, M: [2, 3]}
  - about: Bicubic.
    values: {N: 1, C: 1, L: 6, M: [2, 3], mode: bicubic}
