# yaml-language-server: $schema=../docs/spec.schema.json
# An operator of your own: convspec lint examples/avg_pool.yaml
name: avg_pool
about: The mean of each window.
ranks: [1, 2]

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
attributes:
  kernel_size: {type: int, per_axis: true, role: kernel}
  stride: {type: int, per_axis: true, default: 1}
sizes:
  M: (L - kernel_size) // stride + 1
rules:
  output_not_empty: M >= 1
outputs:
  y: {shape: "N, C, *M"}

indices: {n: N, c: C, i: M, k: kernel_size}
forward: |
  at = i * stride + k
  y[n, c, *i] += x[n, c, *at] / prod(kernel_size)
gradients:
  x: dx[n, c, *at] += dy[n, c, *i] / prod(kernel_size)

examples:
  - about: Two windows of two.
    rank: 1
    arguments: {x: [[[1, 3, 7]]], kernel_size: 2}
    outputs: {y: [[[2, 5]]]}

laws:
  is_a_depthwise_conv:
    about: It equals a depthwise convolution whose weights are all equal.
    formula: |
      box = zeros(C, 1, *kernel_size)
      box[c, 0, *k] = 1 / prod(kernel_size)
      pooled = avg_pool(x, kernel_size=kernel_size, stride=stride)
      convolved = conv(x, box, stride=stride, groups=C)
      pooled == convolved
