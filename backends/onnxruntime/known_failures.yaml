# Faults in ONNX Runtime 1.32 on the CPU. docs/faults.md has an example of each.

- op: grid_sample
  kind: value
  when: >
    mode == "bilinear" and padding_mode == "border"
    and (largest(grid) + 1) / 2 * max(L) >= (9007199254740992 if dtype == "float64" else 16777216)
  elements: wrong[n, c, *i] += any(abs(position) >= 16777215)
  reason: A far-away position is not clamped before its weights are taken, which then add up to 0 or 2.

- op: grid_sample
  kind: value
  when: (largest(grid) + 1) / 2 * max(L) >= 4.6e18
  elements: wrong[n, c, *i] += any(abs(position) >= 4.6e18)
  reason: A position past 2^62 is moved to the start of its axis.

- op: resize
  kind: value
  when: mode == "nearest"
  elements: |
    twice = 2 * i * (L - 1) + size - 1 if coordinates == "align_corners" else (2 * i + (coordinates == "half_pixel")) * L
    wrong[n, c, *i] += any(twice % max(2 * (size - (coordinates == "align_corners")), 1) == 0)
  reason: A position is divided by a rounded scale, so one exactly on a pixel's edge can fall to the wrong side.

# The rest show only with --strict.

- op: max_pool
  kind: value
  tensor: y
  when: largest(x) > 1e308
  elements: wrong[n, c, *i] += y[n, c, *i] < -1e308
  reason: The maximum starts from the lowest float32, so a window of -inf gives that.

- op: roi_pool
  kind: value
  tensor: y
  when: largest(x) > 1e308
  elements: wrong[r, c, *i] += y[r, c, *i] < -1e308
  reason: The maximum starts from the lowest float32, so a bin of -inf gives that.

- op: roi_pool
  demand: exact
  kind: value
  reason: A quotient of sizes is rounded, so a position exactly on a pixel's edge can fall to the wrong side.

- op: conv
  kind: exception
  when: N == 0 and padding_mode == "circular"
  reason: Pad refuses to wrap an empty tensor.

- op: all
  demand: refuse
  kind: accepted
  reason: This backend adds no validation, and ONNX Runtime takes some calls that the spec does not.
