"""Ordinary, causal and transposed convolutions."""

from dataclasses import dataclass

from convspec.backends.cupy.columns import ColumnCorrelation
from convspec.backends.cupy.direct import DirectCorrelation, is_small_group
from convspec.backends.cupy.moving import copy_into, three_axes, volume, zero_sums
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.products import bias_gradient
from convspec.backends.cupy.windows import Windows
from convspec.backends.geometry import Sizes, uncropped_size, window_counts

_BORDERS = ("reflect", "replicate", "circular")


def _correlation(
    plan: Plan, weight: View, groups: int, windows: Windows, batch: int
) -> DirectCorrelation | ColumnCorrelation:
    method = DirectCorrelation if is_small_group(weight, groups) else ColumnCorrelation
    return method(plan, weight, groups, windows, batch)


class Conv:
    def __init__(
        self,
        plan: Plan,
        x: View,
        weight: View,
        bias: View | None,
        stride: Sizes,
        padding: Sizes,
        padding_end: Sizes,
        dilation: Sizes,
        groups: int,
        padding_mode: str,
    ) -> None:
        self.plan = plan
        self.x = self.wide = x
        self.bias = bias
        kernel = weight.shape[2:]
        counts = window_counts(x.shape[2:], kernel, stride, padding, padding_end, dilation)
        # The kernels read zeros outside by themselves; the other modes need a padded copy.
        if padding_mode != "zeros" and any(padding + padding_end):
            self._border = three_axes(padding, 0), _BORDERS.index(padding_mode)
            padded_size = tuple(map(sum, zip(padding, x.shape[2:], padding_end)))
            self.wide = plan.empty(x.shape[:2] + padded_size, x.dtype)
            plan.launch("pad", self.wide.size, volume(x), volume(self.wide), *self._border)
            padding = (0,) * len(padding)
        windows = Windows(counts, kernel, stride, padding, dilation)
        self.correlation = _correlation(plan, weight, groups, windows, len(x))

    def forward(self) -> View:
        return self.correlation.apply(self.wide, self.bias)

    def backward(self, grad: View) -> dict[str, View]:
        grad = self.correlation.arranged(grad)
        dx = self.correlation.adjoint(grad, self.wide.shape[2:])
        if self.wide is not self.x:
            padded = volume(dx)
            dx = zero_sums(self.plan, self.x.shape, grad.dtype)
            self.plan.launch("pad_backward", padded.size, padded, volume(dx), *self._border)
        gradients = {"x": dx, "weight": self.correlation.weight_gradient(self.wide, grad)}
        return gradients | bias_gradient(self.plan, grad, self.bias)


@dataclass
class CausalConv:
    plan: Plan
    x: View
    weight: View
    bias: View | None
    state: View | None
    dilation: Sizes
    groups: int

    @property
    def _past(self) -> int:
        return (self.weight.shape[2] - 1) * self.dilation[0]

    def _as_conv(self) -> Conv:
        """Of the state followed by x, or of x padded with zeros."""
        signal = self.x
        padding = self._past
        if self.state is not None:
            signal = self.plan.empty((*signal.shape[:2], padding + signal.shape[2]), signal.dtype)
            copy_into(self.plan, signal[:, :, :padding], self.state)
            copy_into(self.plan, signal[:, :, padding:], self.x)
            padding = 0
        geometry = (1,), (padding,), (0,), self.dilation
        return Conv(self.plan, signal, self.weight, self.bias, *geometry, self.groups, "zeros")

    def forward(self) -> View:
        if not is_small_group(self.weight, self.groups):
            return self._as_conv().forward()
        # When decoding, the state is most of the data, so it is read where it lies.
        windows = Windows(
            self.x.shape[2:], self.weight.shape[2:], (1,), (self._past,), self.dilation
        )
        direct = DirectCorrelation(self.plan, self.weight, self.groups, windows, len(self.x))
        return direct.apply(self.x, self.bias, self.state)

    def backward(self, grad: View) -> dict[str, View]:
        gradients = self._as_conv().backward(grad)
        if self.state is not None:
            by_signal = gradients["x"]
            gradients["state"] = by_signal[:, :, : self._past]
            gradients["x"] = by_signal[:, :, self._past :]
        return gradients


class ConvTranspose:
    def __init__(
        self,
        plan: Plan,
        x: View,
        weight: View,
        bias: View | None,
        stride: Sizes,
        padding: Sizes,
        padding_end: Sizes,
        dilation: Sizes,
        output_padding: Sizes,
        groups: int,
    ) -> None:
        self.plan = plan
        self.x = x
        self.bias = bias
        uncropped = uncropped_size(x.shape[2:], weight.shape[2:], stride, dilation, output_padding)
        self.size = tuple(length - p - e for length, p, e in zip(uncropped, padding, padding_end))
        windows = Windows(x.shape[2:], weight.shape[2:], stride, padding, dilation)
        self.correlation = _correlation(plan, weight, groups, windows, len(x))

    def forward(self) -> View:
        return self.correlation.adjoint(self.x, self.size, self.bias)

    def backward(self, grad: View) -> dict[str, View]:
        grad = self.correlation.arranged(grad)
        gradients = {
            "x": self.correlation.apply(grad),
            "weight": self.correlation.weight_gradient(grad, self.x),
        }
        return gradients | bias_gradient(self.plan, grad, self.bias)
