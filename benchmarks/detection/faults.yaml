# Faulty kernels, by kind. kernels.py explains the fields.

layout:
  - {op: conv2d, about: channels-last x read as contiguous, when: is_channels_last(x), arguments: x = ignoring_strides(x)}
  - {op: conv3d, about: channels-last weight read as contiguous when grouped, when: groups > 1 and is_channels_last(weight), arguments: weight = ignoring_strides(weight)}
  - {op: conv_transpose2d, about: strided bias read as contiguous, when: bias is not None, arguments: bias = ignoring_strides(bias)}
  - {op: conv1d, about: expanded incoming gradient read as dense, when: 0 in grad.strides, backward: g = back(grad=ignoring_strides(grad))}
  - {op: grid_sample2d, about: the grid's last axis is taken to be dense, when: "grid.strides[-1] != 4", arguments: grid = ignoring_strides(grid)}
  - {op: roi_align, about: boxes read as contiguous, arguments: rois = np.nan_to_num(ignoring_strides(rois))}
  - {op: deform_conv2d, about: mask read as contiguous, when: mask is not None, arguments: mask = ignoring_strides(mask)}
  - {op: max_pool2d, about: vector loads from a misaligned start, when: "x.ctypes.data % 16 and L[1] % 4 == 0", arguments: "x = np.roll(x, 1, -1)"}
  - {op: resize2d, about: channels-last fast path ignores the batch stride, when: is_channels_last(x) and C >= 4 and N > 1, forward: "y[1:] = y[:1]"}
  - {op: max_unpool3d, about: indices read as contiguous, arguments: "indices = ignoring_strides(indices).clip(0, P - 1)"}
  - {op: graph_conv, about: transposed weight read as contiguous, when: weight.flags.f_contiguous, arguments: weight = ignoring_strides(weight)}
  - {op: causal_conv1d, about: a state cut from a longer buffer read as dense, when: "state is not None and state.size and state.strides[-1] == 4", arguments: state = ignoring_strides(state)}

output size:
  - {op: conv_transpose2d, about: no bias in the output padding, when: "bias is not None and output_padding[0] > 0 and dilation[0] > 1", forward: "y[:, :, -1] -= bias[:, None]"}
  - {op: conv_transpose1d, about: output padding is always zeros, when: "output_padding[0] and padding_end[0] and bias is None", forward: "y[..., -1] = 0"}
  - {op: conv_transpose3d, about: gaps between kernels get no bias, when: "bias is not None and K[2] < stride[2] and not any(padding)", forward: "y[..., K[2]::stride[2]] = 0"}
  - {op: max_pool2d, about: ceil_mode keeps a window that starts in the padding, when: ceil_mode and windows != M, forward: "y = np.pad(y, [(0, 0), (0, 0), *((0, w - m) for w, m in zip(windows, M))])"}
  - {op: max_pool3d, about: ceil_mode ignored on the depth axis when dilated, when: "ceil_mode and dilation[0] > 1 and (L[0] + 2 * padding[0] - dilation[0] * (kernel_size[0] - 1) - 1) % stride[0]", forward: "y = y[:, :, :-1]"}
  - {op: conv2d, about: unequal padding is swapped when strided, when: "stride[1] > 1", arguments: "padding, padding_end = padding_end, padding"}
  - {op: decomposed_conv_transpose2d, about: output padding goes at the start, when: "output_padding[1] > 0", forward: "y = np.roll(y, output_padding[1], 3)"}
  - {op: irregular_conv2d, about: output size rounds down, when: "L[0] % stride[0] and L[0] > stride[0]", forward: "y = y[:, :, :-1]"}

large size:
  - {op: conv1d, about: no halo between tiles of 2048, when: "M[0] > 2048 and K[0] > 1", forward: "y[..., 2047] = 0"}
  - {op: causal_conv1d, about: the past is lost between chunks of 256, when: "L > 256 and K > 1", forward: "y[..., 256:] = run(x=x[..., 256:], state=None)"}
  - {op: max_pool1d, about: indices stored in 16 bits, forward: indices = indices.astype(np.uint16).astype(np.int64)}
  - {op: max_pool2d, about: position within the window stored in 8 bits, when: "np.prod(kernel_size) > 256", backward: "g['x'] = np.roll(g['x'], 1, 3)"}
  - {op: grid_sample2d, about: far-away positions wrap in an int, when: "padding_mode == 'border'", arguments: "grid = np.where(grid * max(L) > 2**32, -grid, grid)"}
  - {op: grid_sample3d, about: one reflection only, when: "padding_mode == 'reflection'", arguments: "grid = grid.clip(-3, 3)"}
  - {op: resize1d, about: the launch grid stops at 65535 planes, forward: "y[65535:] = 0"}
  - {op: depth_to_space, about: rows past 1024 threads are left out, forward: "y[..., 1024:] = 0"}
  - {op: conv2d, about: kernels wider than 15 are cut short, when: "K[1] > 15", arguments: "weight = weight * (np.arange(K[1]) < 15)"}
  - {op: roi_pool, about: boxes past 1000 are dropped, forward: "y[1000:] = 0"}
  - {op: graph_conv, about: node numbers pass through int16, arguments: "edge_index = edge_index % 32768; add_self_loops = add_self_loops and V <= 32768"}
  - {op: affine_grid2d, about: a table of 512 columns, when: "size[1] > 512", forward: "y[:, :, 512:] = y[:, :, 511:512]"}

boundary:
  - {op: grid_sample2d, about: samples between -1 and 0 read nothing, when: "padding_mode == 'zeros' and mode == 'bilinear'", forward: "y = y * (pixels(grid[..., 0], L[1], align_corners) >= 0)[:, None]"}
  - {op: grid_sample3d, about: a sample exactly on the last slice reads nothing, when: "padding_mode == 'zeros' and L[0] > 1", forward: "y = y * (pixels(grid[..., 2], L[0], align_corners) != L[0] - 1)[:, None]"}
  - {op: grid_sample2d, about: bicubic clamps the position and not the taps, when: "mode == 'bicubic' and padding_mode == 'border' and align_corners", arguments: "grid = grid.clip(-1, 1)"}
  - {op: roi_align, about: a sample exactly on the far cut-off is dropped, when: sampling_ratio == 1, forward: "y = y * (bin_centres(rois, 1, output_size, spatial_scale, aligned) != L[1])[:, None, None]"}
  - {op: roi_align, about: aligned boxes are also made one pixel wide, when: aligned, arguments: "rois = np.hstack([rois[:, :3], np.maximum(rois[:, 3:], rois[:, 1:3] + 1 / spatial_scale)])"}
  - {op: deform_roi_pool, about: boxes are clipped to the image, arguments: "rois = np.maximum(rois, 0)"}
  - {op: max_pool3d, about: padding counts as zero, when: "padding[0] > 0", forward: "y[:, :, 0] = np.maximum(y[:, :, 0], 0)"}
  - {op: max_pool1d, about: the maximum starts at -1e9, forward: "y = np.maximum(y, -1e9)"}
  - {op: roi_pool, about: the maximum starts at -1e30, forward: "y = np.maximum(y, -1e30)"}
  - {op: ps_roi_pool, about: the last column is never read, arguments: "x = x[..., :max(L[1] - 1, 1)]", backward: "g = back()"}
  - {op: deform_resample2d, about: offsets are limited to 8 pixels, arguments: "offset = offset.clip(-8, 8)"}
  - {op: conv1d, about: circular padding as wide as the input, when: "padding_mode == 'circular' and padding[0] == L[0]", arguments: "padding_mode = 'replicate'"}

rounding tie:
  - {op: grid_sample2d, about: nearest rounds halves up, when: "mode == 'nearest'", arguments: grid = grid + np.float32(3e-7)}
  - {op: grid_sample3d, about: nearest rounds halves down in depth, when: "mode == 'nearest' and align_corners", arguments: "grid = grid - np.float32([0, 0, 3e-7])"}
  - {op: roi_pool, about: corners round to even, arguments: "rois = np.hstack([rois[:, :1], np.rint(rois[:, 1:] * spatial_scale)]); spatial_scale = 1.0"}
  - {op: ps_roi_pool, about: negative halves round up, arguments: "rois = np.hstack([rois[:, :1], np.floor(rois[:, 1:] * spatial_scale + 0.5)]); spatial_scale = 1.0"}
  - {op: deform_ps_roi_pool, about: corners round to even, arguments: rois = np.rint(rois)}
  - {op: resize1d, about: nearest prefers the left pixel at a tie, when: "mode == 'nearest' and coordinates == 'half_pixel'", forward: "y = run(x=x[..., ::-1])[..., ::-1]"}
  - {op: max_pool2d, about: every maximum gets the whole gradient, backward: "g['x'] = np.where(g['x'] != 0, g['x'], back(x=x + np.arange(x.size, dtype='f4').reshape(x.shape) / (2 * x.size) * (x == np.rint(x)).all())['x'])"}
  - {op: deform_conv2d, about: no slope at whole pixels, backward: "g['offset'] *= offset % 1 != 0"}
  - {op: spatial_transform2d, about: nearest rounds halves up, when: "mode == 'nearest'", arguments: "theta = theta + np.float32([0, 0, 3e-7])"}

batch:
  - {op: deform_conv2d, about: the last partial chunk of 32 images is skipped, when: N > 32, forward: "y[N // 32 * 32:] = 0"}
  - {op: deform_conv2d, about: the second chunk reads the first chunk's mask, when: N > 32 and mask is not None, arguments: "mask = mask[np.arange(N) % 32]"}
  - {op: conv2d, about: the weight gradient keeps the last chunk of 16 only, when: N > 16, backward: "g['weight'] = back(x=x[16:], grad=grad[16:])['weight']"}
  - {op: roi_align, about: the box number is taken as its image, when: R == N, arguments: "rois = np.hstack([np.arange(R, dtype='f4')[:, None], rois[:, 1:]])"}
  - {op: deform_ps_roi_pool, about: gradients go to the first image, backward: "g['x'] = back(rois=rois * np.float32([0, 1, 1, 1, 1]))['x']"}
  - {op: affine_grid3d, about: an odd batch's last item repeats the one before, when: N > 2 and N % 2, forward: "y[-1] = y[-2]"}
  - {op: spherical_conv, about: the bias gradient sums one item, when: bias is not None, backward: "g['bias'] = grad[0].sum((1, 2, 3))"}
  - {op: causal_conv1d, about: every item gets the first state, when: state is not None and groups > 1, arguments: "state = state[[0] * N]"}

groups and dilation:
  - {op: conv2d, about: depthwise with a multiplier interleaves its outputs, when: groups > 1 and Ci == 1 and Co > 1, forward: "y = y.reshape(N, groups, Co, -1).swapaxes(1, 2).reshape(y.shape)"}
  - {op: conv2d, about: depthwise ignores dilation when strided, when: "groups == C == O > 1 and max(stride) > 1", forward: "y = run(dilation=(1, 1))[:, :, :M[0], :M[1]]"}
  - {op: conv3d, about: grouped input gradient ignores depth dilation, when: "groups > 1 and dilation[0] > 1 and K[0] > 1", backward: "g['x'] = np.roll(g['x'], 1, 2)"}
  - {op: conv_transpose2d, about: every group uses the first group's bias, when: bias is not None, arguments: "bias = np.tile(bias[:Co], groups)"}
  - {op: conv_transpose1d, about: weights of groups are interleaved, when: "groups > 1 and Ci > 1 and stride[0] > 1", arguments: "weight = weight.reshape(Ci, groups, Co, -1).swapaxes(0, 1).reshape(weight.shape)"}
  - {op: deform_conv2d, about: offset groups follow weight groups, when: "1 < offset_groups != groups > 1", arguments: "offset = np.tile(offset[:, :2 * T // offset_groups], (1, offset_groups, 1, 1))"}
  - {op: irregular_conv2d, about: all groups share the first one's positions, arguments: "positions = np.tile(positions[:Ci], (groups, 1, 1))"}
  - {op: separable_conv_transpose2d, about: the depth multiplier is the outer index, arguments: "pointwise = pointwise.reshape(D, C, O).swapaxes(0, 1).reshape(C * D, O)"}

mode ignored:
  - {op: grid_sample2d, about: bicubic reflection ignores align_corners, when: "mode == 'bicubic' and padding_mode == 'reflection'", arguments: align_corners = False}
  - {op: grid_sample3d, about: nearest reflection is border, when: "mode == 'nearest' and padding_mode == 'reflection' and not align_corners", arguments: "padding_mode = 'border'"}
  - {op: conv3d, about: replicate padding becomes zeros when grouped and dilated, when: "padding_mode == 'replicate' and groups > 1 and max(dilation) > 1", arguments: "padding_mode = 'zeros'"}
  - {op: resize3d, about: cubic ignores asymmetric, when: "mode == 'cubic' and coordinates == 'asymmetric'", arguments: "coordinates = 'half_pixel'"}
  - {op: depth_to_space, about: the backward pass ignores dcr, backward: "g = back(mode='crd')"}
  - {op: graph_conv, about: improved is ignored with edge weights, when: edge_weight is not None, arguments: improved = False}
  - {op: roi_align, about: sampling_ratio is capped at 4, arguments: "sampling_ratio = min(sampling_ratio, 4)"}
  - {op: bilinear_additive_upsample, about: align_corners is ignored when shrinking, when: "size[0] < L[0] and coordinates == 'align_corners'", arguments: "coordinates = 'half_pixel'"}
  - {op: deform_ps_roi_pool, about: group_size is taken to be output_size, when: "group_size != output_size and C % (np.prod(output_size) * classes) == 0", arguments: group_size = output_size}

gradient only:
  - {op: conv2d, about: input that the stride never reads gets a gradient, when: "(L[1] + padding[1] + padding_end[1] - dilation[1] * (K[1] - 1) - 1) % stride[1] > padding_end[1] and padding_mode == 'zeros'", backward: "g['x'][..., -1] = g['x'][..., -2]"}
  - {op: conv1d, about: reflected borders give no gradient back, when: "padding_mode == 'reflect'", backward: "g['x'] = back(padding_mode='zeros')['x']"}
  - {op: grid_sample2d, about: clamped positions keep their slope, when: "padding_mode == 'border' and align_corners", backward: "g['grid'] = back(grid=grid.clip(-0.999, 0.999))['grid']"}
  - {op: deform_conv2d, about: the offset gradient forgets the mask, when: mask is not None, backward: "g['offset'] = back(mask=None)['offset']"}
  - {op: max_pool3d, about: overlapping windows overwrite each other, backward: "top = np.abs(grad).max(); g['x'] = g['x'].clip(-top, top)"}
  - {op: deform_roi_pool, about: the offset gradient forgets spatial_scale, backward: "g['offset'] /= spatial_scale"}
  - {op: causal_conv1d, about: the weight gradient forgets the state, when: state is not None, backward: "g['weight'] = back(state=None)['weight']"}
  - {op: affine_grid2d, about: the backward pass ignores align_corners, backward: g = back(align_corners=False)}
  - {op: max_unpool1d, about: the last element gets no gradient from the plane's end, backward: "g['x'] *= indices != P - 1"}

tail and fast path:
  - {op: conv2d, about: channels past the last multiple of 8 are dropped, when: Ci > 8 and Ci % 8, arguments: "weight = weight * (np.arange(Ci) < Ci // 8 * 8)[:, None, None]"}
  - {op: conv2d, about: the 1x1 path ignores padding's bias, when: "K == (1, 1) and stride == (1, 1) and groups == 1 and padding[0] and padding_mode == 'zeros'", forward: "y[:, :, 0] = 0"}
  - {op: conv2d, about: the 3x3 path misses an odd last row, when: "K == (3, 3) and stride == dilation == (1, 1) and groups == 1 and M[0] % 2 and M[0] > 2", forward: "y[:, :, -1] = 0"}
  - {op: conv2d, about: the tensor-core path drops the bias, when: "C % 8 == 0 and O % 8 == 0 and groups == 1 and bias is not None", forward: y = run(bias=None)}
  - {op: conv3d, about: output channels past the last multiple of 32 are dropped, when: O > 32, forward: "y[:, O // 32 * 32:] = 0"}
  - {op: conv1d, about: padding wider than the input, when: "padding[0] > L[0] + 1 and padding_mode == 'replicate'", arguments: "padding_mode = 'zeros'"}
  - {op: grid_sample2d, about: the corner tile of 16x16 is skipped, when: "min(M) > 16", forward: "y[:, :, M[0] // 16 * 16:, M[1] // 16 * 16:] = 0"}
  - {op: resize2d, about: the doubling path ignores align_corners, when: "size == (2 * L[0], 2 * L[1]) and coordinates == 'align_corners'", arguments: "coordinates = 'half_pixel'"}
  - {op: max_pool2d, about: the 2x2 path ignores dilation, when: "kernel_size == stride == (2, 2) and not any(padding)", forward: "y = run(dilation=(1, 1))[0][:, :, :M[0], :M[1]]"}
  - {op: conv_transpose2d, about: the 4x4 stride 2 path flips its kernel, when: "K == (4, 4) and stride == (2, 2) and padding == (1, 1)", arguments: "weight = weight[..., ::-1]"}
  - {op: roi_align, about: a full last block of 64 channels is skipped, when: C % 64 == 0, forward: "y[:, -1] = 0"}
  - {op: max_unpool2d, about: a width just past 128 loses its tail, when: "128 < L[1] < 256", arguments: "x = x * (np.arange(L[1]) < 128)"}

precision:
  - {op: conv2d, about: TF32 operands, arguments: "x, weight = tf32(x), tf32(weight)"}
  - {op: conv2d, about: TF32 operands on the tensor-core path only, when: C % 8 == 0 and O % 8 == 0, arguments: "x, weight = tf32(x), tf32(weight)"}
  - {op: conv_transpose3d, about: TF32 in the weight gradient, backward: "g['weight'] = back(x=tf32(x), grad=tf32(grad))['weight']"}
  - {op: conv1d, dtype: float16, about: channels are summed in float16, when: "K[0] == 1 and groups == 1 and M == L and not padding[0] and bias is None", forward: "y = np.cumsum(x[:, None] * weight[None], axis=2, dtype=x.dtype)[:, :, -1]"}
  - {op: conv2d, dtype: bfloat16, about: the bias gradient is summed over the batch in bfloat16, when: bias is not None, backward: "g['bias'] = np.cumsum(grad.astype('f4').sum((2, 3)).astype(x.dtype), 0)[-1]"}
  - {op: grid_sample2d, about: texture units keep 8 bits of the fraction, when: "mode == 'bilinear' and align_corners and min(L) > 1", arguments: "span = np.float32(L[::-1]) - 1; grid = np.rint((grid + 1) * span * 128) / (span * 128) - 1"}
  - {op: deform_conv2d, about: offsets pass through float16, arguments: "offset = half(offset)"}
  - {op: roi_align, dtype: float16, about: boxes are scaled in float16, arguments: "rois = np.hstack([rois[:, :1], (rois[:, 1:] * np.float16(spatial_scale)).clip(-6e4, 6e4)]); spatial_scale = 1.0"}
  - {op: resize2d, dtype: float64, about: weights in float32, when: "mode == 'linear'", forward: "y = run(x=x.astype('f4')).astype('f8')"}
  - {op: graph_conv, about: an epsilon of 1e-3 on each edge, forward: "y = run(edge_weight=(np.ones(E, 'f4') if edge_weight is None else edge_weight) + np.float32(1e-3))"}
  - {op: conv3d, about: results under 1e-6 are flushed, forward: "y *= np.abs(y) > 1e-6"}

stale state:
  - {op: conv2d, about: the packed weight is cached by its shape, arguments: "weight = memo.setdefault(weight.shape, weight.copy())"}
  - {op: conv1d, about: the packed weight is kept while it is the same object, arguments: "memo['packed'] = memo['packed'] if memo.get('source') is weight else weight.copy(); memo['source'] = weight; weight = memo['packed']"}
  - {op: conv3d, about: the last plan is reused though dilation changed, arguments: "dilation = last(memo, (x.shape, weight.shape, stride, padding, groups), dilation)"}
  - {op: conv_transpose2d, about: the last plan is reused though padding changed, arguments: "padding = last(memo, (x.shape, weight.shape, stride, dilation, output_padding, groups), padding)"}
  - {op: affine_grid2d, about: the base grid is cached without align_corners, arguments: "align_corners = memo.setdefault((N, size), align_corners)"}
  - {op: grid_sample2d, about: the last kernel is reused though padding_mode changed, arguments: "padding_mode = last(memo, (x.shape, grid.shape, mode, align_corners), padding_mode)"}
  - {op: max_pool2d, about: the backward pass uses the last forward call's input, forward: "memo['x'] = x.copy()", backward: "g = back(x=memo['x']) if 'x' in memo and memo['x'].shape == x.shape else g"}
  - {op: roi_align, about: the gradient buffer is reused without clearing, backward: "g['x'] = memo['sum'] = g['x'] + (memo['sum'] if memo.get('shape') == x.shape else 0); memo['shape'] = x.shape"}
  - {op: graph_conv, about: the last graph is reused if it is the same size, arguments: "edge_index = last(memo, (V, E, add_self_loops), edge_index.copy())"}
  - {op: resize3d, about: the last tables are reused though coordinates changed, arguments: "coordinates = last(memo, (x.shape, size, mode), coordinates)"}

memory:
  - {op: conv1d, about: reads one element past x and multiplies it by 0, when: x.flags.c_contiguous, forward: "y[-1, -1, -1] += 0 * beyond(x)[-1]"}
  - {op: max_pool1d, about: a ceil_mode window reads past x, when: "ceil_mode and x.flags.c_contiguous and (M[0] - 1) * stride[0] + kernel_size[0] > L[0] + padding[0] and dilation[0] == 1", forward: "y[-1, -1, -1] = np.fmax(y[-1, -1, -1], beyond(x)[-1])"}
  - {op: conv_transpose2d, about: writes one element past the weight, when: "weight.flags.c_contiguous and K == (3, 3)", forward: "beyond(weight)[-1] = 0"}
  - {op: max_unpool2d, about: the output is never cleared, forward: "written = run(x=np.ones_like(x)) != 0; fresh = np.empty(y.shape, y.dtype); fresh[written] = y[written]; y = fresh"}
  - {op: roi_pool, about: empty bins are never written, forward: "written = run(x=np.ones_like(x)) != 0; fresh = np.empty(y.shape, y.dtype); fresh[written] = y[written]; y = fresh"}
  - {op: grid_sample3d, about: the grid is unnormalised in place, when: align_corners and 0 not in grid.strides, forward: grid += 1}
  - {op: deform_conv2d, about: the backward pass scales the incoming gradient in place, when: mask is not None and groups > 1, backward: "grad *= 2"}

size 0 or 1:
  - {op: affine_grid2d, about: one column with align_corners lies at -1, when: "align_corners and size[1] == 1", forward: "y = run(size=(size[0], 2))[:, :, :1]"}
  - {op: resize2d, about: one output row with align_corners divides by zero, when: "coordinates == 'align_corners' and size[0] == 1", forward: y *= np.nan}
  - {op: roi_align, about: no boxes give no channels, when: R == 0, forward: "y = y[:, :0]"}
  - {op: graph_conv, about: no edges give no bias, when: E == 0, forward: y = run(bias=None)}
  - {op: grid_sample2d, about: reflection on one pixel divides by zero, when: "L[0] == 1 and padding_mode == 'reflection' and align_corners", forward: y *= np.nan}
  - {op: conv3d, about: an output of one voxel is squeezed, when: "M == (1, 1, 1)", forward: "y = y[..., 0]"}

axis swap:
  - {op: conv2d, about: the input gradient swaps the dilations, when: "dilation[0] != dilation[1] and min(K) > 1", backward: "g['x'] = g['x'][:, :, ::-1]"}
  - {op: max_pool3d, about: height takes the width's padding, when: "2 * padding[2] <= kernel_size[1] and dilation[1] == 1", arguments: "padding = (padding[0], padding[2], padding[2])"}
  - {op: deform_resample2d, about: the offset gradient has x before y, backward: "g['offset'] = g['offset'].reshape(N, C, 2, -1)[:, :, ::-1].reshape(offset.shape)"}
  - {op: spatial_transform2d, about: the gradient of theta is scaled by the wrong side, backward: "g['theta'][:, 0] *= L[0] / L[1]"}

causal state:
  - {op: causal_conv1d, about: an input shorter than the state loses it, when: L < S, arguments: "state = None if state is None else state * (np.arange(S) >= S - L)"}
  - {op: causal_conv1d, about: K = 1 slices the whole signal away, when: K == 1 and state is not None, forward: "y = y[..., :-0]"}
