"""Plain, causal and transposed convolutions."""

import numpy as np

from convspec.backends.geometry import Sizes, uncropped_size, window_counts
from convspec.backends.numpy.correlation import correlation
from convspec.backends.numpy.windows import crop, pad, pad_adjoint
from convspec.spec.numerics.precision import Array


def add_bias(y: Array, bias: Array | None) -> Array:
    if bias is not None:
        y += bias.reshape((-1,) + (1,) * (y.ndim - 2))
    return y


def bias_gradient(grad: Array) -> Array:
    return np.asarray(grad.sum(axis=(0, *range(2, grad.ndim))))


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
    counts = window_counts(x.shape[2:], weight.shape[2:], stride, padding, padding_end, dilation)
    return add_bias(correlation(weight, stride, dilation, groups).apply(padded, counts), bias)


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
    plan, padded = (
        correlation(weight, stride, dilation, groups),
        pad(x, padding, padding_end, padding_mode),
    )
    return {
        "x": pad_adjoint(plan.adjoint(grad, padded.shape[2:]), padding, padding_end, padding_mode),
        "weight": plan.weight_gradient(padded, grad),
        "bias": bias_gradient(grad),
    }


def _with_past(x: Array, weight: Array, state: Array | None, dilation: Sizes) -> Array:
    if state is None:
        return pad(x, ((weight.shape[2] - 1) * dilation[0],), (0,))
    return np.concatenate([state, x], axis=2)


def causal(
    x: Array, weight: Array, bias: Array | None, state: Array | None, dilation: Sizes, groups: int
) -> Array:
    signal = _with_past(x, weight, state, dilation)
    return add_bias(correlation(weight, (1,), dilation, groups).apply(signal, x.shape[2:]), bias)


def causal_backward(
    grad: Array,
    x: Array,
    weight: Array,
    bias: Array | None,
    state: Array | None,
    dilation: Sizes,
    groups: int,
) -> dict[str, Array]:
    plan, signal = (
        correlation(weight, (1,), dilation, groups),
        _with_past(x, weight, state, dilation),
    )
    past, present = np.split(plan.adjoint(grad, signal.shape[2:]), [-x.shape[2]], axis=2)
    weight_gradient = plan.weight_gradient(signal, grad)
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
    return add_bias(
        crop(correlation(weight, stride, dilation, groups).adjoint(x, size), padding, padding_end),
        bias,
    )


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
    plan, padded = correlation(weight, stride, dilation, groups), pad(grad, padding, padding_end)
    return {
        "x": plan.apply(padded, x.shape[2:]),
        "weight": plan.weight_gradient(padded, x),
        "bias": bias_gradient(grad),
    }
