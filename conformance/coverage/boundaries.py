"""Which edges, jumps and ties the data of a run has touched.

These depend on the tensors' contents, so they are no goals that the solver could aim at. They are
read from the positions that the forward formula worked out.
"""

from collections.abc import Iterator, Set
from functools import cache

import numpy as np

from convspec.spec.evaluation.expected import Forward
from convspec.spec.language.values import components, numbers_in
from convspec.spec.numerics.precision import Array
from convspec.spec.numerics.real import Number, nominal

# After this many cases with nothing new, looking stops, unless something is still missing.
_PATIENCE = 60
# A large case has little to show that its first elements do not.
_MOST_ELEMENTS = 4096
# In pixels: nearer to an edge than to the half-way point beside it, and beyond any padding.
_BESIDE = 0.3
_FAR = 100
_TIE = "equal values that share one result"


def _places(u: Array, length: int) -> dict[str, Array]:
    """For each telling place on an axis, the positions that are there."""
    edges = {"-1": -1, "0": 0, "L - 1": length - 1, "L": length}
    places = {f"at {name}": u == edge for name, edge in edges.items()}
    for name, edge in edges.items():
        places[f"just below {name}"] = (edge - _BESIDE < u) & (u < edge)
        places[f"just above {name}"] = (edge < u) & (u < edge + _BESIDE)
    inside = (u > 0) & (u < length - 1)
    return places | {
        "on an inner pixel": inside & (u == np.rint(u)),
        "halfway between pixels": inside & (u - np.floor(u) == 0.5),
        "far below": u < -_FAR - length,
        "far above": u > _FAR + 2 * length,
    }


@cache
def _names_on_axis(axis: int) -> dict[str, str]:
    return {place: f"a position {place} on axis {axis}" for place in _places(np.zeros(0), 1)}


def _first_elements(number: Number) -> Array:
    return np.ravel(nominal(number))[:_MOST_ELEMENTS]


def _positions_in(forward: Forward, known: Set[str]) -> Iterator[str]:
    for position, length in forward.positions:
        positions = numbers_in(position)
        lengths = numbers_in(length) * len(positions)
        for axis, (u, size) in enumerate(zip(positions, map(nominal, lengths))):
            names = _names_on_axis(axis)
            if np.ndim(size) == 0 and size > 1 and not known >= set(names.values()):
                places = _places(_first_elements(u), int(size))
                yield from (names[place] for place, is_there in places.items() if is_there.any())


def _jumps_in(forward: Forward) -> Iterator[str]:
    for function, value in forward.rounded:
        jump = 0.5 if function.startswith("round") else 0
        for axis, part in enumerate(numbers_in(value)):
            if (_first_elements(part) % 1 == jump).any():
                where = f" on axis {axis}" if type(value) is tuple else ""
                yield f"{function}() exactly on a jump{where}"


class BoundaryCoverage:
    def __init__(self) -> None:
        self.reached: set[str] = set()
        self._axes = 0
        self._cases_since_news = 0

    def missed(self) -> list[str]:
        names = (name for axis in range(self._axes) for name in _names_on_axis(axis).values())
        return [name for name in names if name not in self.reached]

    def add(self, forward: Forward) -> None:
        found = {_TIE for expected in forward.outputs.values() if expected.choices}
        if self._is_worth_looking():
            found.update(_positions_in(forward, self.reached), _jumps_in(forward))
            ranks = (len(components(position)) for position, _ in forward.positions)
            self._axes = max(self._axes, max(ranks, default=0))
        self._cases_since_news = self._cases_since_news + 1 if found <= self.reached else 0
        self.reached |= found

    def _is_worth_looking(self) -> bool:
        return self._cases_since_news < _PATIENCE or bool(self.missed())
