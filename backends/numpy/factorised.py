"""Transposed convolutions in two steps."""

from typing import Any

from convspec.backends.geometry import Sizes, geometry_along
from convspec.backends.numpy.convolution import (
    add_bias,
    bias_gradient,
    transposed,
    transposed_backward,
)
from convspec.backends.numpy.sampling import from_rows, to_rows
from convspec.spec.numerics.precision import Array


def decomposed(
    x: Array, weight_h: Array, weight_w: Array, bias: Array | None, **geometry: Sizes
) -> Array:
    between = transposed(x, weight_h[..., None], None, groups=1, **geometry_along(0, geometry))
    return transposed(between, weight_w[:, :, None], bias, groups=1, **geometry_along(1, geometry))


def decomposed_backward(
    grad: Array, x: Array, weight_h: Array, weight_w: Array, bias: Array | None, **geometry: Sizes
) -> dict[str, Array]:
    between = transposed(x, weight_h[..., None], None, groups=1, **geometry_along(0, geometry))
    second = transposed_backward(
        grad, between, weight_w[:, :, None], bias, groups=1, **geometry_along(1, geometry)
    )
    first = transposed_backward(
        second["x"], x, weight_h[..., None], None, groups=1, **geometry_along(0, geometry)
    )
    weights = {"weight_h": first["weight"][..., 0], "weight_w": second["weight"][:, :, 0]}
    return {"x": first["x"], "bias": second["bias"], **weights}


def _mix(matrix: Array, x: Array) -> Array:
    return from_rows(to_rows(x) @ matrix.T, x.shape[2:])


def separable(
    x: Array, depthwise: Array, pointwise: Array, bias: Array | None, **geometry: Any
) -> Array:
    return add_bias(
        _mix(pointwise.T, transposed(x, depthwise, None, groups=len(depthwise), **geometry)), bias
    )


def separable_backward(
    grad: Array, x: Array, depthwise: Array, pointwise: Array, bias: Array | None, **geometry: Any
) -> dict[str, Array]:
    between = transposed(x, depthwise, None, groups=len(depthwise), **geometry)
    first = transposed_backward(
        _mix(pointwise, grad), x, depthwise, None, groups=len(depthwise), **geometry
    )
    by_mix = to_rows(between).T @ to_rows(grad)
    return {
        "x": first["x"],
        "depthwise": first["weight"],
        "pointwise": by_mix,
        "bias": bias_gradient(grad),
    }
