"""Guesses why a result is wrong, and keeps the guesses that further calls bear out."""

from collections.abc import Iterator, Sequence
from dataclasses import replace
from math import isfinite, isnan
from operator import attrgetter

from convspec.conformance.cases.case import Case
from convspec.conformance.diagnosis.conventions import Sample, matching_convention
from convspec.conformance.judging.failure import Failure
from convspec.conformance.triage.faults import Fault, Occurrence
from convspec.conformance.triage.reruns import Rerunner

# In steps of the budget.
_STEPS = 300
# A guess is tried on so many failing cases, from all over the range of those that are cheap.
_SAMPLES = 8
_LARGEST_SAMPLE = 30_000
# The commonest styles have a third of all cases, so a few could share one by chance.
_FEWEST_WITH_ONE_STYLE = 4
_VALUE_WORDS = {
    "negative": "all-negative data",
    "positive": "all-positive data",
    "tiny": "very small values",
    "huge": "very large values",
    "sparse": "sparse data",
    "integers": "small whole numbers, which tie",
    "infinite": "infinities",
}
_POSITION_WORDS = {
    "lattice": "positions exactly on whole, half and quarter pixels",
    "edges": "positions on or just beside an edge",
    "far": "far-away positions",
}


def tested_explanations(fault: Fault, rerunner: Rerunner) -> list[str]:
    may_go_on = rerunner.budget.part(_STEPS)
    own = [each for each in fault.members if each.failure.signature == fault.failure.signature]
    by_size = sorted(own, key=attrgetter("size"))
    cheap = [each for each in by_size if each.size <= _LARGEST_SAMPLE] or by_size[:1]
    samples = cheap[:: -(-len(cheap) // _SAMPLES)]
    guesses = (
        _memory(fault, rerunner),
        _data(own, samples, rerunner),
        _convention(samples, rerunner),
    )
    return [text for texts in guesses if may_go_on() for text in texts]


def _memory(fault: Fault, rerunner: Rerunner) -> Iterator[str]:
    """The memory around the inputs, and fresh memory, hold NaN or infinity."""
    element = fault.failure.element
    if element is None or isfinite(element.observed):
        return

    def is_finite(case: Case) -> bool:
        again = rerunner.same_failure(fault.members[0], case)
        return again is None or again.element is None or isfinite(again.element.observed)

    for name in fault.case.tensors:
        if is_finite(replace(fault.case, zero_margins=frozenset([name]))):
            yield f"it reads outside {name}: the result depends on the memory beside its elements"
            return
    # A library may keep scratch memory from call to call, with the poison in it.
    rerunner.runner.worker.stop()
    if isnan(element.observed) and is_finite(replace(fault.case, has_zeroed_heap=True)):
        yield (
            "fresh memory is filled with NaN, so this element may never have been written, or "
            "cleared before a sum"
        )


def _data(
    failures: Sequence[Occurrence], samples: Sequence[Occurrence], rerunner: Rerunner
) -> Iterator[str]:
    """A style of data that every failing case has, and without which they pass."""
    if len(failures) < _FEWEST_WITH_ONE_STYLE:
        return
    recipes = [each.recipe for each in failures]

    def pass_with(**changes: object) -> bool:
        precision = samples[0].case.precision
        cases = (replace(each.recipe, **changes).build(precision) for each in samples)  # type: ignore[arg-type]
        results = [rerunner.result_for(samples[0], case) for case in cases]
        return True in results and not any(isinstance(each, Failure) for each in results)

    values, *others = {recipe.values for recipe in recipes}
    if not others and values in _VALUE_WORDS and pass_with(values="dense"):
        yield f"every failing case has {_VALUE_WORDS[values]}, and passes without"
    if not samples[0].case.operator.family.draws:
        return
    positions, *other_positions = {recipe.positions for recipe in recipes}
    if not other_positions and positions in _POSITION_WORDS and pass_with(positions="inside"):
        yield f"every failing case has {_POSITION_WORDS[positions]}, and passes without"
    if all(recipe.is_crowded for recipe in recipes) and pass_with(is_crowded=False):
        yield "every failing case has many equal indices, as at a hub, and passes without"


def _convention(samples: Sequence[Occurrence], rerunner: Rerunner) -> Iterator[str]:
    failure = samples[0].failure
    if failure.kind != "value" or failure.tensor is None:
        return
    results = []
    for each in samples:
        outcome, _ = rerunner.run(each.case, with_gradients=bool(failure.wanted))
        if failure.tensor in outcome.compared:
            results.append(Sample(each.case, outcome.compared[failure.tensor].observed))
    if words := matching_convention(failure.tensor, results):
        yield f"{failure.tensor} matches what the spec gives {words}"
