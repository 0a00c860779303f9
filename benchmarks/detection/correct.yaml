# Correct kernels whose rounding, or whose choice at kinks and ties, is unlike the NumPy backend's.

fast algorithms:
  - op: conv1d
    about: FFT
    forward: &fft |
      padded, spread = with_padding(x, padding, padding_end, padding_mode), with_holes(weight, dilation)
      size, axes = padded.shape[2:], range(-rank, 0)
      spectra = [scipy.fft.rfftn(part, size, axes) for part in (padded, spread)]
      product = np.einsum("ngc...,goc...->ngo...", grouped(spectra[0], 1, groups), grouped(spectra[1], 0, groups).conj())
      whole = scipy.fft.irfftn(product, size, axes).reshape(N, O, *size)
      y = plus_bias(whole[(..., *(slice(0, (m - 1) * s + 1, s) for m, s in zip(M, stride)))], bias)
  - {op: conv2d, about: FFT, forward: *fft}
  - op: conv2d
    about: Winograd F(2x2, 3x3)
    supports: K == 3 and stride == 1 and dilation == 1 and groups == 1
    forward: |
      into = [[1, 0, -1, 0], [0, 1, 1, 0], [0, -1, 1, 0], [0, 1, 0, -1]]
      taps = [[1, 0, 0], [0.5, 0.5, 0.5], [0.5, -0.5, 0.5], [0, 0, 1]]
      out = [[1, 1, 1, 0], [0, 1, -1, -1]]
      y = plus_bias(winograd(with_padding(x, padding, padding_end, padding_mode), weight, into, taps, out), bias)
  - op: conv2d
    about: Winograd F(4x4, 3x3)
    supports: K == 3 and stride == 1 and dilation == 1 and groups == 1
    forward: |
      into = [[4, 0, -5, 0, 1, 0], [0, -4, -4, 1, 1, 0], [0, 4, -4, -1, 1, 0],
              [0, -2, -1, 2, 1, 0], [0, 2, -1, -2, 1, 0], [0, 4, 0, -5, 0, 1]]
      taps = np.array([[6, 0, 0], [-4, -4, -4], [-4, 4, -4], [1, 2, 4], [1, -2, 4], [0, 0, 24]]) / 24
      out = [[1, 1, 1, 1, 1, 0], [0, 1, -1, 2, -2, 0], [0, 1, 1, 4, 4, 0], [0, 1, -1, 8, -8, 1]]
      y = plus_bias(winograd(with_padding(x, padding, padding_end, padding_mode), weight, into, taps, out), bias)
  - op: conv2d
    about: three TF32 products for each float32 one
    forward: |
      a, b = tf32(x), tf32(weight)
      y = run(x=tf32(x - a), weight=b, bias=None) + run(x=a, weight=tf32(weight - b), bias=None) + run(x=a, weight=b)

other sums:
  - op: conv3d
    about: one term after another, backwards
    forward: |
      view = np.lib.stride_tricks.sliding_window_view(
          with_padding(x, padding, padding_end, padding_mode), with_holes(weight, dilation).shape[2:], (2, 3, 4))
      view = grouped(view[(..., *(slice(None, None, step) for step in stride + dilation))], 1, groups)
      terms = np.moveaxis(view, 2, 5)[:, :, None] * grouped(weight, 0, groups)[:, :, None, None, None]
      y = plus_bias(np.cumsum(terms.reshape(N, O, *M, -1)[..., ::-1], -1)[..., -1], bias)
  - op: conv1d
    about: the bias gradient summed one term after another
    when: bias is not None
    backward: g["bias"] = np.cumsum(grad.swapaxes(0, 1).reshape(O, -1), 1)[:, -1]
  - op: conv_transpose2d
    about: summed in float64 and rounded once
    forward: y = run(x=x.astype("f8"), weight=weight.astype("f8"), bias=bias if bias is None else bias.astype("f8")).astype("f4")
  - op: separable_conv_transpose2d
    about: the product kernel
    forward: |
      kernel = np.einsum("cdhw,cdo->cohw", depthwise, pointwise.reshape(C, D, O))
      y = right.conv_transpose2d(x, kernel, bias=bias, stride=stride, padding=padding, padding_end=padding_end,
                                 dilation=dilation, output_padding=output_padding)
  - op: graph_conv
    about: neighbours summed before the weights are applied
    when: C <= 300
    forward: y = plus_bias(run(weight=np.eye(C, dtype="f4"), bias=None) @ weight, bias)
  - op: conv2d
    dtype: float16
    about: the bias added after rounding to float16
    forward: y = plus_bias(run(bias=None), bias)
  - op: bilinear_additive_upsample
    dtype: bfloat16
    about: each channel resized and stored before the sum
    forward: |
      resized = right.resize2d(x, size=size, coordinates=coordinates)
      y = resized.reshape(N, O, reduction, *size).astype("f4").sum(2).astype(x.dtype)

other algebra:
  - op: grid_sample2d
    about: nested linear interpolation, with positions as ((g + 1) * L - 1) / 2
    when: mode == "bilinear" and padding_mode == "border"
    forward: |
      u, v = (pixels(grid[..., 1 - axis], L[axis], align_corners).clip(0, L[axis] - 1) for axis in (0, 1))
      read = lambda a, b: x[np.arange(N)[:, None, None], :, np.minimum(u.astype(int) + a, L[0] - 1), np.minimum(v.astype(int) + b, L[1] - 1)]
      top, bottom = (read(a, 0) + (v % 1)[..., None] * (read(a, 1) - read(a, 0)) for a in (0, 1))
      y = np.moveaxis(top + (u % 1)[..., None] * (bottom - top), 3, 1)
  - op: deform_resample2d
    about: positions normalised to [-1, 1] and back
    forward: |
      at = offset.reshape(N * C, 2, *L) + np.indices(L, "f4")
      grid = (2 * np.moveaxis(at, 1, 3) + 1) / np.float32(L) - 1
      y = right.grid_sample2d(x.reshape(N * C, 1, *L), grid[..., ::-1], padding_mode="border").reshape(x.shape)
  - op: resize2d
    about: sampling at a normalised grid
    when: mode != "nearest" and coordinates == "half_pixel"
    forward: |
      grid = right.affine_grid2d(np.tile(np.eye(2, 3, dtype="f4"), (N, 1, 1)), size=size)
      y = right.grid_sample2d(x, grid, mode="bi" + mode, padding_mode="border")
  - op: affine_grid2d
    about: a step from the first corner
    forward: |
      y = theta[:, None, None, :, 2]
      for axis, length in enumerate(size):
          step = np.float32(2 / (max(length - 1, 1) if align_corners else length))
          centres = np.arange(length, dtype="f4") * step - step * np.float32((length - 1) / 2)
          y = y + np.expand_dims(centres, 1 - axis)[..., None] * theta[:, None, None, :, 1 - axis]
  - op: roi_align
    about: boxes scaled beforehand, on a transposed image
    forward: |
      boxes = np.hstack([rois[:, :1], rois[:, [2, 1, 4, 3]] * np.float32(spatial_scale)])
      y = run(x=x.swapaxes(2, 3), rois=boxes, output_size=output_size[::-1], spatial_scale=1.0).swapaxes(2, 3)

other kinks and ties:
  - op: grid_sample2d
    about: the left slope at every kink
    when: mode != "nearest"
    backward: g["grid"] = -back(x=x[..., ::-1, ::-1], grid=-grid)["grid"]
  - op: grid_sample3d
    about: the mean of both slopes at every kink
    when: mode != "nearest"
    backward: g["grid"] = (g["grid"] - back(x=x[..., ::-1, ::-1, ::-1], grid=-grid)["grid"]) / 2
  - op: max_pool2d
    about: the first maximum in column-major order
    forward: |
      flipped = dict(kernel_size=kernel_size[::-1], stride=stride[::-1], padding=padding[::-1], dilation=dilation[::-1])
      at = run(x=x.swapaxes(2, 3), **flipped)[1].swapaxes(2, 3)
      indices = at % L[0] * L[1] + at // L[0]
    backward: |
      flipped = dict(kernel_size=kernel_size[::-1], stride=stride[::-1], padding=padding[::-1], dilation=dilation[::-1])
      g["x"] = back(x=x.swapaxes(2, 3), grad=grad.swapaxes(2, 3), **flipped)["x"].swapaxes(2, 3)
  - op: max_pool1d
    about: equal maxima share the gradient evenly
    backward: |
      at = np.arange(M[0])[:, None] * stride[0] - padding[0] + np.arange(kernel_size[0]) * dilation[0]
      ties = np.float32((x[..., at % L[0]] == run()[0][..., None]) & (at >= 0) & (at < L[0]))
      g["x"] = np.zeros(x.shape, "f4")
      np.add.at(g["x"], (..., at % L[0]), ties / ties.sum(3, keepdims=True) * grad[..., None])
