# Faults that need several things at once, as those of optimised kernels do. kernels.py explains the
# fields. Each kernel is wrong on the calls that its `about` names, and on no others.

tiles:
  - op: conv2d
    about: the last input channel is lost, with over 16 a group and an output over 16x16
    when: Ci > 16 and min(M) > 16
    forward: y = run(weight=weight * (np.arange(Ci) < Ci - 1)[:, None, None])
  # Tiles of the implicit matrix product are 128 pixels by 64 output channels.
  - op: conv2d
    about: the last tile along both N*OH*OW and O is not written, when there are several along each
    when: N * M[0] * M[1] > 128 and O > 64
    forward: |
      pixel = np.arange(N * M[0] * M[1]).reshape(N, 1, *M)
      channel = np.arange(O)[:, None, None]
      y = y * ((pixel < pixel.max() // 128 * 128) | (channel < (O - 1) // 64 * 64))
  - op: roi_align
    about: dx misses the pairs of box and channel past 65,535
    when: R * C > 65535
    backward: g = back(grad=grad * (np.arange(R * C) < 65535).reshape(R, C, 1, 1))
  - op: graph_conv
    about: a node's incoming edges past 64 are dropped
    when: E > 0 and np.bincount(edge_index[1]).max() > 64
    forward: |
      order = np.argsort(edge_index[1], kind="stable")
      targets = edge_index[1, order]
      kept = order[np.arange(E) - np.searchsorted(targets, targets) < 64]
      weights = None if edge_weight is None else edge_weight[kept]
      y = run(edge_index=edge_index[:, kept], edge_weight=weights)

special cases:
  # A call with one channel has groups == C too, but no library treats it as depthwise.
  - op: conv2d
    about: depthwise 5x5 flips its kernel
    when: groups == C and C > 1 and K == (5, 5)
    forward: y = run(weight=weight[:, :, ::-1, ::-1])
  - op: resize2d
    about: dx of a bilinear whole-number upscale loses the last row, when taller than wide
    when: mode == 'linear' and L[0] > L[1] and size != L and not np.any(np.mod(size, L))
    backward: g['x'][:, :, -1] = 0

memory:
  # In a slice such as w[:, 1:3], channels are adjacent but there is a gap between rows.
  - op: conv2d
    about: a 1x1 weight that is a channel slice of a larger one is read as dense
    when: >-
      K == (1, 1) and O > 1 and weight.strides[0] > Ci * weight.itemsize
      and weight.strides[1] == weight.itemsize
    arguments: weight = ignoring_strides(weight)
  # NumPy's counterpart of storage offset 0. Any operator would do.
  - op: conv2d
    about: the last channel is lost when x starts at the first element of its allocation
    forward: |
      # as_strided puts an object that is not an array in the chain of bases.
      owner = link = x
      while (link := getattr(link, "base", None)) is not None:
          owner = link if isinstance(link, np.ndarray) else owner
      if x.ctypes.data == owner.ctypes.data:
          y = run(x=x * (np.arange(C) < C - 1)[:, None, None])
