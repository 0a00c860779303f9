"""Keeps a slow backend within its budget, and tells a slow call from one that hangs.

Both go by timing smaller versions of a case, from the smallest up. Time that grows smoothly says
how long the case itself would take. A hang is a cliff: a call that takes far longer than the
smaller versions predict.
"""

import os
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from math import log
from statistics import median
from typing import NamedTuple

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.sizing import ORDINARY_COST, cost
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Targets
from convspec.conformance.judging.outcome import OUT_OF_MEMORY, TOO_SLOW, Outcome
from convspec.spec.model.call import Call
from convspec.spec.model.variables import Component

Probe = Callable[[Call, float], Outcome]
"""Makes a smaller call with a timeout."""

# A case of more than this `cost` is always approached in steps, in case it takes quadratic memory.
_LARGE = ORDINARY_COST.ceiling
# A kernel may loop over one axis only, so a case can take this many times what its size predicts.
_SURPRISE = 15
# The scheduler adds this much to any call.
_JITTER_SECONDS = 0.005
# The smallest calls take up to this many times their median.
_OVERHEAD_SPREAD = 2
# Each version is this many times the one before, so that all of them cost a third of their case.
_STEP = 4
# A cliff is looked for in finer steps, as each prediction must be close.
_CLIFF_STEP = 2
# Halving a size does not quite halve the cost if the size is odd.
_STEP_TOLERANCE = 0.75
# A run has over a hundred large cases. Once this share of the time has gone into timing those that
# were too slow, the rest are put off by the mean rate alone.
_MOST_IN_VAIN = 0.1
# Time may grow with the square of the size. Anything steeper is a cliff.
_STEEPEST = 2
# A call that takes this many times what was predicted, and a second more, is over a cliff.
_CLIFF = 4
# Less growth than this says more about the allocator than about the kernel.
_TELLING_BYTES = 200_000_000
# Enough to average over, and few enough to follow a backend that speeds up as it warms up.
_REMEMBERED_CALLS = 200
# Once one hang has been confirmed, a call that takes this many times the slowest that returned is
# taken to hang too. Before any call has returned, that is a share of the timeout.
_HANG_FACTOR = 10
_HANG_SHARE_OF_TIMEOUT = 1 / 30
_QUICK_SECONDS = 0.25
CONFIRMING_PATIENCE = 4
"""A hang that will be reported is waited for this many times as long."""


class _Timed(NamedTuple):
    cost: int
    seconds: float


def _halved(domain: Domain, call: Call) -> Call | None:
    """The nearest valid call in which the largest size that can be halved is."""
    operator = domain.operator
    targets = Targets.of_call(call)
    sizes = [extent for extent in operator.extents if call.size(extent) > 1]
    sizes.sort(key=call.size, reverse=True)
    alone = [[size] for size in sizes]
    # A rule may tie sizes together, so that they fall only together.
    together = [sizes[:count] for count in range(2, len(sizes) + 1)]
    for group in alone + together:
        halves = {size: call.size(size) // 2 for size in group}
        smaller = solve(domain, targets.with_sizes(halves), attempts=2)
        if smaller and cost(smaller) < cost(call):
            return smaller
    # An attribute that has a default, such as a padding, can make a case large too.
    attributes = [key for key in operator.spec.attributes if not operator.variables[key].is_extent]
    bare = solve(domain, targets.without(attributes))
    return bare if bare and cost(bare) < cost(call) else None


def _smaller_calls(domain: Domain, call: Call, step: float) -> Iterator[Call]:
    """Ever smaller, each by about that factor."""
    last = call
    while smaller := _halved(domain, call):
        call = smaller
        if cost(call) * step * _STEP_TOLERANCE <= cost(last):
            last = call
            yield call


def _extrapolated(timed: Sequence[_Timed], size: int, overhead: float = 0) -> float:
    """The seconds at a size, if they grow as between the last two, and at least in proportion."""
    last = max(timed[-1].seconds - overhead, 0)
    before = timed[-2].seconds - overhead if len(timed) > 1 else 0
    power = 1.0
    if _JITTER_SECONDS < before < last:
        power = log(last / before) / log(timed[-1].cost / timed[-2].cost)
        power = min(max(power, 1), _STEEPEST)
    return overhead + last * float((size / timed[-1].cost) ** power)


def is_cliff(domain: Domain, call: Call, waited: float, probe: Probe) -> bool:
    """Whether a call that did not return within `waited` seconds should have, by smaller ones."""
    timed: list[_Timed] = []
    for smaller in reversed(list(_smaller_calls(domain, call, _CLIFF_STEP))):
        predicted = _extrapolated(timed, cost(smaller)) if timed else 0
        if _CLIFF * predicted >= waited:
            return False
        patience = _CLIFF * predicted + 1 if timed else waited / _CLIFF
        outcome = probe(smaller, min(patience, waited))
        if outcome.has_failure("timeout"):
            return True
        if outcome.declined is None and outcome.seconds:
            timed.append(_Timed(cost(smaller), outcome.seconds))
    return not timed or _CLIFF * _extrapolated(timed, cost(call)) < waited


def _spare_memory() -> int:
    """Half of the machine's, so that the checker and the rest can go on."""
    return os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") // 2


class CallTimes:
    """How long one backend's calls take on one operator and dtype."""

    def __init__(self, domain: Domain, timeout: float) -> None:
        self._domain = domain
        self._timeout = timeout
        self._finished: deque[_Timed] = deque(maxlen=_REMEMBERED_CALLS)
        self._slowest = 0.0
        self._costliest = 0
        self._longest: dict[Component, int] = {}
        """Both among the calls that have returned."""
        self.spent = 0.0
        self._spent_in_vain = 0.0
        """On smaller versions of cases that then proved too slow."""

    def note(self, call: Call, outcome: Outcome) -> None:
        self.spent += outcome.seconds
        if outcome.seconds and outcome.compared:
            self._costliest = max(self._costliest, cost(call))
            for each in call.operator.extents:
                self._longest[each] = max(self._longest.get(each, 1), call.size(each))
            self._finished.append(_Timed(cost(call), outcome.seconds))
            self._slowest = max(self._slowest, outcome.seconds)

    def hang_timeout(self, patience: float = CONFIRMING_PATIENCE) -> float:
        """For a call that is expected to hang. It is scaled from the calls that returned."""
        usual = self._timeout * _HANG_SHARE_OF_TIMEOUT
        if self._slowest:
            usual = max(_QUICK_SECONDS, _HANG_FACTOR * self._slowest)
        return min(self._timeout, patience * usual)

    def is_quick(self, call: Call) -> bool:
        return self._slowest < _QUICK_SECONDS or self._is_safe(call)

    def _overhead(self) -> float:
        """What a call takes whatever its size, as when each is compiled."""
        smallest_quarter = sorted(self._finished)[: len(self._finished) // 4 + 1]
        usual = median(timed.seconds for timed in smallest_quarter) if smallest_quarter else 0
        return _OVERHEAD_SPREAD * usual + _JITTER_SECONDS

    def _typical_seconds(self, call: Call) -> float:
        """Beyond the overhead, at the mean rate so far."""
        if self._slowest <= _JITTER_SECONDS:
            return 0
        overhead = self._overhead()
        excess = sum(max(timed.seconds - overhead, 0) for timed in self._finished)
        return cost(call) * excess / sum(timed.cost for timed in self._finished)

    def _is_safe(self, call: Call) -> bool:
        """Whether it is sure to return well within the timeout."""
        is_small = cost(call) <= (_LARGE if self._finished else ORDINARY_COST.budget)
        if not (is_small or self._is_near_a_finished_call(call)):
            return False
        return _SURPRISE * self._typical_seconds(call) <= self._timeout / 2

    def _is_near_a_finished_call(self, call: Call) -> bool:
        """Memory that grows with the square of a size cannot run away within one step."""
        is_near = all(call.size(each) <= _STEP * size for each, size in self._longest.items())
        return bool(self._longest) and is_near and cost(call) <= _STEP * self._costliest

    def obstacle(self, call: Call, seconds: float, probe: Probe) -> str | None:
        """Why the call would not finish within that time, if earlier or smaller ones say so."""
        # The rate of small calls says little of a large one, which mostly runs more efficiently.
        goes_by_rate = cost(call) <= _LARGE or self._spent_in_vain > _MOST_IN_VAIN * self.spent
        if goes_by_rate and self._typical_seconds(call) > seconds:
            return TOO_SLOW
        if self._is_safe(call):
            return None
        overhead = self._overhead()
        timed: list[_Timed] = []
        resident_bytes = 0
        for smaller in self._steps_up_to(call, seconds):
            outcome = probe(smaller, _CLIFF * seconds + 1)
            if outcome.limit or outcome.failures:
                return outcome.limit
            growth = outcome.resident_bytes - resident_bytes if resident_bytes else 0
            resident_bytes = outcome.resident_bytes
            worst_growth = growth * (cost(call) / cost(smaller)) ** _STEEPEST
            if growth > _TELLING_BYTES and worst_growth > _spare_memory():
                return OUT_OF_MEMORY
            if outcome.declined is None:
                timed.append(_Timed(cost(smaller), outcome.seconds))
            if timed and _extrapolated(timed, cost(call), overhead) - overhead > seconds:
                self._spent_in_vain += sum(each.seconds for each in timed)
                return TOO_SLOW
        return None

    def _steps_up_to(self, call: Call, seconds: float) -> list[Call]:
        """At least two smaller versions, starting from one that is safe and cheap."""
        steps = []
        for smaller in _smaller_calls(self._domain, call, _STEP):
            steps.append(smaller)
            is_cheap = self._typical_seconds(smaller) <= seconds / _STEP
            if len(steps) > 1 and is_cheap and self._is_safe(smaller):
                break
        return steps[::-1]
