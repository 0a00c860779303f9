"""Dense convolutions as matrix products over sliding windows."""

from dataclasses import dataclass
from math import prod

import numpy as np

from convspec.backends.geometry import Sizes, uncropped_size, window_counts
from convspec.backends.numpy.windows import crop, overlap_add, pad, pad_adjoint, windows
from convspec.spec.precision import Array


def add_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += bias.reshape((-1,) + (1,) * (y.ndim - 2))
    return y


def bias_gradient(grad: Array) -> Array:
    return np.asarray(grad.sum(axis=(0, *range(2, grad.ndim))))


@dataclass(frozen=True)
class _Correlation:
    """An unpadded convolution from a wide tensor to a narrow one, and its two adjoints."""

    weight: Array
    stride: Sizes
    dilation: Sizes
    groups: int

    @property
    def _matrices(self) -> Array:
        return self.weight.reshape(self.groups, len(self.weight) // self.groups, -1)

    def _columns(self, wide: Array, counts: Sizes) -> Array:
        view = windows(wide, self.weight.shape[2:], counts, self.stride, self.dilation)
        return view.reshape(len(wide), self.groups, self.weight[0].size, prod(counts))

    def _grouped(self, narrow: Array) -> Array:
        return narrow.reshape(len(narrow), self.groups, len(self.weight) // self.groups, prod(narrow.shape[2:]))

    def apply(self, wide: Array, counts: Sizes | None = None) -> Array:
        none = (0,) * len(self.stride)
        counts = counts or window_counts(wide.shape[2:], self.weight.shape[2:], self.stride, none, none, self.dilation)
        return np.reshape(self._matrices @ self._columns(wide, counts), (len(wide), len(self.weight), *counts))

    def adjoint(self, narrow: Array, size: Sizes) -> Array:
        columns = self._matrices.mT @ self._grouped(narrow)
        shape = (len(narrow), self.groups * self.weight.shape[1], *self.weight.shape[2:], *narrow.shape[2:])
        return overlap_add(columns.reshape(shape), size, self.stride, self.dilation)

    def weight_gradient(self, wide: Array, narrow: Array) -> Array:
        per_item = self._grouped(narrow) @ self._columns(wide, narrow.shape[2:]).mT
        return np.reshape(per_item.sum(axis=0), self.weight.shape)


def conv(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    dilation: Sizes,
    groups: int,
    padding_mode: str,
) -> Array:
    padded = pad(x, padding, padding_end, padding_mode)
    return add_bias(_Correlation(weight, stride, dilation, groups).apply(padded), bias)


def conv_backward(
    grad: Array,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    dilation: Sizes,
    groups: int,
    padding_mode: str,
) -> dict[str, Array]:
    correlation, padded = _Correlation(weight, stride, dilation, groups), pad(x, padding, padding_end, padding_mode)
    return {
        "x": pad_adjoint(correlation.adjoint(grad, padded.shape[2:]), padding, padding_end, padding_mode),
        "weight": correlation.weight_gradient(padded, grad),
        "bias": bias_gradient(grad),
    }


def _with_past(x: Array, weight: Array, state: Array | None, dilation: Sizes) -> Array:
    if state is None:
        return pad(x, ((weight.shape[2] - 1) * dilation[0],), (0,))
    return np.concatenate([state, x], axis=2)


def causal(x: Array, weight: Array, bias: Array | None, state: Array | None, dilation: Sizes, groups: int) -> Array:
    return add_bias(_Correlation(weight, (1,), dilation, groups).apply(_with_past(x, weight, state, dilation)), bias)


def causal_backward(
    grad: Array, x: Array, weight: Array, bias: Array | None, state: Array | None, dilation: Sizes, groups: int
) -> dict[str, Array]:
    correlation, signal = _Correlation(weight, (1,), dilation, groups), _with_past(x, weight, state, dilation)
    past, present = np.split(correlation.adjoint(grad, signal.shape[2:]), [-x.shape[2]], axis=2)
    weight_gradient = correlation.weight_gradient(signal, grad)
    return {"x": present, "state": past, "weight": weight_gradient, "bias": bias_gradient(grad)}


def transposed(
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
    groups: int,
) -> Array:
    size = uncropped_size(x.shape[2:], weight.shape[2:], stride, dilation, output_padding)
    return add_bias(crop(_Correlation(weight, stride, dilation, groups).adjoint(x, size), padding, padding_end), bias)


def transposed_backward(
    grad: Array,
    x: Array,
    weight: Array,
    bias: Array | None,
    stride: Sizes,
    padding: Sizes,
    padding_end: Sizes,
    dilation: Sizes,
    output_padding: Sizes,
    groups: int,
) -> dict[str, Array]:
    correlation, padded = _Correlation(weight, stride, dilation, groups), pad(grad, padding, padding_end)
    return {
        "x": correlation.apply(padded, x.shape[2:]),
        "weight": correlation.weight_gradient(padded, x),
        "bias": bias_gradient(grad),
    }
