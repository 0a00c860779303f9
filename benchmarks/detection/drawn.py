"""Scores the checker on faults whose conditions and effects a program draws.

python benchmarks/detection/drawn.py [--op NAME] [--seed 1] [--faults 10] [--dtype float32]
                                     [--jobs 1] [--verbose] [--diagnose]
"""

import argparse
import tempfile
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ProcessPoolExecutor
from contextlib import closing, contextmanager
from dataclasses import dataclass
from functools import lru_cache
from itertools import chain
from pathlib import Path
from random import Random
from typing import Literal

from agreement import Agreement, compare
from clauses import as_text
from default_run import DefaultRun
from drawn_fault import DrawnFault, draw_fault
from layers import Layer
from threadpoolctl import threadpool_limits

import convspec
from convspec.conformance import defaults
from convspec.conformance.judging.runner import Runner
from convspec.conformance.worker.worker import Worker
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

Verdict = Literal["caught", "condition never met", "effect not seen"]

# Faults come operator by operator, so the latest plan is the one to keep.
_default_run = lru_cache(maxsize=1)(DefaultRun)


@dataclass(frozen=True)
class Trial:
    op: str
    number: int
    seed: int
    """Of the draw, and of the check."""
    dtype: str

    def draw(self) -> tuple[DrawnFault, Layer]:
        """The same, however many other faults and operators are asked for."""
        return draw_fault(self.op, self.dtype, Random(f"{self.op} {self.number} {self.seed}"))


@dataclass(frozen=True)
class Diagnosis:
    fault: DrawnFault
    findings: int
    printed: str | None
    agreement: Agreement | None
    """None if the fault was not caught."""


@contextmanager
def backend_file(fault: DrawnFault) -> Iterator[str]:
    with tempfile.TemporaryDirectory() as folder:
        yield fault.write(Path(folder) / "kernel.py")


def detect(trial: Trial) -> tuple[DrawnFault, Verdict]:
    """Only the cases that meet the condition can fail, so only they are built and run."""
    fault, _ = trial.draw()
    run = _default_run(trial.op, trial.seed, trial.dtype)
    if not run.meets(fault.condition):
        return fault, "condition never met"
    with backend_file(fault) as path, closing(Worker(path, built_in(), defaults.TIMEOUT)) as worker:
        runner = Runner.started(worker, built_in())
        for recipe in run.meeting(fault.condition):
            if runner.run(recipe.build(PRECISIONS[trial.dtype])).failures:
                return fault, "caught"
    return fault, "effect not seen"


def diagnose(trial: Trial) -> Diagnosis:
    fault, source = trial.draw()
    with backend_file(fault) as path:
        report = convspec.check(path, seed=trial.seed)
    conditions = [finding.when for result in report.results for finding in result.findings]
    if not conditions:
        return Diagnosis(fault, 0, None, None)
    printed = _any_of(conditions)
    agreement = compare(as_text(fault.condition), printed, source, trial.dtype)
    return Diagnosis(fault, len(conditions), printed, agreement)


def _any_of(conditions: list[str | None]) -> str | None:
    """A finding with no condition is about every call, and so then is the whole."""
    if None in conditions:
        return None
    if len(conditions) == 1:
        return conditions[0]
    return " or ".join(f"({condition})" for condition in dict.fromkeys(conditions))


def print_detection(results: Iterable[tuple[DrawnFault, Verdict]], is_verbose: bool) -> None:
    by_clauses: dict[int, list[Verdict]] = {}
    for fault, verdict in results:
        by_clauses.setdefault(len(fault.condition), []).append(verdict)
        if is_verbose or verdict != "caught":
            print(verdict, "|", fault, flush=True)
    for count, verdicts in sorted(by_clauses.items()):
        print(f"{count} clauses: caught {_share(verdicts.count('caught'), len(verdicts))}")
    totals = Counter(chain.from_iterable(by_clauses.values()))
    print(f"caught {_share(totals['caught'], totals.total())}")
    print(f"  condition never met: {totals['condition never met']}")
    print(f"  effect not seen: {totals['effect not seen']}")


def print_diagnoses(diagnoses: Iterable[Diagnosis], is_verbose: bool) -> None:
    drawn = caught = agreeing = split = 0
    for diagnosis in diagnoses:
        fault, agreement = diagnosis.fault, diagnosis.agreement
        drawn += 1
        print(fault if is_verbose else fault.op)
        print("  true:   ", as_text(fault.condition))
        if agreement is None:
            print("  not caught", flush=True)
            continue
        caught += 1
        agreeing += agreement.agrees
        split += diagnosis.findings > 1
        print("  printed:", diagnosis.printed or "no condition")
        print(
            f"  {'agrees' if agreement.agrees else 'differs'}: right on {agreement.inside:.1%}",
            f"of the calls inside and {agreement.outside:.1%} of those outside;",
            f"findings: {diagnosis.findings}",
            flush=True,
        )
    print(f"caught {_share(caught, drawn)}")
    print(f"  the diagnosis agrees: {_share(agreeing, caught)}")
    print(f"  more than one finding: {_share(split, caught)}")


def _share(part: int, whole: int) -> str:
    return f"{part} of {whole} ({part / max(whole, 1):.1%})"


def _results[Result](
    function: Callable[[Trial], Result], trials: list[Trial], jobs: int
) -> Iterator[Result]:
    if jobs == 1:
        yield from map(function, trials)
    else:
        with ProcessPoolExecutor(jobs) as pool:
            yield from pool.map(function, trials)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--op", action="append", choices=list(built_in()), metavar="NAME")
    parser.add_argument("--seed", type=int, default=defaults.SEED, help="of the faults and checks")
    parser.add_argument("--faults", type=int, default=10, help="for each operator")
    parser.add_argument("--dtype", default="float32", choices=list(PRECISIONS))
    parser.add_argument("--jobs", type=int, default=1)
    parser.add_argument("--verbose", action="store_true", help="print every fault in full")
    parser.add_argument(
        "--diagnose", action="store_true", help="run whole checks, and score their conditions"
    )
    options = parser.parse_args()
    trials = [
        Trial(op, number, options.seed, options.dtype)
        for op in options.op or built_in()
        for number in range(options.faults)
    ]
    if options.diagnose:
        print_diagnoses(_results(diagnose, trials, options.jobs), options.verbose)
    else:
        print_detection(_results(detect, trials, options.jobs), options.verbose)


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
