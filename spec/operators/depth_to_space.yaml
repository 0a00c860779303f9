name: depth_to_space
about: Rearranges channels into square blocks of pixels.
source: ONNX DepthToSpace
notes:
  - crd is PyTorch's pixel_shuffle; dcr is ONNX's default.
rank: 2

dimensions:
  N: {about: batch, role: batch}
  C: {about: input channels, role: channels}
  L: {about: input size, per_axis: true}
inputs:
  x: {shape: "N, C, *L"}
attributes:
  block_size: {type: int, role: kernel}
  mode: {type: enum, values: [crd, dcr], default: crd}
sizes:
  B: block_size + 0 * axis
  O: C // prod(B)
rules:
  blocks_divide_channels: C % prod(B) == 0
outputs:
  y: {shape: "N, O, *(L * B)"}

indices: {n: N, o: O, b: B, i: L}
forward: |
  channel = o * prod(B) + flat(b, B) if mode == "crd" else flat(b, B) * O + o
  y[n, o, *(i * B + b)] = x[n, channel, *i]
gradients:
  x: dx[n, channel, *i] = dy[n, o, *(i * B + b)]

examples:
  - about: With crd, consecutive channels fill one block.
    arguments: {x: [[[[0]], [[1]], [[2]], [[3]], [[4]], [[5]], [[6]], [[7]]]], block_size: 2}
    outputs: {y: [[[[0, 1], [2, 3]], [[4, 5], [6, 7]]]]}
  - about: With dcr, consecutive channels go to consecutive outputs.
    arguments: {x: [[[[0]], [[1]], [[2]], [[3]], [[4]], [[5]], [[6]], [[7]]]], block_size: 2, mode: dcr}
    outputs: {y: [[[[0, 2], [4, 6]], [[1, 3], [5, 7]]]]}

workloads:
  - {about: EDSR upsampler, values: {N: 4, C: 256, L: 48, block_size: 2}}
  - {about: ESPCN on HD video, values: {N: 4, C: 27, L: [240, 426], block_size: 3}}

frameworks:
  PyTorch:
    name: torch.nn.functional.pixel_shuffle
    differences:
      - It is crd only.
  ONNX:
    name: DepthToSpace
    differences:
      - The default mode is DCR.

figures:
  - about: The four channels of a pixel become a 2x2 block.
    values: {N: 1, C: 4, L: 2, block_size: 2}
