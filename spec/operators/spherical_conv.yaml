name: spherical_conv
about: Correlates a band-limited signal on the sphere with a kernel of weighted points, at every rotation of a grid.
source: Cohen et al. 2018, "Spherical CNNs", as in s2cnn S2Convolution
notes:
  - x lies on the Driscoll-Healy grid over (beta, alpha), and y on a grid of rotations Rz(alpha) Ry(beta) Rz(gamma).
  - s2cnn's output results from weight[o, c, p] = kernel[c, o, p] * 2B / (bandwidth * sqrt(P * C)).

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  O: {about: output channels, role: channels}
  P: {about: points of the kernel, role: kernel}
  S: {about: "samples along each angle, twice the input's bandwidth B"}
inputs:
  x: {shape: "N, C, S, S"}
  points:
    shape: "P, 2"
    about: "(beta, alpha) in radians"
    draw: |
      points[p, 0] = clamp(random_position(4, p), -7, 7)
      points[p, 1] = clamp(random_position(7, p), -14, 14)
  weight: {shape: "O, C, P"}
  bias: {shape: "O", optional: true}
attributes:
  bandwidth: {type: int, default: S // 2}
sizes:
  B: S // 2
  T: 2 * bandwidth
rules:
  samples_are_even: S % 2 == 0
  bandwidth_fits: bandwidth <= B
outputs:
  y: {shape: "N, O, T, T, T"}
scratch: T * T * T * P * S * S * bandwidth

indices: {n: N, o: O, c: C, p: P, a: T, b: T, g: T, j: S, k: S}
helpers:
  direction(beta, alpha): (sin(beta) * cos(alpha), sin(beta) * sin(alpha), cos(beta))
  turn_about_z(t, v): (cos(t) * v[0] - sin(t) * v[1], sin(t) * v[0] + cos(t) * v[1], v[2])
  turn_about_y(t, v): (cos(t) * v[0] + sin(t) * v[2], v[1], cos(t) * v[2] - sin(t) * v[0])
forward: |
  beta = pi * (2*j + 1) / (2 * S)
  area = sin(beta) / (2 * B * B) * sum(sin((2*m + 1) * beta) / (2*m + 1) for m in range(B))
  spun = turn_about_z(2 * pi * g / T, direction(points[p, 0], points[p, 1]))
  rotated = turn_about_z(2 * pi * b / T, turn_about_y(pi * (2*a + 1) / (2 * T), spun))
  cosine = sum(rotated * direction(beta, pi * k / B))
  response = area * sum((2*l + 1) * legendre(l, cosine) for l in range(bandwidth))
  y[n, o, a, b, g] += weight[o, c, p] * x[n, c, j, k] * response
  y[n, o, a, b, g] += bias[o]
gradients:
  x: dx[n, c, j, k] += dy[n, o, a, b, g] * weight[o, c, p] * response
  weight: dweight[o, c, p] += dy[n, o, a, b, g] * x[n, c, j, k] * response
  bias: dbias[o] += dy[n, o, a, b, g]

examples:
  - about: At bandwidth 1 only the signal's mean is left, the same at every rotation.
    arguments: {x: [[[[1, 2], [3, 6]]]], points: [[0.3, 1]], weight: [[[2]]]}
    outputs: {y: [[[[[6, 6], [6, 6]], [[6, 6], [6, 6]]]]]}
    grad: [[[[[1, 0], [0, 0]], [[0, 0], [0, 1]]]]]
    gradients: {x: [[[[1, 1], [1, 1]]]], weight: [[[6]]]}

workloads:
  - {about: spherical MNIST, values: {N: 4, C: 1, O: 20, P: 24, S: 60, bandwidth: 10}}
  - {about: small spherical classifier, values: {N: 8, C: 3, O: 8, P: 8, S: 24, bandwidth: 6}}

laws:
  commutes_with_rotation_about_the_pole:
    about: At full bandwidth, rolling x along alpha rolls y along alpha equally.
    when: bandwidth == B
    formula: |
      rolled = zeros(N, C, S, S)
      rolled[n, c, j, (k + 1) % S] = x[n, c, j, k]
      plain = spherical_conv(x, points, weight, bias=bias)
      turned = spherical_conv(rolled, points, weight, bias=bias)
      turned[n, o, a, (b + 1) % T, g] == plain[n, o, a, b, g]
  keeps_a_constant:
    about: A signal of ones gives the sum of the weights.
    formula: |
      ones = zeros(N, C, S, S)
      ones[n, c, j, k] = 1
      total = zeros(O)
      total[o] += weight[o, c, p]
      constant = spherical_conv(ones, points, weight, bandwidth=bandwidth)
      constant[n, o, a, b, g] == total[o]
  reproduces_a_linear_signal:
    about: The signal F(v) = v's x component is read exactly at the rotated point.
    when: bandwidth >= 2 and C == 1 and P == 1
    formula: |
      signal = zeros(N, 1, S, S)
      signal[n, 0, j, k] = direction(pi * (2*j + 1) / (2 * S), pi * k / B)[0]
      read = spherical_conv(signal, points, weight, bandwidth=bandwidth)
      spun = turn_about_z(2 * pi * g / T, direction(points[0, 0], points[0, 1]))
      rotated = turn_about_z(2 * pi * b / T, turn_about_y(pi * (2*a + 1) / (2 * T), spun))
      read[n, o, a, b, g] == weight[o, 0, 0] * rotated[0]

frameworks:
  s2cnn:
    name: S2Convolution
    differences:
      - Its kernel[c, o, p] is weight[o, c, p] times bandwidth * sqrt(P * C) / S.

figures:
  - about: One kernel point reads the band-limited signal near its rotated position.
    values: {N: 1, C: 1, O: 1, P: 1, S: 8, bandwidth: 3}
    tensors: {points: [[1.2, 0]]}
