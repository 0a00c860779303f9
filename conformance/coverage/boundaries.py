"""Notes which boundaries and ties the data of a run has touched, by watching the formulas as they are evaluated."""

from collections.abc import Sequence
from functools import partial
from typing import Any

import numpy as np

from convspec.conformance.cases.case import Case
from convspec.spec.language.functions import ROUNDING_FUNCTIONS, components
from convspec.spec.numerics.real import Value, nominal

_PATIENCE = 60
"""Cases without anything new, after which watching stops unless something is still missing."""


def _marks(u: Any, length: int) -> dict[str, Any]:
    inside, edges = (u > 0) & (u < length - 1), (-1, 0, length - 1, length)
    marks = {f"at {name}": u == edge for name, edge in zip(("-1", "0", "L - 1", "L"), edges)}
    for name, edge in zip(("-1", "0", "L - 1", "L"), edges):
        marks[f"just below {name}"], marks[f"just above {name}"] = (
            (edge - 0.3 < u) & (u < edge),
            (edge < u) & (u < edge + 0.3),
        )
    return marks | {
        "on an inner pixel": inside & (u == np.rint(u)),
        "halfway between pixels": inside & (u - np.floor(u) == 0.5),
        "far below": u < -100 - length,
        "far above": u > 100 + 2 * length,
    }


MARKS = tuple(_marks(np.zeros(0), 1))


class Landmarks:
    """Those that one backend's judged cases have touched."""

    def __init__(self) -> None:
        self.reached: set[str] = set()
        self._axes = self._cases_since_news = 0

    def missed(self) -> list[str]:
        return [
            text for axis in range(self._axes) for mark in MARKS if (text := _position(axis, mark)) not in self.reached
        ]

    @property
    def wants_watching(self) -> bool:
        return self._cases_since_news < _PATIENCE or (bool(self.missed()) and self._cases_since_news % 2 == 0)

    def add(self, sighting: "Sighting") -> None:
        found = sighting.found()
        self._cases_since_news = self._cases_since_news + 1 if found <= self.reached else 0
        self.reached |= found
        self._axes = max(self._axes, sighting.axes)


class Sighting:
    """The landmarks in one case. It must be made before the case is evaluated."""

    def __init__(self, case: Case, seekers: Sequence[Landmarks]) -> None:
        self._case, self._found, self.axes = case, set[str](), 0
        self._known = set.intersection(*(seeker.reached for seeker in seekers))
        if any(seeker.wants_watching for seeker in seekers):
            watchers = {name: partial(self._rounding, name) for name in ROUNDING_FUNCTIONS}
            case.evaluation.watch(watchers | {"coordinate": self._coordinate})

    def found(self) -> set[str]:
        has_ties = any(expected.choices for expected in self._case.outputs.values())
        return self._found | ({"equal values that share one result"} if has_ties else set())

    def _coordinate(self, position: Value, length: Value) -> None:
        positions = components(position)
        self.axes = max(self.axes, len(positions))
        for axis, (u, size) in enumerate(zip(positions, components(length) * len(positions))):
            if (
                np.ndim(size := nominal(size)) == 0
                and size > 1
                and any(_position(axis, m) not in self._known for m in MARKS)
            ):
                for mark, found in _marks(np.ravel(nominal(u))[:4096], size).items():
                    if found.any():
                        self._found.add(_position(axis, mark))

    def _rounding(self, name: str, value: Value) -> None:
        jump = 0.5 if name.startswith("round") else 0
        for axis, part in enumerate(components(value)):
            if (np.ravel(nominal(part))[:4096] % 1 == jump).any():
                self._found.add(f"{name}() exactly on a jump" + f" on axis {axis}" * (type(value) is tuple))


def _position(axis: int, mark: str) -> str:
    return f"a position {mark} on axis {axis}"
