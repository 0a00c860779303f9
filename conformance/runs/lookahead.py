"""Plans cases, and works out their expected values, on an idle core while the backend works.

A forked process goes through the same plan as the checker would, and sends each recipe. When it is
well ahead it sends the expected values too. Otherwise it leaves them to the checker, so the two
share the work whatever the backend's speed. Both compute the same, so no result depends on which.
"""

import multiprocessing
import os
import pickle
import signal
import sys
import threading
from collections.abc import Callable, Generator, Iterator, Sequence
from contextlib import suppress
from dataclasses import replace
from itertools import islice
from multiprocessing.connection import Connection
from queue import Queue
from typing import NamedTuple, cast

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.forking import beside_threads
from convspec.conformance.worker.worker import core_count
from convspec.spec.errors import ConvspecError
from convspec.spec.evaluation.expected import Expected, Forward
from convspec.spec.language.values import Value
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import Array, Precision

# In cases. With less of a lead, the checker would wait while a large one is evaluated.
_LEAD = 10
# What may wait for the checker. A large case's values take tens of megabytes.
_MOST_WAITING = 24
# A shorter run is over before a second process pays off.
_FEWEST_CASES = 100

Plan = Callable[[], Iterator[Recipe | None]]


class Foreseen(NamedTuple):
    """The expected values of a recipe's case."""

    precision: Precision
    outputs: dict[str, Expected]
    gradients: dict[str, Expected] | None
    positions: Sequence[tuple[Value, Value]]
    rounded: Sequence[tuple[str, Value]]

    def give_to(self, case: Case) -> None:
        if case.precision != self.precision:
            return
        afresh = case.without_results()

        def gradients(grad: Array) -> dict[str, Expected]:
            return afresh.forward.gradients(grad)

        case.adopt(Forward(self.outputs, gradients, self.positions, self.rounded), self.gradients)


PlannedCase = tuple[Recipe | None, Foreseen | None]


def is_worth_looking_ahead(cases: int, jobs: int) -> bool:
    # Elsewhere, it is not safe to fork.
    return sys.platform == "linux" and cases >= _FEWEST_CASES and core_count() > jobs


def looking_ahead(
    plan: Plan, operator: Operator, precision: Precision, with_gradients: bool, cases: int
) -> Generator[PlannedCase, None, None]:
    """The plan's recipes. Past the first `cases`, or if the process is lost, they are made here."""
    context = multiprocessing.get_context("fork")
    ours, theirs = context.Pipe(duplex=False)
    # How many the checker has taken. It is read without a lock, as a stale count does no harm.
    taken = context.RawValue("q", 0)
    with beside_threads():
        pid = os.fork()
    if not pid:
        try:
            ours.close()
            _serve(islice(plan(), cases), precision, with_gradients, theirs, lambda: taken.value)
        finally:
            os._exit(0)
    theirs.close()
    try:
        while message := _received(ours):
            taken.value += 1
            yield _with_operator(message[0], operator), message[1]
    finally:
        ours.close()
        with suppress(ProcessLookupError, ChildProcessError):
            os.kill(pid, signal.SIGKILL)
            os.waitpid(pid, 0)
    yield from ((recipe, None) for recipe in islice(plan(), taken.value, None))


def _received(channel: Connection) -> PlannedCase | None:
    try:
        return cast(PlannedCase, channel.recv())
    except (EOFError, OSError):
        return None


def _serve(
    recipes: Iterator[Recipe | None],
    precision: Precision,
    with_gradients: bool,
    channel: Connection,
    taken: Callable[[], int],
) -> None:
    # The checker decides when to stop, and its handlers would do its own tidying up here.
    signal.signal(signal.SIGINT, signal.SIG_IGN)
    signal.signal(signal.SIGHUP, signal.SIG_IGN)
    signal.signal(signal.SIGTERM, signal.SIG_DFL)
    waiting: Queue[bytes] = Queue(_MOST_WAITING)
    sender = threading.Thread(target=_send, args=(waiting, channel), daemon=True)
    sender.start()
    for number, recipe in enumerate(recipes):
        foreseen = None
        # A mistake in the spec is left for the checker to meet, and to report.
        with suppress(ConvspecError):
            if recipe and number - taken() >= _LEAD:
                foreseen = _foreseen(recipe.build(precision), with_gradients)
        waiting.put(pickle.dumps((_with_operator(recipe, None), foreseen), pickle.HIGHEST_PROTOCOL))
    waiting.put(b"")
    sender.join()


def _foreseen(case: Case, with_gradients: bool) -> Foreseen:
    gradients = case.gradients if with_gradients and case.differentiable else None
    forward = case.forward
    return Foreseen(case.precision, forward.outputs, gradients, forward.positions, forward.rounded)


def _send(waiting: Queue[bytes], channel: Connection) -> None:
    try:
        for message in iter(waiting.get, b""):
            channel.send_bytes(message)
    finally:
        # All has been sent, or the checker is gone.
        os._exit(0)


def _with_operator(recipe: Recipe | None, operator: Operator | None) -> Recipe | None:
    """The operator is not sent, as both processes have it."""
    return recipe and replace(recipe, call=replace(recipe.call, operator=cast(Operator, operator)))
