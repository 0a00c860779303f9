name: resize
about: Resamples x to a new size, with no antialiasing. Taps beyond the edge repeat it.
source: ONNX Resize and PyTorch interpolate
notes:
  - Nearest takes floor(u) for asymmetric (PyTorch's "nearest") and floor(u + 0.5) otherwise ("nearest-exact").
  - Compute nearest indices in integers. PyTorch rounds the scale and misses some exact ties, even in float64.
  - Cubic may overshoot. jax.image.resize antialiases by default and uses another cubic.
ranks: [1, 2, 3]

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
attributes:
  size: {type: int, per_axis: true, about: the output's spatial size}
  mode: {type: enum, values: [linear, nearest, cubic], default: linear}
  coordinates: {type: enum, values: [half_pixel, align_corners, asymmetric], default: half_pixel}
outputs:
  y: {shape: "N, C, *size"}
scratch: N * C * prod(size * (4 if mode == "cubic" else 2 if mode == "linear" else 1))

indices: {n: N, c: C, i: size}
helpers:
  weight(r, mode): cubic(r) if mode == "cubic" else hat(r)
forward: |
  half = 0.5 if coordinates == "half_pixel" else 0
  position = (i + half) * ((L - 1) / (size - 1) if coordinates == "align_corners" else L / size) - half
  if mode == "nearest":
    nearest = min(floor(position if coordinates == "asymmetric" else position + 0.5), L - 1)
    y[n, c, *i] = x[n, c, *max(nearest, 0)]
  else:
    u = coordinate(position, L)
    reach = 2 if mode == "cubic" else 1
    for t in taps(u, reach):
      y[n, c, *i] += x[n, c, *clamp(t, 0, L - 1)] * prod(weight(u - t, mode))
gradients:
  x: |
    if mode == "nearest":
      dx[n, c, *max(nearest, 0)] += dy[n, c, *i]
    else:
      for t in taps(u, reach):
        dx[n, c, *clamp(t, 0, L - 1)] += dy[n, c, *i] * prod(weight(u - t, mode))

examples:
  - about: With half_pixel the outer samples fall outside the centres and repeat the edge.
    rank: 1
    arguments: {x: [[[0, 4]]], size: 4}
    outputs: {y: [[[0, 1, 3, 4]]]}
    grad: [[[4, 4, 0, 0]]]
    gradients: {x: [[[7, 1]]]}
  - about: Asymmetric nearest rounds down; position 7 is exact.
    rank: 1
    arguments: {x: [[[0, 1, 2, 3, 4, 5, 6, 7, 8, 9, 10, 11, 12, 13]]], size: 2, mode: nearest, coordinates: asymmetric}
    outputs: {y: [[[0, 7]]]}
  - about: Cubic overshoots beside a step.
    rank: 1
    arguments: {x: [[[0, 0, 32]]], size: 5, mode: cubic, coordinates: align_corners}
    outputs: {y: [[[0, -3, 0, 16, 32]]]}
  - about: align_corners keeps the corners.
    rank: 2
    arguments: {x: [[[[0, 2], [4, 6]]]], size: 3, coordinates: align_corners}
    outputs: {y: [[[[0, 1, 2], [2, 3, 4], [4, 5, 6]]]]}
  - about: Halving the depth averages two slices.
    rank: 3
    arguments: {x: [[[[[2]], [[6]]]]], size: 1}
    outputs: {y: [[[[[4]]]]]}

workloads:
  - {about: vocoder conditioning, rank: 1, values: {N: 4, C: 80, L: 200, size: 3200}}
  - {about: DeepLab decoder, rank: 2, values: {N: 2, C: 128, L: 33, size: 129}}
  - {about: 3D U-Net decoder, rank: 3, values: {N: 1, C: 32, L: 20, size: 40}}
  - {about: FPN upsampling, rank: 2, values: {N: 2, C: 256, L: 28, size: 56, mode: nearest, coordinates: asymmetric}}
  - {about: Bicubic downscaling, rank: 2, values: {N: 4, C: 3, L: 256, size: 64, mode: cubic}}
  - {about: pitch contour, rank: 1, values: {N: 16, C: 1, L: 400, size: 64000}}
  - {about: V-Net logits, rank: 3, values: {N: 2, C: 4, L: 48, size: 96}}

frameworks:
  PyTorch:
    name: torch.nn.functional.interpolate
    differences:
      - asymmetric exists only as mode nearest, and half_pixel nearest is nearest-exact.
      - Cubic is 2-D only.
  ONNX:
    name: Resize
    differences:
      - Set nearest_mode to floor for asymmetric, and to round_prefer_ceil otherwise.
  JAX:
    name: jax.image.resize
    differences:
      - It is half_pixel only, antialiases by default, and its cubic has A = -0.5.

figures:
  - about: Linear with half_pixel.
    values: {N: 1, C: 1, L: 3, size: 5}
  - about: Linear with align_corners.
    values: {N: 1, C: 1, L: 3, size: 5, coordinates: align_corners}
  - about: Cubic.
    values: {N: 1, C: 1, L: 6, size: 4, mode: cubic}
  - about: Nearest.
    values: {N: 1, C: 1, L: 3, size: 5, mode: nearest}
