"""Faults found per minute by the steered search of `fuzz`, and by random choice in the same space.

python benchmarks/detection/fuzzing.py [--seconds 2] [--seed 1] [--set NAME]

Neither gets any planned case. Each runs until a kernel's first failure, or until its time is up.
"""

import argparse
from collections.abc import Callable
from random import Random
from time import monotonic
from typing import NamedTuple

from kernels import Kernel, listed
from score import loaded
from threadpoolctl import threadpool_limits

from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import smallest_call
from convspec.conformance.fuzzing.search import RunCase, Search
from convspec.conformance.fuzzing.search_space import SearchSpace
from convspec.conformance.judging.runner import Runner
from convspec.spec.numerics.precision import PRECISIONS

Chooser = Callable[[Domain, int, RunCase, Callable[[], bool]], None]


def steered(domain: Domain, seed: int, run_case: RunCase, may_go_on: Callable[[], bool]) -> None:
    search = Search(domain, str(seed))
    while may_go_on():
        search.run_round(run_case, may_go_on)


def at_random(domain: Domain, seed: int, run_case: RunCase, may_go_on: Callable[[], bool]) -> None:
    space = SearchSpace(domain)
    rng = Random(seed)
    while may_go_on():
        if recipe := space.recipe(space.random_point(rng), rng):
            run_case(recipe)


class Hunt(NamedTuple):
    is_found: bool
    seconds: float
    cases: int


def hunt(runner: Runner, kernel: Kernel, chooser: Chooser, seed: int, seconds: float) -> Hunt:
    domain = runner.backend.domains[kernel.op]
    precision = PRECISIONS[kernel.dtype]
    failures: list[bool] = []

    def run_case(recipe: Recipe) -> float:
        outcome = runner.run(recipe.build(precision))
        failures.append(bool(outcome.failures))
        return outcome.worst_error.of_bound

    # Starting the process is no part of either search.
    runner.restart_with([])
    if call := smallest_call(domain):
        runner.run(Recipe(call).build(precision))
    start = monotonic()
    chooser(
        domain, seed, run_case, lambda: not any(failures[-1:]) and monotonic() < start + seconds
    )
    return Hunt(any(failures), monotonic() - start, len(failures))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--seconds", type=float, default=2)
    parser.add_argument("--seed", type=int, default=1)
    parser.add_argument("--set", action="append", help="faults, fresh, or another YAML file here")
    options = parser.parse_args()
    for name in options.set or ("faults", "fresh"):
        hunts: dict[Chooser, list[Hunt]] = {steered: [], at_random: []}
        for number, kernel in enumerate(listed(name)):
            with loaded(kernel) as runner:
                for chooser, results in hunts.items():
                    seed = options.seed * 1000 + number
                    results.append(hunt(runner, kernel, chooser, seed, options.seconds))
        for chooser, results in hunts.items():
            found = sum(each.is_found for each in results)
            minutes = sum(each.seconds for each in results) / 60
            cases = sum(each.cases for each in results)
            print(
                f"{name}, {chooser.__name__}: {found} of {len(results)} in {cases} cases, "
                f"{found / minutes:.0f} a minute",
                flush=True,
            )


if __name__ == "__main__":
    with threadpool_limits(1):
        main()
