# Faults in PyTorch 2.14 and torchvision 0.29 on the CPU. docs/faults.md has an example of each.

- op: conv
  backend: torch:cpu
  kind: crash
  when: >
    N > 1 and given(bias) and dilation[-1] > 1 and -padding[-1] % stride[-1] >= L[-1]
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  reason: oneDNN crashes on channels-last data when every window along the width misses the input.

- op: conv2d
  backend: torch:cpu
  dtype: [float32, tf32]
  kind: [value, crash, timeout]
  tensor: [dweight, gradients]
  when: >
    K == (1, 1) and any(stride > 1) and all((L + padding + padding_end) % stride == 0) and groups == 1 and N > 1
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: The weight gradient of a strided 1x1 convolution is wrong on channels-last data, and memory may be damaged.

- op: conv_transpose2d
  backend: torch:cpu
  dtype: [float32, tf32]
  kind: [value, crash, timeout]
  tensor: [dweight, gradients]
  when: >
    K == (1, 1) and any(stride > 1) and all(output_padding == stride - 1) and groups == 1 and N > 1
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: A transposed 1x1 convolution has the same wrong weight gradient when its output is a multiple of the stride.

- op: grid_sample3d
  backend: torch:cpu
  dtype: float64
  kind: value
  when: padding_mode == "reflection" and (largest(grid) + 1) / 2 >= 2147483647
  elements: wrong[n, c, *i] += any(abs(position) >= 2147483647)
  reason: The number of reflections overflows an int, so a far-away position can land on the wrong side.

- op: grid_sample
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: [crash, modified_input, value]
  when: padding_mode != "zeros" and max(L) > (2048 if dtype == "float16" else 256)
  observed: [poison, finite]
  elements: wrong[n, c, *i] += any(position >= L - 2 and L > 256)
  reason: The last position of a long axis is rounded up in 16 bits, so memory past the end is read and written.

- op: grid_sample2d
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  when: (largest(grid) + 1) / 2 * max(L) >= 32000
  elements: wrong[n, c, *i] += any(abs(position) >= 32000)
  reason: In bfloat16 a position past 2^15 wraps around in a 16-bit integer, and can land inside the image.

- op: grid_sample2d
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: [crash, modified_input, value]
  when: >
    max(C, 2) * prod(L) > 32768
    and (C if layout(x) == "channels_last" else 1 if row_major(x) else 2) * prod(L) > 32768
  observed: [poison, partly_nan, finite]
  reason: A pixel's offset is held in a 16-bit integer, so past 2^15 elements other memory is read and written.

- op: conv2d
  backend: torch:cpu
  dtype: [float32, tf32]
  kind: value
  tensor: y
  when: >
    C == 1 and N > 1 and M[1] == 1 and stride[1] > 1 and K[1] > 2
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: With one input channel and one output column, a strided convolution reads the wrong rows of channels-last data.

- op: conv_transpose2d
  backend: torch:cpu
  dtype: [float32, tf32]
  kind: value
  tensor: dx
  when: >
    O == 1 and N > 1 and L[1] == 1 and stride[1] > 1 and K[1] > 2
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: The input gradient of one column from one output channel reads the wrong rows of channels-last data.

- op: decomposed_conv_transpose2d
  backend: torch:cpu
  kind: value
  tensor: [dx, dweight_h]
  when: O == 1 and N > 1 and L[1] == 1 and stride[1] > 1 and KW > 2 and layout(x) != "contiguous"
  observed: [poison, finite]
  reason: The gradient of the second step, for one column from one output channel, reads the wrong rows.

- op: [decomposed_conv_transpose2d, separable_conv_transpose2d]
  backend: torch:cpu
  observed: poison
  when: layout(x) != "contiguous"
  reason: On channels-last data, oneDNN multiplies uninitialised scratch memory by zero in one of the two steps.

- op: roi_align
  backend: torch:cpu
  dtype: float16
  kind: [crash, exception]
  when: 2 * largest(rois) * spatial_scale > 65504 or max(output_size) > 65504
  reason: A box's size or number of bins overflows float16, and the NaN position that follows is used as an index.

- op: ps_roi_pool
  backend: torch
  kind: value
  tensor: y
  elements: wrong[r, o, *i] += any(stop >= L)
  reason: Bins stop short of the last row and column, which the backward pass does reach.

- op: [max_unpool2d, max_unpool3d]
  backend: torch
  kind: exception
  tensor: gradients
  when: layout(indices) != "contiguous"
  raises: RuntimeError
  reason: The backward pass takes a view of the indices, which fails unless they are contiguous.

- op: [conv, causal_conv1d, conv_transpose]
  backend: torch:cpu
  dtype: bfloat16
  observed: poison
  reason: With AVX-512, bfloat16 kernels multiply memory outside their tensors by zero, which may give NaN.

- op: [conv2d, conv3d, conv_transpose2d, conv_transpose3d]
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  tensor: dweight
  when: >
    groups > 1 and any(dilation > 1) and max(L[-1], M[-1]) > 28
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, partly_nan, finite]
  reason: The weight gradient of a dilated, grouped convolution reads the wrong rows of wide channels-last data.

- op: [conv3d, conv_transpose3d]
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  tensor: dweight
  when: min(padding[0], padding_end[0]) > 1 and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: A 3-D weight gradient loses taps when channels-last data is padded by 2 or more in depth.

- op: conv3d
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  tensor: dweight
  when: padding[0] > 0 and dilation[0] * (K[0] - 1) >= L[0]
  observed: [poison, partly_nan, finite]
  reason: A padded kernel that is deeper than its input gets a wrong weight gradient.

- op: conv_transpose3d
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  tensor: dweight
  when: padding[0] > 0 and dilation[0] * (K[0] - 1) >= M[0]
  observed: [poison, partly_nan, finite]
  reason: A transposed kernel that is deeper than its output gets a wrong weight gradient.

- op: conv3d
  backend: torch:cpu
  dtype: bfloat16
  kind: [crash, modified_input, value]
  tensor: [dweight, dbias, gradients]
  when: padding[1] > 0 and dilation[1] * (K[1] - 1) >= L[1] + padding[1]
  observed: [poison, partly_nan, finite]
  reason: A 3-D kernel that overhangs its input in height gets a wrong weight gradient, and memory may be damaged.

- op: conv_transpose3d
  backend: torch:cpu
  dtype: bfloat16
  kind: [crash, modified_input, value]
  tensor: [dweight, dbias, gradients]
  when: padding[1] > 0 and dilation[1] * (K[1] - 1) >= M[1] + padding[1]
  observed: [poison, partly_nan, finite]
  reason: A transposed 3-D kernel that overhangs its output in height has the same wrong weight gradient.

- op: conv3d
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  tensor: y
  when: C == 1 and L[0] == 1 and padding[0] > 0 and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: One channel of one padded slice leaves part of the output unwritten on channels-last data.

- op: conv_transpose3d
  backend: torch:cpu
  dtype: bfloat16
  kind: value
  tensor: dx
  when: >
    O == 1 and M[0] == 1 and padding[0] > 0
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  observed: [poison, finite]
  reason: The gradient from one channel of one padded slice is partly unwritten on channels-last data.

- op: [conv3d, conv_transpose3d]
  backend: torch:cpu
  dtype: bfloat16
  kind: timeout
  when: groups > 1 and groups == weight.shape[0] and weight.shape[1] == 1 and K[2] >= 15
  reason: oneDNN never finishes generating a 3-D depthwise kernel that is 15 or more wide.

- op: [conv, causal_conv1d, conv_transpose]
  backend: torch:cpu
  dtype: [float32, tf32, float16]
  observed: poison
  when: layout(x) != "contiguous" or layout(weight) != "contiguous"
  reason: On channels-last data, oneDNN multiplies uninitialised scratch memory by zero, which may give NaN.

- op: roi_pool
  backend: torch
  kind: value
  when: largest(x) > 3.4028234e38
  elements: wrong[r, c, *i] += y[r, c, *i] < -3.4028234e38
  reason: The maximum starts from the lowest float32, so a bin with nothing above that gives it.

# These two are read from PyTorch's CUDA source, and have not been seen on a card yet.

- op: grid_sample
  backend: torch:cuda
  dtype: float64
  kind: value
  when: padding_mode == "reflection" and (largest(grid) + 1) / 2 >= 2147483647
  elements: wrong[n, c, *i] += any(abs(position) >= 2147483647)
  reason: The number of reflections overflows an int, in two dimensions as in three.

- op: resize
  backend: torch:cuda
  kind: value
  tensor: dx
  when: mode == "nearest" and coordinates == "half_pixel"
  elements: wrong[n, c, *i] += any((2*i + 1) * L % (2 * size) == 0)
  reason: At a position exactly between two pixels, the gradient can go to the one that was not read.

# The rest show only with --strict.

- op: [resize, roi_pool, ps_roi_pool]
  backend: torch
  demand: exact
  kind: value
  reason: A quotient of sizes is rounded, so a position exactly on a pixel's edge can fall to the wrong side.

- op: max_pool3d
  backend: torch:cpu
  kind: value
  tensor: [indices, dx]
  when: layout(x) != "contiguous" and largest(x) > 1e308
  elements: wrong[n, c, *i] += y[n, c, *i] < -1e308
  reason: On channels-last data, a window of -inf gets an index that leaves out its depth.

- op: affine_grid
  backend: torch
  kind: exception
  when: N == 0
  raises: ValueError
  reason: An empty batch is refused.

- op: depth_to_space
  backend: torch
  kind: exception
  tensor: gradients
  when: N == 0
  raises: RuntimeError
  reason: The gradient of an empty batch has the wrong shape.

- op: [grid_sample, spatial_transform2d, deform_resample2d, irregular_conv2d, deform_roi_pool, deform_ps_roi_pool]
  backend: torch:cpu
  demand: survive
  kind: crash
  tensor: gradients
  reason: grid_sample's backward pass uses a NaN position as an index.

- op: [deform_conv2d, roi_align, roi_pool, ps_roi_pool]
  backend: torch:cpu
  demand: survive
  kind: [crash, timeout]
  reason: torchvision uses a NaN or infinite offset or corner as an index.

- op: [deform_conv2d, roi_align, roi_pool, ps_roi_pool]
  backend: torch:cpu
  demand: refuse
  kind: crash
  reason: torchvision divides by a stride or output size of 0, and does not check a box's batch index.

- op: all
  backend: torch
  demand: refuse
  kind: accepted
  reason: This backend adds no validation, and PyTorch takes some calls that the spec does not.
