"""Finds the earlier calls that a failure depends on."""

from collections.abc import Callable, Sequence

from convspec.conformance.triage.budget import MayGoOn
from convspec.conformance.worker.protocol import Request

# Most such failures need only the last few calls, so ever longer tails are tried.
_TAIL_GROWTH = 4


def shortest_history(
    history: Sequence[Request],
    fails_after: Callable[[Sequence[Request]], object],
    may_go_on: MayGoOn,
) -> list[Request]:
    """A short part of the history after which the failure returns. It is empty if none is found."""
    length = 1
    while not fails_after(history[-length:]):
        if length >= len(history) or not may_go_on():
            return []
        length *= _TAIL_GROWTH
    # Delta debugging: leave out ever smaller pieces, for as long as the failure stays.
    calls = list(history[-length:])
    piece = len(calls) // 2
    while piece:
        start = 0
        while start < len(calls) and may_go_on():
            rest = calls[:start] + calls[start + piece :]
            if rest and fails_after(rest):
                calls = rest
            else:
                start += piece
        piece //= 2
    return calls
