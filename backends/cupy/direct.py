"""Depthwise and small-group convolutions, which have too few channels for a matrix product."""

from dataclasses import dataclass, replace
from math import prod

from convspec.backends.cupy.moving import dense, three_axes, volume, zero_sums
from convspec.backends.cupy.planning.launch import WARP
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.windows import Windows
from convspec.backends.geometry import Sizes, spans

# STRIP in kernels/direct.cu.
_STRIP = 8
# Each thread of a weight gradient sums over this many strips before its warp makes an atomic add.
_STRIPS_PER_THREAD = 16
# Of a group's inputs times its outputs. Above it, cuBLAS's reuse of each value wins.
_MOST_CHANNEL_PAIRS = 32


def is_small_group(weight: View, groups: int) -> bool:
    return groups > 1 and len(weight) // groups * weight.shape[1] <= _MOST_CHANNEL_PAIRS


@dataclass(frozen=True)
class _Strips:
    """A thread takes a strip of neighbouring outputs, whose windows overlap.

    The kernels lay strips along their last axis. Where there are rows, that is made the height, so
    that neighbouring threads still read neighbouring addresses.
    """

    windows: Windows

    @property
    def _is_turned(self) -> bool:
        return three_axes(self.windows.counts, 1)[1] > 1

    def tensor(self, view: View) -> View:
        return view.swapaxes(-1, -2) if self._is_turned else view

    def _turned(self, values: Sizes) -> Sizes:
        return (values[0], values[2], values[1]) if self._is_turned else values

    @property
    def geometry(self) -> tuple[Sizes, ...]:
        """The stride, padding and dilation."""
        return tuple(map(self._turned, self.windows.geometry[1:]))

    @property
    def per_line(self) -> int:
        return -(-self._turned(three_axes(self.windows.counts, 1))[2] // _STRIP)

    @property
    def per_plane(self) -> int:
        return prod(self._turned(three_axes(self.windows.counts, 1))[:2]) * self.per_line

    @property
    def taps(self) -> int:
        """Along the strip."""
        return self._turned(self.windows.geometry[0])[2]

    @property
    def step(self) -> int:
        """The stride along the strip, or 0 if no variant shares loads between its windows."""
        stride, _, dilation = (values[2] for values in self.geometry)
        return stride if dilation == 1 and stride <= 2 and self.taps > 1 else 0

    @property
    def taps_at_once(self) -> int:
        if not self.step:
            return 1
        return 8 if self.step == 1 and self.taps > 4 else 4

    def launch(self, plan: Plan, kernel: str, threads: int, *arguments: View | int | None) -> None:
        options = self.per_line, *self.geometry
        plan.launch(kernel, threads, *arguments, *options, TAPS=self.taps_at_once, STEP=self.step)


@dataclass
class DirectCorrelation:
    """A convolution from a wide tensor to a narrow one, and its two adjoints."""

    plan: Plan
    weight: View
    groups: int
    windows: Windows
    batch: int

    def arranged(self, tensor: View) -> View:
        """The same tensor, with neighbours along the width next to each other."""
        is_along_rows = tensor.shape[-1] == 1 or tensor.steps[-1] == 1
        return tensor if is_along_rows else dense(self.plan, tensor)

    def _by_group(self, weight: View) -> View:
        """(group, output, channel, *kernel), with three axes of the kernel."""
        weight = volume(weight)
        return weight.reshape(self.groups, len(weight) // self.groups, *weight.shape[1:])

    def apply(self, wide: View, bias: View | None = None, state: View | None = None) -> View:
        """In one dimension, `state` may stand in for the zeros before `wide`."""
        return self._slide(wide, self._by_group(self.weight), bias, self.windows, state)

    def _slide(
        self, x: View, weight: View, bias: View | None, windows: Windows, state: View | None = None
    ) -> View:
        outputs = prod(weight.shape[:2])
        y = self.plan.empty((self.batch, outputs, *windows.counts), x.dtype)
        strips = _Strips(windows)
        tensors = map(strips.tensor, (volume(self.arranged(x)), weight, volume(y)))
        threads = self.batch * outputs * strips.per_plane
        strips.launch(self.plan, "direct_conv", threads, *tensors, bias, state)
        return y

    def adjoint(self, narrow: View, size: Sizes, bias: View | None = None) -> View:
        windows = self.windows
        weight = self._by_group(self.weight)
        if set(windows.stride) == {1}:
            # It is then a convolution too, with the kernel reversed.
            reach = spans(windows.kernel, windows.dilation)
            padding = tuple(span - 1 - before for span, before in zip(reach, windows.padding))
            reverse = weight.swapaxes(1, 2)[..., ::-1, ::-1, ::-1]
            return self._slide(
                narrow, reverse, bias, replace(windows, counts=size, padding=padding)
            )
        channels = self.groups * self.weight.shape[1]
        wide = self.plan.empty((self.batch, channels, *size), narrow.dtype)
        threads = -(-self.batch // _STRIP) * channels * prod(size)
        tensors = volume(self.arranged(narrow)), weight, volume(wide), bias
        self.plan.launch("direct_adjoint", threads, *tensors, *windows.geometry[1:])
        return wide

    def weight_gradient(self, wide: View, narrow: View) -> View:
        total = zero_sums(self.plan, self.weight.shape, self.weight.dtype)
        strips = _Strips(self.windows)
        views = volume(self.arranged(wide)), volume(self.arranged(narrow)), self._by_group(total)
        pieces = -(-strips.taps // strips.taps_at_once)
        per_warp = WARP * _STRIPS_PER_THREAD
        shares = -(-self.batch * strips.per_plane // per_warp)
        threads = total.size // strips.taps * pieces * shares * WARP
        tensors = map(strips.tensor, views)
        strips.launch(self.plan, "direct_weight_gradient", threads, *tensors, pieces, per_warp)
        return total
