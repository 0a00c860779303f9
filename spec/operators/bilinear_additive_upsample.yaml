name: bilinear_additive_upsample
about: Resizes bilinearly, then sums each run of `reduction` consecutive channels.
source: Wojna et al. 2017, "The Devil is in the Decoder"
notes:
  - It is a sum, not a mean. NiftyNet adds channels o + k * C / reduction instead.
  - The `coordinates` attribute is convspec's own.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
attributes:
  size: {type: int, per_axis: true, about: the output's spatial size}
  reduction: {type: int, default: 4}
  coordinates: {type: enum, values: [half_pixel, align_corners, asymmetric], default: half_pixel}
sizes:
  O: C // reduction
rules:
  reduction_divides_channels: C % reduction == 0
outputs:
  y: {shape: "N, O, *size"}

indices: {n: N, o: O, k: reduction, i: size}
forward: |
  resized = resize(x, size=size, coordinates=coordinates)
  y[n, o, *i] += resized[n, o * reduction + k, *i]
gradients:
  x: |
    dresized = zeros(N, C, *size)
    dresized[n, o * reduction + k, *i] = dy[n, o, *i]
    dx = resize_backward(dresized, x, size=size, coordinates=coordinates)

examples:
  - about: Channels 0 and 1 make the first output, and 2 and 3 the second.
    arguments: {x: [[[[1]], [[2]], [[10]], [[20]]]], size: [1, 2], reduction: 2}
    outputs: {y: [[[[3, 3]], [[30, 30]]]]}
    grad: [[[[1, 2]], [[0, 5]]]]
    gradients: {x: [[[[3]], [[3]], [[5]], [[5]]]]}

workloads:
  - {about: depth-prediction decoder, values: {N: 2, C: 256, L: 32, size: 64}}
  - {about: super-resolution decoder, values: {N: 8, C: 64, L: 96, size: 192}}

figures:
  - about: Each of four channels is read like this.
    values: {N: 1, C: 4, L: 3, size: 6}
