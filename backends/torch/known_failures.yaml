# Faults in PyTorch 2.14 and torchvision 0.29 on the CPU. tests/test_torch_faults.py works out an example of each.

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
  reason: The weight gradient of a strided 1x1 convolution is wrong on channels-last data, and memory may be damaged.

- op: conv_transpose2d
  backend: torch:cpu
  dtype: [float32, tf32]
  kind: [value, crash, timeout]
  tensor: [dweight, gradients]
  when: >
    K == (1, 1) and any(stride > 1) and all(output_padding == stride - 1) and groups == 1 and N > 1
    and (layout(x) != "contiguous" or layout(weight) != "contiguous")
  reason: A transposed 1x1 convolution has the same wrong weight gradient when its output is a multiple of the stride.

- op: grid_sample3d
  backend: torch:cpu
  dtype: float64
  kind: value
  when: padding_mode == "reflection" and (largest(grid) + 1) / 2 >= 2147483647
  reason: The number of reflections overflows an int, so a far-away position can land on the wrong side.

- op: [conv, causal_conv1d, conv_transpose]
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  tensor: [dweight, dbias]
  when: N > 3
  reason: The batch is summed in 16 bits, so 512 ones add up to 256 in bfloat16.

- op: [conv, causal_conv1d]
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  tensor: [dx, dstate]
  when: prod(K) > 3
  reason: Overlapping windows' gradients are summed in 16 bits.

- op: conv
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  tensor: dx
  when: padding_mode != "zeros" and sum(padding + padding_end) > 1
  reason: The gradients of repeated border elements are summed in 16 bits.

- op: conv_transpose
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  tensor: y
  when: prod(min(K, L)) > 2
  reason: Overlapping copies of the kernel are summed in 16 bits.

- op: max_pool
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  tensor: dx
  when: prod(min(kernel_size, M)) > 3
  reason: The gradients of windows that share a maximum are summed in 16 bits.

- op: affine_grid
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  when: max(size) > 5
  reason: Pixel centres are stepped out in 16 bits, so those near the middle lose most of their digits.

- op: [grid_sample, deform_conv2d, roi_align]
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  reason: Sampling positions and sums are computed in 16 bits, so a read between two pixels can miss one of them.

- op: roi_align
  backend: torch:cpu
  dtype: float16
  kind: crash
  when: 2 * largest(rois) * spatial_scale > 65504 or max(output_size) > 65504
  reason: A box's size or number of bins overflows float16, and the NaN position that follows is used as an index.

- op: ps_roi_pool
  backend: torch
  kind: value
  tensor: y
  reason: Bins stop short of the last row and column, which the backward pass does reach.

- op: [max_unpool2d, max_unpool3d]
  backend: torch
  kind: exception
  tensor: gradients
  when: layout(indices) != "contiguous"
  reason: The backward pass takes a view of the indices, which fails unless they are contiguous.

- op: resize
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  when: mode != "nearest" and coordinates != "asymmetric" and (mode == "linear" or rank == 2)
  reason: Interpolation weights are rounded to 16 bits before the second is taken from 1, so a small one loses its digits.

- op: roi_pool
  backend: torch:cpu
  dtype: [float16, bfloat16]
  kind: value
  reason: Bin edges and the sum over boxes are computed in 16 bits, so 2,100 ones add up to 2,048 in float16.
