"""Keeps a slow backend within its budget, and tells a slow call from one that hangs.

Both go by a ladder: smaller versions of a case, timed from the smallest up. Time that grows smoothly says how long the
case itself would take. A hang is a cliff: a call that takes far longer than the rungs below it predict.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from math import log
from statistics import median
from typing import NamedTuple

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import Wish, is_extent, slots, solve, wish_for, wishes_for
from convspec.conformance.judging.outcome import OUT_OF_MEMORY, TOO_SLOW, Trial
from convspec.spec.model.operator import Call

Probe = Callable[[Call, float], Trial]
"""Makes a smaller call with a timeout."""

# In units of `cost`. A large case always gets a ladder, in case it takes quadratic memory.
_LARGE = 30_000
# Until a call has been timed, so does any that is larger than an ordinary one.
_ORDINARY = 6_000
# A kernel may loop over one axis only, so a case can take this many times what its size predicts.
_SURPRISE = 15
# The scheduler adds this much to any call.
_JITTER_SECONDS = 0.005
# Each rung is this many times the one below, so that a whole ladder costs a third of its case.
_STEP = 4
# Time may grow with the square of the size. Anything steeper is a cliff.
_STEEPEST = 2
# A call that takes this many times what was predicted, and a second more, is over a cliff.
_CLIFF = 4
# Less growth than this says more about the allocator than about the kernel.
_TELLING_BYTES = 200_000_000
_REMEMBERED_CALLS = 200


class Timed(NamedTuple):
    cost: int
    seconds: float


def _halved(domain: Domain, call: Call) -> Call | None:
    """The nearest valid call in which the largest size that can be halved is."""
    operator, wishes = domain.operator, wishes_for(domain.operator, call.variables, call.given)
    sizes = {slot: wishes[slot[0]][slot[1]].at_least for slot in slots(operator) if is_extent(operator, slot[0])}
    largest_first = sorted((slot for slot in sizes if sizes[slot] > 1), key=sizes.__getitem__, reverse=True)
    # A rule may tie sizes together, so that they fall only together.
    groups = [[slot] for slot in largest_first] + [largest_first[:count] for count in range(2, len(largest_first) + 1)]
    for group in groups:
        halved = dict(wishes)
        for slot in group:
            wish_for(operator, halved, slot, Wish(sizes[slot] // 2))
        if (smaller := solve(domain, halved, attempts=2)) and cost(smaller) < cost(call):
            return smaller
    # An attribute that has a default, such as a padding, can make a case large too.
    bare = solve(
        domain,
        {name: wish for name, wish in wishes.items() if name not in operator.spec.attributes or (name, 0) in sizes},
    )
    return bare if bare and cost(bare) < cost(call) else None


def _smaller_calls(domain: Domain, call: Call, step: float) -> Iterator[Call]:
    """Ever smaller, each by about that factor."""
    last = call
    while smaller := _halved(domain, call):
        call = smaller
        # Halving a size does not quite halve the cost if the size is odd.
        if cost(call) * step * 0.75 <= cost(last):
            yield (last := call)


def _extrapolated(rungs: Sequence[Timed], size: int, overhead: float) -> float:
    """The seconds at a size, if they go on growing as between the last two rungs, and at least in proportion."""
    last, power = max(rungs[-1].seconds - overhead, 0), 1.0
    if len(rungs) > 1 and (before := rungs[-2].seconds - overhead) > _JITTER_SECONDS and last > before:
        power = min(max(log(last / before) / log(rungs[-1].cost / rungs[-2].cost), 1), _STEEPEST)
    return overhead + last * float((size / rungs[-1].cost) ** power)


def is_cliff(domain: Domain, call: Call, waited: float, probe: Probe) -> bool:
    """Whether a call that did not return within `waited` seconds should have, going by smaller ones."""
    rungs: list[Timed] = []
    for smaller in [*_smaller_calls(domain, call, 2)][::-1]:
        predicted = _extrapolated(rungs, cost(smaller), 0) if rungs else 0
        patience = _CLIFF * predicted + 1 if rungs else waited / _CLIFF
        if _CLIFF * predicted >= waited:
            return False
        trial = probe(smaller, min(patience, waited))
        if any(failure.kind == "timeout" for failure in trial.failures):
            return True
        if trial.declined is None and trial.seconds:
            rungs.append(Timed(cost(smaller), trial.seconds))
    return not rungs or _CLIFF * _extrapolated(rungs, cost(call), 0) < waited


def _spare_memory() -> int:
    """Half of the machine's, so that the checker and the rest can go on."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class Pace:
    """How long one backend's calls take on one operator and dtype."""

    def __init__(self, domain: Domain, timeout: float) -> None:
        self._domain, self._timeout = domain, timeout
        self._finished: deque[Timed] = deque(maxlen=_REMEMBERED_CALLS)
        self.spent = self.slowest = 0.0

    def note(self, call: Call, trial: Trial) -> None:
        self.spent += trial.seconds
        if trial.seconds and trial.observed:
            self._finished.append(Timed(cost(call), trial.seconds))
            self.slowest = max(self.slowest, trial.seconds)

    @property
    def _overhead(self) -> float:
        """What a call takes whatever its size, as when each is compiled."""
        small = sorted(self._finished)[: len(self._finished) // 4 + 1]
        return 2 * median(timed.seconds for timed in small) + _JITTER_SECONDS if small else _JITTER_SECONDS

    def _typical(self, call: Call) -> float:
        """The seconds beyond the overhead, at the mean rate so far."""
        if self.slowest <= _JITTER_SECONDS:
            return 0
        overhead = self._overhead
        excess = sum(max(timed.seconds - overhead, 0) for timed in self._finished)
        return cost(call) * excess / sum(timed.cost for timed in self._finished)

    def is_safe(self, call: Call) -> bool:
        """Whether it is sure to return well within the timeout."""
        if cost(call) > (_LARGE if self._finished else _ORDINARY):
            return False
        return _SURPRISE * self._typical(call) <= self._timeout / 2

    def obstacle(self, call: Call, seconds: float, probe: Probe) -> str | None:
        """Why the call would not finish within that time, if earlier or smaller ones say so."""
        # The rate of small calls says little of a large one, which mostly runs far more efficiently.
        if cost(call) <= _LARGE and self._typical(call) > seconds:
            return TOO_SLOW
        if self.is_safe(call):
            return None
        ladder = []
        for smaller in _smaller_calls(self._domain, call, _STEP):
            ladder.append(smaller)
            if len(ladder) > 1 and self.is_safe(smaller) and self._typical(smaller) <= seconds / _STEP:
                break
        rungs, held, overhead = list[Timed](), 0, self._overhead
        for smaller in reversed(ladder):
            trial = probe(smaller, _CLIFF * seconds + 1)
            if trial.limit:
                return trial.limit
            if trial.failures:
                return None
            growth, held = (trial.resident_bytes - held) * bool(held), trial.resident_bytes
            if growth > _TELLING_BYTES and growth * (cost(call) / cost(smaller)) ** _STEEPEST > _spare_memory():
                return OUT_OF_MEMORY
            rungs += [Timed(cost(smaller), trial.seconds)] * (trial.declined is None)
            if rungs and _extrapolated(rungs, cost(call), overhead) - overhead > seconds:
                return TOO_SLOW
        return None
