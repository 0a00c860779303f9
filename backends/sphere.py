"""The grids of spherical convolution and real spherical harmonics, in any array library that has
NumPy's spelling."""

from collections.abc import Iterator
from math import pi, sqrt
from typing import Any

import numpy as np

from convspec.spec.numerics.precision import Array


def input_grid(samples: int) -> tuple[Array, Array]:
    """The directions, as (3, samples^2), and the Driscoll-Healy weight of each."""
    rows, odd = (np.arange(samples) + 0.5) * pi / samples, np.arange(1, samples, 2)
    weights = 2 * np.sin(rows) / samples**2 * (np.sin(rows[:, None] * odd) / odd).sum(axis=1)
    alpha = np.tile(np.arange(samples) * 2 * pi / samples, samples)
    return directions(np, rows.repeat(samples), alpha), weights.repeat(samples)


def directions(xp: Any, beta: Any, alpha: Any) -> Any:
    return xp.stack([xp.sin(beta) * xp.cos(alpha), xp.sin(beta) * xp.sin(alpha), xp.cos(beta)])


def rotations(bandwidth: int) -> Array:
    """The output grid's matrices, as (3, rotations, 3): component, rotation, and the component that
    it multiplies."""
    from scipy.spatial.transform import Rotation

    beta, alpha, gamma = np.indices((2 * bandwidth,) * 3).reshape(3, -1) * pi / bandwidth
    angles = np.stack([alpha, beta / 2 + pi / (4 * bandwidth), gamma], axis=1)
    return np.ascontiguousarray(Rotation.from_euler("ZYZ", angles).as_matrix().swapaxes(0, 1))


def harmonics(unit_vectors: Any, bandwidth: int) -> Iterator[Any]:
    """The bandwidth^2 harmonics, scaled so that summing Y(u) Y(v) over them gives the sum of
    (2l + 1) P_l(u . v)."""
    x, y, z = unit_vectors
    cosine, sine, diagonal = 1 + 0 * z, 0 * z, 1.0
    for order in range(bandwidth):
        if order:
            cosine, sine = cosine * x - sine * y, sine * x + cosine * y
            diagonal *= sqrt((2 * order + 1) / (2 * order) * (2 if order == 1 else 1))
        before, current = 0 * z, diagonal + 0 * z
        for degree in range(order, bandwidth):
            yield current * cosine
            if order:
                yield current * sine
            rise = sqrt((2 * degree + 1) * (2 * degree + 3) / ((degree + 1) ** 2 - order**2))
            fall = sqrt(abs((degree**2 - order**2) / (4 * degree**2 - 1)))
            before, current = current, rise * (z * current - fall * before)
