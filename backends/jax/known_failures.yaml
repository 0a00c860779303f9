# Faults in JAX 0.10 on the CPU. docs/faults.md has an example of each.

- op: conv
  kind: value
  tensor: dweight
  when: O > 32768 and M == 1
  observed: [poison, finite]
  reason: The weight gradient is left unwritten when there are over 32,768 output channels and one output pixel.

- op: conv
  kind: value
  tensor: y
  when: O > 32768 and M == 1 and K == 1 and C == groups
  observed: [poison, finite]
  reason: The output of over 32,768 channels and one pixel is left unwritten when each element is a single product.

- op: [conv2d, conv3d]
  kind: crash
  tensor: gradients
  when: padding_mode == "zeros" and any(stride > 1 and K > 1 and padding >= dilation * (K - 1)) and any(K > M)
  reason: XLA's simplifier aborts on the input gradient when one axis is strided and fully padded, and another is short.

- op: [conv_transpose2d, conv_transpose3d]
  kind: crash
  when: any(stride > 1 and K > 1 and padding >= dilation * (K - 1)) and any(K > L)
  reason: A transposed convolution is that input gradient, and XLA's simplifier aborts on it in the same way.

- op: grid_sample
  kind: value
  when: padding_mode != "zeros" and (largest(grid) + 1) / 2 * max(L) >= 2147483647
  elements: wrong[n, c, *i] += any(abs(position) >= 2147483000)
  reason: A position past 2^31 overflows an int, so its second tap lands at the other end of the axis.

# The rest show only with --strict.

- op: max_pool
  kind: value
  tensor: dx
  when: largest(x) > 1e308 and (any(padding > 0) or ceil_mode)
  elements: wrong[n, c, *i] += y[n, c, *i] < -1e308
  reason: Padding ties with -inf, and takes its gradient.

- op: resize
  demand: exact
  kind: value
  reason: A quotient of sizes is rounded, so a position exactly on a pixel's edge can fall to the wrong side.

- op: all
  demand: refuse
  kind: accepted
  reason: This backend adds no validation, and JAX takes some calls that the spec does not.
