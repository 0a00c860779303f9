"""Changes of layout and type.

They go through our own kernels, so that the emulator checks them too.
"""

from collections.abc import Sequence
from math import prod
from typing import NamedTuple

from convspec.backends.cupy.planning.launch import BLOCK, MAX_AXES
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import DType, sum_type
from convspec.backends.cupy.planning.views import WIDEST_ACCESS, View
from convspec.backends.geometry import Sizes

# These are TILE and COPIES in kernels/copies.cu.
_TILE = 32
_COPIES = 4


class _Axis(NamedTuple):
    to_stride: int
    from_stride: int
    size: int


def copy_into(plan: Plan, target: View, source: View) -> View:
    """Copies `source`, broadcast to the target's shape, and returns the target."""
    if not target.size:
        return target
    axes = _merged_axes(target, source.broadcast_to(target.shape))

    def views(axes: Sequence[_Axis]) -> tuple[View, View]:
        to_strides, from_strides, shape = zip(*axes)
        return source.strided(shape, from_strides), target.strided(shape, to_strides)

    first, *others = axes
    across = next((axis for axis in others if axis.from_stride == source.itemsize), None)
    if across and len(axes) <= 4 and min(first.size, across.size) >= _TILE // 2:
        others.remove(across)
        tiles = [-(-axis.size // _TILE) for axis in (first, across)]
        blocks = prod(tiles) * prod(axis.size for axis in others)
        plan.launch("copy_transposed", blocks * BLOCK, *views([first, across, *others]), *tiles)
        return target
    *inner, outermost = axes
    unused = [_Axis(0, 0, 1)] * (MAX_AXES - len(axes))
    spacing = -(-outermost.size // _COPIES)
    threads = spacing * prod(axis.size for axis in inner)
    plan.launch("copy", threads, *views([*inner, *unused, outermost]), len(inner), spacing)
    return target


def _merged_axes(target: View, source: View) -> list[_Axis]:
    """As few as will do, with the target's innermost first."""
    axes: list[_Axis] = []
    for axis in sorted(map(_Axis, target.strides, source.strides, target.shape)):
        last = axes[-1] if axes else None
        if last and axis[:2] == (last.to_stride * last.size, last.from_stride * last.size):
            axes[-1] = last._replace(size=last.size * axis.size)
        elif axis.size > 1:
            axes.append(axis)
    return axes or [_Axis(0, 0, 1)]


def copied(plan: Plan, view: View, dtype: DType | None = None) -> View:
    return copy_into(plan, plan.empty(view.shape, view.dtype if dtype is None else dtype), view)


def dense(plan: Plan, view: View, dtype: DType | None = None) -> View:
    """A contiguous tensor of this dtype. It is `view` itself if that already is one."""
    has_dtype = dtype is None or view.dtype == dtype
    return view if has_dtype and view.is_dense else copied(plan, view, dtype)


def converted(plan: Plan, view: View, dtype: DType) -> View:
    """In this dtype, with its axes in the same order in memory."""
    if view.dtype == dtype:
        return view
    order = sorted(range(view.ndim), key=lambda axis: -view.strides[axis])
    copy = copied(plan, view.transpose(*order), dtype)
    return copy.transpose(*map(order.index, range(view.ndim)))


def widened(plan: Plan, view: View) -> View:
    return dense(plan, view, sum_type(view.dtype))


def zero_sums(plan: Plan, shape: Sequence[int], dtype: DType) -> View:
    return plan.zeros(shape, sum_type(dtype))


def planes(plan: Plan, x: View) -> View:
    """(N, C, *size) as contiguous (N, C, positions)."""
    return dense(plan, x).reshape(*x.shape[:2], prod(x.shape[2:]))


def vector_width(dtype: DType, *channel_counts: int) -> int:
    """How many channels a thread takes at once. Kernels have variants for 1, 4 and 8."""
    widths = (8, 4) if 8 * dtype.itemsize <= WIDEST_ACCESS else (4,)
    fitting = (width for width in widths if not any(count % width for count in channel_counts))
    return next(fitting, 1)


def channels_last(plan: Plan, x: View, width: int = 1) -> View:
    """(N, C, *size) as contiguous (N, *size, C), fit for vector access."""
    view = x.moveaxis(1, -1)
    return view if view.is_dense and view.is_packed(width) else copied(plan, view)


def channels_first(x: View) -> View:
    """The reverse, as a view: the memory stays channels-last."""
    return x.moveaxis(-1, 1)


def volume(x: View, leading: int = 2) -> View:
    """With three spatial axes after the leading ones. The last axis of (N, *size, C) stays."""
    return x[(slice(None),) * leading + (None,) * (5 - x.ndim)]


def three_axes(values: Sizes, fill: int) -> Sizes:
    return (fill,) * (3 - len(values)) + tuple(values)


def chunks(plan: Plan, count: int, bytes_each: int, unit: int = 1) -> list[slice]:
    """Parts of a range that each fit in scratch memory, of whole units if one fits.

    The first is the longest.
    """
    length = max(plan.scratch_bytes // max(bytes_each, 1), 1)
    if length >= unit:
        length -= length % unit
    return [slice(first, min(first + length, count)) for first in range(0, count, length)]


def length_of(chunk: slice) -> int:
    return int(chunk.stop - chunk.start)
