# Faulty kernels written after the generator was last tuned, and so a fair sample of what it has not seen.

fresh:
  - {op: conv2d, about: the 5x5 path drops the last channel of an odd count, when: "K == (5, 5) and Ci % 2 and Ci > 1", arguments: "weight = weight * (np.arange(Ci) < Ci - 1)[:, None, None]"}
  - {op: conv1d, about: reflection repeats the edge at the far end when padding is unequal, when: "padding_mode == 'reflect' and padding_end[0] > padding[0] > 0", forward: "y[..., -1] = run(padding_mode='replicate')[..., -1]"}
  - {op: conv3d, about: the weight gradient skips the last item of an odd batch, when: "N % 2 and N > 1", backward: "g['weight'] = back(grad=grad[:-1], x=x[:-1])['weight']"}
  - {op: conv_transpose2d, about: the input gradient ignores dilation on the width when grouped, when: "groups > 1 and dilation[1] > 1 and K[1] > 1", backward: "g['x'] = np.roll(g['x'], 1, 3)"}
  - {op: conv_transpose1d, about: a kernel of twice the stride loses its last tap, when: "K[0] == 2 * stride[0] > 2", arguments: "weight = weight * (np.arange(K[0]) < K[0] - 1)"}
  - {op: causal_conv1d, about: the state's gradient is zero when the input is shorter than it, when: "state is not None and L < S", backward: "g['state'] = g['state'] * 0"}
  - {op: grid_sample2d, about: bicubic reflection ignores align_corners in the grid gradient, when: "mode == 'bicubic' and padding_mode == 'reflection' and align_corners", backward: "g['grid'] = back(align_corners=False)['grid']"}
  - {op: grid_sample3d, about: channels past 32 read the first item, when: "C > 32 and N > 1", forward: "y[1:, 32:] = y[:1, 32:]"}
  - {op: affine_grid3d, about: a depth of 1 takes the corner, when: "size[0] == 1 and align_corners", forward: "y = y - theta[:, None, None, None, :, 2]"}
  - {op: resize2d, about: exact halving takes the nearest pixel, when: "mode == 'linear' and L == (2 * size[0], 2 * size[1])", forward: "y = run(mode='nearest')"}
  - {op: resize3d, about: equal sizes return the input without a copy and then scale it, when: "L == size and mode == 'cubic'", forward: "y = x; x *= np.float32(1.001)"}
  - {op: max_pool2d, about: indices ignore padding on the width, when: "padding[1] > 0 and padding[0] == 0", forward: "indices = np.minimum(indices + padding[1], L[0] * L[1] - 1)"}
  - {op: max_unpool2d, about: the last plane is not cleared, when: "N * C > 4", forward: "y[-1, -1] = np.where(y[-1, -1] == 0, np.empty_like(y[-1, -1]), y[-1, -1])"}
  - {op: deform_conv2d, about: the mask is left out of the offset gradient with several offset groups, when: "mask is not None and offset_groups > 1", backward: "g['offset'] = back(mask=None)['offset']"}
  - {op: roi_align, about: adaptive sampling stops at four samples, when: "sampling_ratio == 0 and R and ((rois[:, 3] - rois[:, 1]) * spatial_scale).min() > 4 * output_size[1]", forward: "y = run(sampling_ratio=4)"}
  - {op: roi_pool, about: corners are rounded half to even, arguments: "rois = np.column_stack([rois[:, 0], np.rint(rois[:, 1:] * np.float32(spatial_scale))]); spatial_scale = 1.0"}
  - {op: deform_ps_roi_pool, about: every class reads the first one's offsets, when: "D > 2", arguments: "offset = np.tile(offset[:, :2], (1, D // 2, 1, 1))"}
  - {op: graph_conv, about: duplicate edges count once, when: edge_weight is None, arguments: "edge_index = np.unique(edge_index, axis=1)"}
  - {op: depth_to_space, about: the block size of 4 takes the other order, when: "block_size == 4 and mode == 'dcr'", forward: "y = run(mode='crd')"}
  - {op: separable_conv_transpose2d, about: the intermediate is stored in float16 for wide layers, when: "C * D >= 32", arguments: "pointwise = half(pointwise)"}
