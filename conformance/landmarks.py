"""Notes which boundaries and ties the data of a run has touched, by watching the formulas as they are evaluated."""

from functools import partial
from typing import Any

import numpy as np

from convspec.conformance.case import Case
from convspec.spec.functions import ROUNDING_FUNCTIONS, components
from convspec.spec.real import Value, nominal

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
    def __init__(self) -> None:
        self.reached: set[str] = set()
        self._axes = self._cases_since_news = 0

    def missed(self) -> list[str]:
        return [
            text for axis in range(self._axes) for mark in MARKS if (text := _position(axis, mark)) not in self.reached
        ]

    def watch(self, case: Case) -> None:
        """Must come before the case is evaluated."""
        self._cases_since_news += 1
        if self._cases_since_news < _PATIENCE or (self.missed() and self._cases_since_news % 2 == 0):
            watchers = {name: partial(self._rounding, name) for name in ROUNDING_FUNCTIONS}
            case.evaluation.watch(watchers | {"coordinate": self._coordinate})

    def note_ties(self, case: Case) -> None:
        if any(expected.choices for expected in case.outputs.values()):
            self._reach("equal values that share one result")

    def _reach(self, text: str) -> None:
        if text not in self.reached:
            self.reached.add(text)
            self._cases_since_news = 0

    def _coordinate(self, position: Value, length: Value) -> None:
        positions = components(position)
        self._axes = max(self._axes, len(positions))
        for axis, (u, size) in enumerate(zip(positions, components(length) * len(positions))):
            if (
                np.ndim(size := nominal(size)) == 0
                and size > 1
                and any(_position(axis, m) not in self.reached for m in MARKS)
            ):
                for mark, found in _marks(np.ravel(nominal(u))[:4096], size).items():
                    if found.any():
                        self._reach(_position(axis, mark))

    def _rounding(self, name: str, value: Value) -> None:
        jump = 0.5 if name.startswith("round") else 0
        for axis, part in enumerate(components(value)):
            if (np.ravel(nominal(part))[:4096] % 1 == jump).any():
                self._reach(f"{name}() exactly on a jump" + f" on axis {axis}" * (type(value) is tuple))


def _position(axis: int, mark: str) -> str:
    return f"a position {mark} on axis {axis}"
