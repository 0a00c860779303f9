"""The rules that turn counts into a status. They are pure functions of the totals."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from math import ceil, sqrt

from convspec.conformance.judging.errors import MOST_UNJUDGED
from convspec.conformance.report.model import Status
from convspec.spec.text import percent

# A pass needs this share of the cases asked for or, when the budget ends the run, this many.
_LEAST_SHARE = 0.1
_FEWEST_WITHIN_BUDGET = 5


@dataclass(frozen=True)
class Totals:
    """Of one backend on one operator and dtype. `Counts` says what the cases are."""

    wanted: int
    judged: int
    returned: int
    telling: int
    declined: int = 0
    too_large: int = 0
    unjudged: Mapping[str, float] = field(default_factory=dict)
    has_new_failures: bool = False
    has_known_failures: bool = False
    has_low_precision: bool = False
    is_open_ended: bool = False
    """The clock ended the run, as in fuzzing, and not a number of cases."""
    ran_out_of_budget: bool = False

    @property
    def lost(self) -> int:
        """The cases that were judged without returning anything, as in a known crash."""
        return self.judged - self.returned


def status_of(totals: Totals) -> Status:
    if totals.has_new_failures:
        return "fail"
    if _too_few_cases(totals) or _too_much_unjudged(totals):
        return "unsupported"
    return "known" if totals.has_known_failures else "pass"


def why_no_verdict(totals: Totals) -> str | None:
    """A backend may decline an operator. Anything else that leaves one untested is a problem."""
    if status_of(totals) != "unsupported":
        return None
    if totals.is_open_ended and not totals.judged:
        return None  # It never had its turn, and the report says so.
    has_declined = totals.declined >= max(totals.lost, 1) and not totals.ran_out_of_budget
    return _too_much_unjudged(totals) or (None if has_declined else _too_few_cases(totals))


def _too_few_cases(totals: Totals) -> str | None:
    needed = max(totals.wanted * _LEAST_SHARE, 1)
    if totals.is_open_ended or totals.ran_out_of_budget or totals.too_large:
        # Time and memory excuse the cases that never ran, but not those declined or lost.
        tried = min(totals.judged + totals.declined, totals.wanted)
        fewest = 1 if totals.is_open_ended else min(_FEWEST_WITHIN_BUDGET, ceil(needed))
        needed = max(tried * _LEAST_SHARE, fewest)
    if totals.returned < needed:
        advice = "; raise --budget" if totals.ran_out_of_budget else ""
        return f"too few cases gave results ({totals.returned}){advice}"
    # A backend may decline all but the calls with nothing to compute, and those prove nothing.
    if not totals.telling and totals.declined + totals.lost > totals.returned:
        return "only cases with nothing to compute gave results"
    return None


def _too_much_unjudged(totals: Totals) -> str | None:
    # LOW_PRECISION leaves long axes unjudged by its nature, so it is enough that some cases tell.
    if totals.has_low_precision and totals.telling >= totals.returned * _LEAST_SHARE:
        return None
    # A mean of n shares strays by under 1 / sqrt(n), and a short run must not lose its verdict by
    # chance.
    margin = 1 / sqrt(max(totals.returned, 1))
    for name, share in totals.unjudged.items():
        if share > MOST_UNJUDGED + margin:
            return f"{percent(share)} of {name} is unjudged"
    return None
