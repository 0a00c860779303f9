# Helper formulas that every spec may call. Each may use those above it.

# The index that position t reads on an axis of length L. Outside the axis, a tensor reads 0.
mirror(t, low, span): low + span - abs((t - low) % (2 * span) - span)
pad_index(t, L, mode): >
  mirror(t, 0, L - 1) if mode == "reflect" else
  clamp(t, 0, L - 1) if mode == "replicate" else
  t % L if mode == "circular" else t

# Pixel i of L, from -1 to 1. A reciprocal, because a kernel may step along, which is exact only if the step is.
pixel_centre(i, L, align_corners): >
  (2 * i * (1 / (L - 1)) - 1 if L > 1 else 0) if align_corners else (2 * i + 1) * (1 / L) - 1

# Interpolation weights at distance r from a pixel centre, and their slopes.
hat(r): max(0, 1 - abs(r))
hat_slope(r): step(r + 1) - 2 * step(r) + step(r - 1)

# Keys's cubic with A = -0.75. Each piece is 0 at the ends of the other's range, so clamping needs no branch.
cubic_near(r): (1.25 * r - 2.25) * r * r + 1
cubic_far(r): -0.75 * (r - 1) * (r - 2) * (r - 2)
cubic(r): cubic_near(min(abs(r), 1)) + cubic_far(clamp(abs(r), 1, 2))
cubic_far_slope(r): -0.75 * (r - 2) * (3 * r - 4)
cubic_slope(r): clamp(r, -1, 1) * (3.75 * min(abs(r), 1) - 3.75 + cubic_far_slope(clamp(abs(r), 1, 2)))

# A sampling position. Three pixels outside an axis nothing changes any more, so far-away positions stop there.
near_axis(u, L): clamp(coordinate(u, L), -3, L + 2)

# Bilinear reads of a plane such as x[n, c]: one fades to 0 outside, the other repeats the edge.
sample_zeros(plane, u): sum(plane[*t] * prod(hat(u - t)) for t in taps(u))
sample_zeros_slope(plane, u): sum(plane[*t] * hat_slope(u - t) * others(hat(u - t)) for t in taps(u))
sample_edge(plane, u): sum(plane[*clamp(t, 0, plane.shape - 1)] * prod(hat(u - t)) for t in taps(u))
sample_edge_slope(plane, u): >
  sum(plane[*clamp(t, 0, plane.shape - 1)] * hat_slope(u - t) * others(hat(u - t)) for t in taps(u))

# For drawing box r: a corner at most `limit` pixels outside the image.
random_corner(L, limit, r): clamp(random_position(L, r), -limit, L + limit)
