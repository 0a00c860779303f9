name: max_pool
about: The maximum of each window, and where it lies. Padding never wins.
source: PyTorch
notes:
  - Indices are row-major positions within one unpadded (n, c) plane. ONNX counts through the whole tensor instead.
  - Among equal maxima any index conforms, and so does any gradient that shares the window's among them.
  - PyTorch's stride defaults to kernel_size; here it defaults to 1.
ranks: [1, 2, 3]

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L", ordinal: true}
attributes:
  kernel_size: {type: int, per_axis: true, role: kernel}
  stride: {type: int, per_axis: true, default: 1}
  padding: {type: int, per_axis: true, min: 0, default: 0}
  dilation: {type: int, per_axis: true, default: 1}
  ceil_mode: {type: bool, default: false}
sizes:
  windows: (L + 2 * padding - dilation * (kernel_size - 1) - 1 + ceil_mode * (stride - 1)) // stride + 1
  M: windows - (ceil_mode and (windows - 1) * stride >= L + padding)
rules:
  padding_within_half_a_kernel: 2 * padding <= kernel_size
  output_not_empty: M >= 1
  no_empty_window: -padding % dilation < L
outputs:
  y: {shape: "N, C, *M"}
  indices: {shape: "N, C, *M", type: int, optional: true}

indices: {n: N, c: C, i: M, k: kernel_size}
forward: |
  at = i * stride - padding + k * dilation
  if inside(at, L):
    y[n, c, *i] = max(x[n, c, *at])
  is_maximum = inside(at, L) and x[n, c, *at] == y[n, c, *i]
  if is_maximum:
    indices[n, c, *i] = flat(at, L)
gradients:
  x: |
    if is_maximum:
      dx[n, c, *at] += share(dy[n, c, *i])

examples:
  - about: Padding loses even to negative values, and overlapping windows add their gradients.
    rank: 1
    arguments: {x: [[[-3, -1, -2]]], kernel_size: 2, padding: 1}
    outputs: {y: [[[-3, -1, -1, -2]]], indices: [[[0, 1, 1, 2]]]}
    grad: [[[1, 2, 4, 8]]]
    gradients: {x: [[[1, 6, 8]]]}
  - about: ceil_mode keeps a last, partial window.
    rank: 1
    arguments: {x: [[[1, 2, 3]]], kernel_size: 2, stride: 2, ceil_mode: true}
    outputs: {y: [[[2, 3]]], indices: [[[1, 2]]]}
  - about: Of equal maxima the formula takes the first, and each channel counts from 0.
    rank: 2
    arguments: {x: [[[[1, 5], [5, 2]], [[0, 0], [0, 7]]]], kernel_size: 2}
    outputs: {y: [[[[5]], [[7]]]], indices: [[[[1]], [[3]]]]}
  - about: Dilation skips the middle slice.
    rank: 3
    arguments: {x: [[[[[1]], [[9]], [[2]]]]], kernel_size: [2, 1, 1], dilation: 2}
    outputs: {y: [[[[[2]]]]], indices: [[[[[2]]]]]}

workloads:
  - {about: M5 raw-audio network, rank: 1, values: {N: 8, C: 128, L: 2000, kernel_size: 4, stride: 4}}
  - {about: ResNet stem, rank: 2, values: {N: 2, C: 64, L: 112, kernel_size: 3, stride: 2, padding: 1}}
  - {about: C3D second pool, rank: 3, values: {N: 1, C: 64, L: [8, 56, 56], kernel_size: 2, stride: 2}}
  - {about: VGG, rank: 2, values: {N: 2, C: 128, L: 112, kernel_size: 2, stride: 2}}
  - {about: GoogLeNet, rank: 2, values: {N: 2, C: 192, L: 56, kernel_size: 3, stride: 2, ceil_mode: true}}
  - {about: YOLOv5 pyramid pooling, rank: 2, values: {N: 4, C: 256, L: 20, kernel_size: 5, padding: 2}}
  - {about: SincNet front end, rank: 1, values: {N: 32, C: 80, L: 2950, kernel_size: 3, stride: 3}}
  - {about: I3D pooling, rank: 3, values: {N: 2, C: 192, L: [8, 28, 28], kernel_size: 3, stride: 2, padding: 1}}

laws:
  unpooling_puts_each_maximum_back:
    about: After max_unpool, each window's index holds that window's maximum, which is the input's value there.
    formula: |
      pooled, where = max_pool(x, kernel_size=kernel_size, stride=stride, padding=padding, dilation=dilation,
                               ceil_mode=ceil_mode)
      restored = max_unpool(pooled, where, output_size=L)
      at = unflat(floor(where[n, c, *i]), L)
      restored[n, c, *at] == x[n, c, *at] == pooled[n, c, *i]

frameworks:
  PyTorch:
    name: torch.nn.functional.max_pool2d
    differences:
      - stride defaults to kernel_size.
  ONNX:
    name: MaxPool
    differences:
      - Indices count through the whole tensor.
  JAX:
    name: jax.lax.reduce_window
    differences:
      - It returns no indices, has no ceil_mode, and cannot be differentiated with dilation.

figures:
  - about: A 3x3 window with stride 2 and padding 1.
    values: {N: 1, C: 1, L: 5, kernel_size: 3, stride: 2, padding: 1}
  - about: ceil_mode keeps the partial windows.
    values: {N: 1, C: 1, L: 5, kernel_size: 2, stride: 2, ceil_mode: true}
