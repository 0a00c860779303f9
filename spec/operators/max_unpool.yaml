name: max_unpool
about: Puts each value at its index in a plane of zeros, undoing max_pool's selection.
source: Zeiler and Fergus 2014, as in PyTorch
notes:
  - Duplicates overwrite and never add. Equal values at one index are well defined; unequal ones are not judged.
  - Gradients are judged at unique indices only. PyTorch gives every duplicate the full gradient.
ranks: [1, 2, 3]

dimensions:
  N: {about: batch, role: batch}
  C: {about: channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
  indices:
    shape: "N, C, *L"
    type: int
    about: row-major positions within one (n, c) plane of the output
    draw: |
      # Mostly one position in each element's own stretch of the plane, so that duplicates stay the exception.
      stretch = max(P // prod(L), 1)
      # Where the plane is too small, the first or last elements get a position each and the rest share one.
      order = min(flat(i, L) if random_integer(3, n, c) == 0 else prod(L) - 1 - flat(i, L), P - 1)
      own = order * stretch + random_integer(stretch, n, c, *i) + random_integer(P, n, c)
      strays = random_integer(5, n, c, *i) == 0 and P >= prod(L)
      indices[n, c, *i] = (random_integer(P, n, c, *i) if strays else own) % P
attributes:
  output_size: {type: int, per_axis: true}
sizes:
  P: prod(output_size)
data_rules:
  indices_lie_in_the_plane: 0 <= indices[n, c, *i] < P
outputs:
  y: {shape: "N, C, *output_size"}

indices: {n: N, c: C, i: L}
forward: |
  at = unflat(indices[n, c, *i], output_size)
  y[n, c, *at] = x[n, c, *i]
gradients:
  x: |
    hits = zeros(*y.shape)
    hits[n, c, *at] += 1
    dx[n, c, *i] = dy[n, c, *at] if hits[n, c, *at] < 1.5 else unjudged(dy[n, c, *at])

examples:
  - about: Each value goes to its index.
    rank: 1
    arguments: {x: [[[5, 7]]], indices: [[[3, 0]]], output_size: 4}
    outputs: {y: [[[7, 0, 0, 5]]]}
    grad: [[[1, 2, 3, 4]]]
    gradients: {x: [[[4, 1]]]}
  - about: A maximum that two windows share is written once, not added.
    rank: 2
    arguments: {x: [[[[6, 6]]]], indices: [[[[2, 2]]]], output_size: 2}
    outputs: {y: [[[[0, 0], [6, 0]]]]}
  - about: Indices run through depth last.
    rank: 3
    arguments: {x: [[[[[9]]]]], indices: [[[[[2]]]]], output_size: [2, 1, 2]}
    outputs: {y: [[[[[0, 0]], [[9, 0]]]]]}

workloads:
  - {about: audio autoencoder, rank: 1, values: {N: 8, C: 128, L: 500, output_size: 2000}}
  - {about: SegNet decoder, rank: 2, values: {N: 2, C: 64, L: 56, output_size: 112}}
  - {about: volumetric SegNet decoder, rank: 3, values: {N: 1, C: 32, L: 20, output_size: 40}}
  - {about: waveform decoder, rank: 1, values: {N: 16, C: 64, L: 4000, output_size: 8000}}
  - {about: SegNet on CamVid, rank: 2, values: {N: 4, C: 64, L: [90, 120], output_size: [180, 240]}}
  - {about: 3D deconvolution network, rank: 3, values: {N: 2, C: 32, L: 32, output_size: 64}}

frameworks:
  PyTorch:
    name: torch.nn.functional.max_unpool2d
    differences:
      - It also takes the pooling's kernel, to check output_size against it.
  ONNX:
    name: MaxUnpool
    differences:
      - Indices count through the whole tensor, and output_shape includes the batch and channels.

figures:
  - about: Each value goes to its index.
    values: {N: 1, C: 1, L: 2, output_size: 4}
    tensors: {indices: [[5, 2], [8, 15]]}
