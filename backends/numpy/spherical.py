"""Spherical convolution through spherical harmonics: analyse the signal once, then evaluate it at
rotated points."""

import numpy as np

from convspec.backends import sphere
from convspec.backends.numpy.convolution import add_bias, bias_gradient
from convspec.spec.numerics.precision import Array


def _transforms(x: Array, points: Array, bandwidth: int) -> tuple[Array, Array]:
    """Analysis as (pixels, harmonics), and evaluation as (harmonics and points, rotations)."""
    grid, areas = sphere.input_grid(x.shape[2])
    analysis = np.stack(list(sphere.harmonics(grid, bandwidth)), axis=1) * areas[:, None]
    rotated = sphere.rotations(bandwidth).astype(x.dtype) @ sphere.directions(np, *points.T)
    evaluation = np.stack(list(sphere.harmonics(np.ascontiguousarray(rotated.mT), bandwidth)))
    return analysis.astype(x.dtype), evaluation.reshape(-1, rotated.shape[1])


def _spectrum(x: Array, analysis: Array) -> Array:
    return np.asarray(x.reshape(*x.shape[:2], len(analysis)) @ analysis)


def conv(x: Array, points: Array, weight: Array, bias: Array | None, bandwidth: int) -> Array:
    analysis, evaluation = _transforms(x, points, bandwidth)
    filtered = np.einsum("nch,ocp->nohp", _spectrum(x, analysis), weight, optimize=True)
    y = filtered.reshape(-1, len(evaluation)) @ evaluation
    return add_bias(y.reshape(len(x), len(weight), *(2 * bandwidth,) * 3), bias)


def conv_backward(
    grad: Array, x: Array, points: Array, weight: Array, bias: Array | None, bandwidth: int
) -> dict[str, Array]:
    analysis, evaluation = _transforms(x, points, bandwidth)
    by_filtered = grad.reshape(-1, evaluation.shape[1]) @ evaluation.T
    by_filtered = by_filtered.reshape(*grad.shape[:2], bandwidth**2, len(points))
    return {
        "x": (np.einsum("nohp,ocp->nch", by_filtered, weight, optimize=True) @ analysis.T).reshape(
            x.shape
        ),
        "weight": np.einsum("nohp,nch->ocp", by_filtered, _spectrum(x, analysis), optimize=True),
        "bias": bias_gradient(grad),
    }
