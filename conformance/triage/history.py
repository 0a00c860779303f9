"""Finds the earlier calls that a failure depends on."""

from collections.abc import Callable, Sequence

from convspec.conformance.worker.protocol import Request


def shortest_history(
    history: Sequence[Request], fails_after: Callable[[Sequence[Request]], bool], may_go_on: Callable[[], bool]
) -> list[Request] | None:
    """A short part of the history after which the failure returns in a fresh process, or None if none does."""
    length = 1
    while not fails_after(history[-length:]):
        if length >= len(history) or not may_go_on():
            return None
        length *= 4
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
