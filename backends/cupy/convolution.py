"""Dense convolutions: windows are unfolded into columns a chunk at a time, and cuBLAS does the
products."""

from collections.abc import Iterator
from dataclasses import dataclass
from math import prod

from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import (
    chunks,
    copy_into,
    dense,
    three_axes,
    volume,
    widened,
    zero_sums,
)
from convspec.backends.cupy.sources import sum_type
from convspec.backends.geometry import Sizes, uncropped_size, window_counts

_BORDERS = ("reflect", "replicate", "circular")


@dataclass(frozen=True)
class Windows:
    counts: Sizes
    kernel: Sizes = ()
    stride: Sizes = ()
    padding: Sizes = ()
    dilation: Sizes = ()

    @property
    def geometry(self) -> tuple[Sizes, ...]:
        """As the kernels take it, from `kernel` on."""
        values = (self.kernel, self.stride, self.padding, self.dilation)
        return tuple(map(three_axes, values, (1, 1, 0, 1)))

    def unfold(
        self, device: Device, x: DeviceArray, first: int, width: int, groups: int
    ) -> DeviceArray:
        """(groups, channels and taps, windows)."""
        columns = device.empty((x.shape[1] * prod(self.kernel), width), sum_type(x.dtype))
        counts = three_axes(self.counts, 1)
        device.launch(
            "unfold", x.shape[1] * width, volume(x), columns, first, counts, *self.geometry
        )
        return columns.reshape(groups, -1, width)

    def fold(self, device: Device, columns: DeviceArray, canvas: DeviceArray, first: int) -> None:
        width, per_item = columns.shape[-1], prod(self.counts)
        touched = volume(canvas)[first // per_item : (first + width - 1) // per_item + 1]
        counts = three_axes(self.counts, 1)
        device.launch(
            "fold",
            touched.size,
            columns.reshape(-1, width),
            touched,
            first % per_item,
            counts,
            *self.geometry,
        )


def as_columns(device: Device, y: DeviceArray, first: int, width: int, groups: int) -> DeviceArray:
    """Part of (N, C, *size) as (groups, channels, positions)."""
    return Windows(y.shape[2:]).unfold(device, y, first, width, groups)


def store_columns(
    device: Device, columns: DeviceArray, bias: DeviceArray, y: DeviceArray, first: int
) -> None:
    device.launch(
        "store_columns", columns.size, columns.reshape(y.shape[1], -1), bias, volume(y), first
    )


def channel_sums(device: Device, grad: DeviceArray) -> DeviceArray:
    channels, total = grad.shape[1], zero_sums(device, grad.shape[1:2], grad.dtype)
    for first, width in chunks(device, grad.size // channels, channels, grad.dtype):
        total += as_columns(device, grad, first, width, 1)[0].sum(axis=1)
    return total


class Correlation:
    """A convolution from a wide tensor to a narrow one, and its two adjoints."""

    def __init__(
        self, device: Device, weight: DeviceArray, groups: int, windows: Windows, batch: int
    ) -> None:
        self.device, self.groups, self.windows, self.batch = device, groups, windows, batch
        self.shape = weight.shape
        self.matrices = widened(device, weight).reshape(groups, len(weight) // groups, -1)

    def _chunks(self) -> Iterator[tuple[int, int]]:
        rows = self.groups * sum(self.matrices.shape[1:])
        return chunks(
            self.device, self.batch * prod(self.windows.counts), rows, self.matrices.dtype
        )

    def apply(self, wide: DeviceArray, bias: DeviceArray = None) -> DeviceArray:
        narrow = self.device.empty((self.batch, self.shape[0], *self.windows.counts), wide.dtype)
        for first, width in self._chunks():
            columns = self.windows.unfold(self.device, wide, first, width, self.groups)
            store_columns(self.device, self.matrices @ columns, bias, narrow, first)
        return narrow

    def adjoint(self, narrow: DeviceArray, size: Sizes, bias: DeviceArray = None) -> DeviceArray:
        canvas = zero_sums(
            self.device, (self.batch, self.groups * self.shape[1], *size), narrow.dtype
        )
        if bias is not None:
            copy_into(self.device, canvas, bias[(slice(None),) + (None,) * len(size)])
        for first, width in self._chunks():
            columns = self.matrices.swapaxes(1, 2) @ as_columns(
                self.device, narrow, first, width, self.groups
            )
            self.windows.fold(self.device, columns, canvas, first)
        return canvas

    def weight_gradient(self, wide: DeviceArray, narrow: DeviceArray) -> DeviceArray:
        total = self.device.xp.zeros_like(self.matrices)
        for first, width in self._chunks():
            columns = self.windows.unfold(self.device, wide, first, width, self.groups)
            total += as_columns(self.device, narrow, first, width, self.groups) @ columns.swapaxes(
                1, 2
            )
        return total.reshape(self.shape)


class Conv:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        stride: Sizes,
        padding: Sizes,
        padding_end: Sizes,
        dilation: Sizes,
        groups: int,
        padding_mode: str,
    ) -> None:
        self.device, self.x, self.bias, self.wide = device, x, bias, x
        counts = window_counts(
            x.shape[2:], weight.shape[2:], stride, padding, padding_end, dilation
        )
        # Unfolding reads zeros outside by itself; the other modes need a padded copy.
        if padding_mode != "zeros" and any(padding + padding_end):
            self._border = three_axes(padding, 0), _BORDERS.index(padding_mode)
            self.wide = device.empty(
                x.shape[:2] + tuple(map(sum, zip(padding, x.shape[2:], padding_end))), x.dtype
            )
            device.launch("pad", self.wide.size, volume(x), volume(self.wide), *self._border)
            padding = ()
        windows = Windows(counts, weight.shape[2:], stride, padding, dilation)
        self.correlation = Correlation(device, weight, groups, windows, len(x))

    def forward(self) -> DeviceArray:
        return self.correlation.apply(self.wide, self.bias)

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        dx = self.correlation.adjoint(grad, self.wide.shape[2:])
        if self.wide is not self.x:
            padded, dx = dx, zero_sums(self.device, self.x.shape, grad.dtype)
            self.device.launch(
                "pad_backward", padded.size, volume(padded), volume(dx), *self._border
            )
        gradients = {"x": dx, "weight": self.correlation.weight_gradient(self.wide, grad)}
        return gradients | bias_gradient(self.device, grad, self.bias)


def bias_gradient(device: Device, grad: DeviceArray, bias: DeviceArray) -> dict[str, DeviceArray]:
    return {} if bias is None else {"bias": channel_sums(device, grad)}


class CausalConv(Conv):
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        state: DeviceArray,
        dilation: Sizes,
        groups: int,
    ) -> None:
        past, signal = (weight.shape[2] - 1) * dilation[0], x
        self._state_length = None if state is None else past
        if state is not None:
            signal = device.empty((*x.shape[:2], past + x.shape[2]), x.dtype)
            copy_into(device, signal[:, :, :past], state)
            copy_into(device, signal[:, :, past:], x)
            past = 0
        super().__init__(
            device, signal, weight, bias, (1,), (past,), (0,), dilation, groups, "zeros"
        )

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        gradients, split = super().backward(grad), self._state_length
        if split is not None:
            gradients["state"], gradients["x"] = (
                gradients["x"][:, :, :split],
                gradients["x"][:, :, split:],
            )
        return gradients


class ConvTranspose:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        stride: Sizes,
        padding: Sizes,
        padding_end: Sizes,
        dilation: Sizes,
        output_padding: Sizes,
        groups: int,
    ) -> None:
        self.device, self.x, self.bias = device, x, bias
        uncropped = uncropped_size(x.shape[2:], weight.shape[2:], stride, dilation, output_padding)
        self.size = tuple(length - p - e for length, p, e in zip(uncropped, padding, padding_end))
        windows = Windows(x.shape[2:], weight.shape[2:], stride, padding, dilation)
        self.correlation = Correlation(device, weight, groups, windows, len(x))

    def forward(self) -> DeviceArray:
        return dense(
            self.device, self.correlation.adjoint(self.x, self.size, self.bias), self.x.dtype
        )

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        gradients = {
            "x": self.correlation.apply(grad),
            "weight": self.correlation.weight_gradient(grad, self.x),
        }
        return gradients | bias_gradient(self.device, grad, self.bias)
