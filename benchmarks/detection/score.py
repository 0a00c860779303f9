"""Scores the checker, and OpInfo's and ONNX's cases, on faulty and on correct kernels.

python benchmarks/detection/score.py [--seeds 5] [--op NAME] [--peers] [--set NAME] [--count]
"""

import argparse
import tempfile
from collections import defaultdict
from collections.abc import Iterable, Iterator, Sequence
from contextlib import closing, contextmanager, suppress
from dataclasses import dataclass, field
from functools import lru_cache, partial
from itertools import islice
from pathlib import Path
from random import Random

import numpy as np
from kernels import Kernel, listed
from mutants import mutants_of
from peer_cases import PeerCase
from threadpoolctl import threadpool_limits

from convspec.conformance import defaults
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.generation.plan import planned
from convspec.conformance.generation.random_cases import small_recipe
from convspec.conformance.judging.runner import Runner
from convspec.conformance.worker.worker import Worker
from convspec.spec.errors import ArgumentError
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

_TIMEOUT = 30
_MUTANTS_PER_OPERATOR = 2
_MUTANTS_TRIED = 12


@dataclass
class Score:
    kernel: Kernel
    failures: list[int] = field(default_factory=list)
    """For each seed, the cases that failed. Without --count the first is enough."""
    kinds: set[str] = field(default_factory=set)
    peers: dict[str, bool] = field(default_factory=dict)
    """Whether each peer that has the operator rejected it."""
    changes_a_result: bool = True


@contextmanager
def loaded(kernel: Kernel) -> Iterator[Runner]:
    with tempfile.TemporaryDirectory() as folder:
        worker = Worker(kernel.write(Path(folder) / "kernel.py"), built_in(), _TIMEOUT)
        with closing(worker):
            yield Runner.started(worker, built_in())


@lru_cache(maxsize=5)
def default_plan(domain: Domain, dtype: str, seed: int) -> list[Recipe]:
    return list(islice(filter(None, planned(domain, seed, dtype)), defaults.CASES))


def default_cases(domain: Domain, dtype: str, seed: int) -> Iterator[Case]:
    """Those of a default `convspec check`, without the laws."""
    return (recipe.build(PRECISIONS[dtype]) for recipe in default_plan(domain, dtype, seed))


def subtle_mutants(op: str) -> Iterator[Kernel]:
    """Those that one small case does not expose.

    Most mutants fail on any input, which would flatter every suite.
    """
    operator = built_in()[op]
    recipe = small_recipe(Domain.whole(operator), Random(0))
    assert recipe
    for mutant in mutants_of(operator)[:_MUTANTS_TRIED]:
        with loaded(mutant) as runner:
            if not runner.run(recipe.build(PRECISIONS["float32"])).failures:
                yield mutant


def differs_from_the_original(runner: Runner, kernel: Kernel, cases: Iterable[Case]) -> bool:
    """By a plain comparison that knows nothing of the spec's bounds."""
    with loaded(Kernel("", kernel.op, "")) as original:
        for case in cases:
            ours, theirs = (each.run(case).compared for each in (runner, original))
            for name, (_, values) in theirs.items():
                atol = 1e-4 * np.abs(values).max(initial=0)
                if name not in ours or not np.allclose(ours[name][1], values, 1e-4, atol):
                    return True
    return False


def score(
    kernel: Kernel, seeds: range, peers: dict[str, list[PeerCase]], counts_all: bool = False
) -> Score:
    result = Score(kernel)
    with loaded(kernel) as runner:
        cases_of = partial(default_cases, runner.backend.domains[kernel.op], kernel.dtype)
        for cases in map(cases_of, seeds):
            failing = list(
                islice(
                    filter(None, (runner.run(case).failures for case in cases)),
                    20 if counts_all else 1,
                )
            )
            result.failures.append(len(failing))
            result.kinds |= {failure.kind for failures in failing for failure in failures}
            runner.worker.stop()
        if kernel.mutation and not any(result.failures):
            result.changes_a_result = differs_from_the_original(runner, kernel, cases_of(seeds[0]))
        for peer, peer_cases in peers.items():
            if peer_cases and kernel.dtype == "float32":
                result.peers[peer] = not all(case.passes(runner) for case in peer_cases)
                runner.worker.stop()
    return result


def peer_suites() -> dict[str, dict[str, list[PeerCase]]]:
    """By operator and peer: the cases that the spec can express and the unchanged NumPy backend
    passes."""
    from peer_onnx import onnx_cases
    from peer_opinfo import opinfo_cases

    suites: dict[str, dict[str, list[PeerCase]]] = defaultdict(lambda: defaultdict(list))
    with closing(Worker("numpy", built_in(), _TIMEOUT)) as worker:
        right = Runner.started(worker, built_in())
        for peer, source in (("OpInfo", opinfo_cases), ("ONNX", onnx_cases)):
            cases, kept = list(source()), 0
            for case in cases:
                with suppress(ArgumentError):
                    if case.tensors and case.passes(right):
                        suites[case.op][peer].append(case)
                        kept += 1
            print(f"{peer}: {kept} of {len(cases)} cases apply")
    return suites


def summarise(name: str, scores: Sequence[Score], verb: str) -> None:
    counted = [score for score in scores if score.changes_a_result]
    runs = [bool(count) for score in counted for count in score.failures]
    if not runs:
        return
    print(f"{name}: {len(counted)} kernels ({len(scores) - len(counted)} more change no result)")
    print(f"  convspec {verb} {sum(runs)} of {len(runs)} runs ({np.mean(runs):.1%})")
    for peer in sorted({peer for score in counted for peer in score.peers}):
        shared = [score for score in counted if peer in score.peers]
        ours = np.mean([bool(count) for score in shared for count in score.failures])
        theirs = sum(score.peers[peer] for score in shared)
        print(
            f"  {peer} {verb} {theirs} of the {len(shared)} on its operators (convspec: {ours:.1%})"
        )


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seeds", type=int, default=5)
    parser.add_argument("--op", action="append")
    parser.add_argument(
        "--set", action="append", help="faults, mutants, correct, fresh, or another YAML file here"
    )
    parser.add_argument("--peers", action="store_true", help="needs torch, expecttest and onnx")
    parser.add_argument(
        "--count", action="store_true", help="count failing cases, up to 20, to show thin margins"
    )
    options = parser.parse_args()
    suites, scores = peer_suites() if options.peers else {}, defaultdict(list)
    for op in options.op or built_in():
        for name in options.set or ("faults", "mutants", "correct", "fresh"):
            kernels = (
                islice(subtle_mutants(op), _MUTANTS_PER_OPERATOR)
                if name == "mutants"
                else listed(name)
            )
            for kernel in (kernel for kernel in kernels if kernel.op == op):
                result = score(
                    kernel, range(1, options.seeds + 1), suites.get(op, {}), options.count
                )
                scores[name].append(result)
                print(
                    name,
                    result.failures if result.changes_a_result else "no change",
                    *result.kinds,
                    *(peer for peer, rejects in result.peers.items() if rejects),
                    "|",
                    kernel,
                    flush=True,
                )
    for name, results in scores.items():
        summarise(name, results, "rejected" if name == "correct" else "caught")


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
