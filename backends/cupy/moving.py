"""Changes of layout and type.

They go through our own kernels, so that the emulator checks them too.
"""

from collections.abc import Iterator, Sequence
from math import prod

from convspec.backends.cupy.launch import BLOCK, Device, DeviceArray
from convspec.backends.cupy.sources import DType, sum_type
from convspec.backends.geometry import Sizes

VECTOR = 4
_TILE = 32


def copy_into(device: Device, target: DeviceArray, source: DeviceArray) -> DeviceArray:
    """Copies `source`, broadcast to the target's shape, and returns the target."""
    if not target.size:
        return target
    source = device.xp.broadcast_to(source, target.shape)
    axes: list[tuple[int, int, int]] = []
    for to_step, from_step, size in sorted(zip(target.strides, source.strides, target.shape)):
        if axes and (to_step, from_step) == (axes[-1][0] * axes[-1][2], axes[-1][1] * axes[-1][2]):
            axes[-1] = (*axes[-1][:2], axes[-1][2] * size)
        elif size > 1:
            axes.append((to_step, from_step, size))
    to_steps, from_steps, shape = zip(*axes or [(0, 0, 1)])
    as_strided = device.xp.lib.stride_tricks.as_strided
    views = as_strided(source, shape, from_steps), as_strided(target, shape, to_steps)
    if len(shape) in (2, 3) and from_steps[1] == source.itemsize and min(shape[:2]) >= _TILE // 2:
        tiles = prod(-(-size // _TILE) for size in shape[:2]) * prod(shape[2:])
        device.launch("copy_transposed", tiles * BLOCK, *views)
    else:
        device.launch("copy", target.size, *views)
    return target


def dense(device: Device, array: DeviceArray, dtype: DType | None = None) -> DeviceArray:
    """A contiguous array of this dtype. It is `array` itself if that already is one."""
    dtype = array.dtype if dtype is None else dtype
    if array.dtype == dtype and array.flags.c_contiguous:
        return array
    return copy_into(device, device.empty(array.shape, dtype), array)


def widened(device: Device, array: DeviceArray) -> DeviceArray:
    return dense(device, array, sum_type(array.dtype))


def zero_sums(device: Device, shape: Sequence[int], dtype: DType) -> DeviceArray:
    return device.xp.zeros(shape, sum_type(dtype))


def vector_width(*channel_counts: int) -> int:
    return 1 if any(count % VECTOR for count in channel_counts) else VECTOR


def channels_last(device: Device, x: DeviceArray, width: int) -> DeviceArray:
    """(N, C, H, W) as (N, H, W, C), fit for vector access."""
    view = x.transpose(0, 2, 3, 1)
    return (
        view
        if device.is_packed(view, width)
        else copy_into(device, device.empty(view.shape, x.dtype), view)
    )


def channels_first(device: Device, sums: DeviceArray, dtype: DType) -> DeviceArray:
    """The reverse, as a view: the memory stays channels-last."""
    return dense(device, sums, dtype).transpose(0, 3, 1, 2)


def volume(x: DeviceArray) -> DeviceArray:
    """(N, C, *size) as a view with three spatial axes."""
    return x[(slice(None), slice(None)) + (None,) * (5 - x.ndim)]


def three_axes(values: Sizes, fill: int) -> Sizes:
    return (fill,) * (3 - len(values)) + tuple(values)


def chunks(device: Device, columns: int, rows: int, dtype: DType) -> Iterator[tuple[int, int]]:
    """The first column and the width of each part of a matrix of sums that fits in scratch
    memory."""
    width = max(device.scratch_bytes // (max(rows, 1) * sum_type(dtype).itemsize), 1)
    return ((first, min(width, columns - first)) for first in range(0, columns, width))
