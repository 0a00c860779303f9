"""Slow is not wrong, and a hang still is."""

import numpy as np
import pytest

from convspec import check
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.recipe import Recipe
from convspec.conformance.cases.sizing import cost
from convspec.conformance.cases.solver import solve
from convspec.conformance.cases.targets import Targets
from convspec.conformance.judging.failure import Failure
from convspec.conformance.judging.outcome import Outcome
from convspec.conformance.judging.pacing import is_cliff
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import PRECISIONS


def pooling(action):
    return (
        f"def max_pool1d(x, kernel_size):\n    {action}\n    return right.max_pool1d(x, "
        f"kernel_size=kernel_size)"
    )


def test_a_loop_over_channels_passes_on_what_it_finishes(backend):
    (result,) = check(
        backend(pooling("time.sleep(1e-4 * x.shape[0] * x.shape[1])")), timeout=2, budget=4
    ).results
    assert (result.status, result.findings) == ("pass", []) and result.cases > 100
    assert "too slow" in result.stopped or "budget" in result.stopped


def test_the_budget_ends_a_run_and_too_few_cases_are_no_pass(backend):
    path = backend(pooling("time.sleep(0.02)"))
    (result,) = check(path, budget=0.5).results
    assert (
        result.status == "pass"
        and 5 <= result.cases <= 26
        and "budget of 0.5 s ran out" in result.stopped
    )
    assert "raise --budget" in check(path, budget=0.03).problem


@pytest.mark.parametrize(
    "action", ["np.empty(2**50 * (x.size > 5000))", "x.size > 5000 and os.kill(os.getpid(), 9)"]
)
def test_running_out_of_memory_on_a_large_case_is_no_failure(backend, action):
    (result,) = check(backend(pooling(action)), cases=80).results
    assert result.status == "pass" and "out of memory" in result.stopped


def test_running_out_of_memory_on_a_small_case_is_a_failure(backend, exit_code_of):
    assert exit_code_of(backend(pooling("np.empty(2**50 * (kernel_size[0] == 2))")), cases=30) == 1


def test_a_compilation_may_outlast_the_timeout_and_the_budget(backend):
    action = "kernel_size[0] > 1 and not built and built.append(time.sleep(2))"
    (result,) = check(
        backend(f"built = []\n{pooling(action)}"), cases=20, timeout=1, budget=1.5
    ).results
    assert (result.status, result.cases) == ("pass", 20)


def test_a_slow_first_call_counts_if_it_is_slow_again(backend):
    (result,) = check(backend(pooling("time.sleep(0.4)")), cases=5, budget=0.3).results
    assert result.cases == 1 and result.backend_seconds >= 0.4


def test_a_hang_on_large_cases_alone_still_fails(backend):
    (result,) = check(
        backend(pooling("time.sleep(600 * (x.shape[2] > 4000))")), cases=60, timeout=0.5
    ).results
    assert [(finding.kind, finding.reproduced) for finding in result.findings] == [
        ("timeout", True)
    ]


@pytest.mark.parametrize(("power", "is_hang"), [(0, True), (1, False), (2, False)])
def test_only_a_cliff_is_a_hang(power, is_hang):
    operator = operator_named("depth_to_space")
    call = operator.call({"N": 1, "C": 303**2, "L": 1, "block_size": 303})

    def probe(smaller, timeout):
        seconds = 0.001 + power * 31 / max(power, 1) * (cost(smaller) / cost(call)) ** power
        return Outcome(
            seconds=min(seconds, timeout),
            failures=(Failure("timeout", None, ""),) * (seconds > timeout),
        )

    assert is_cliff(Domain.whole(operator), call, 30, probe) == is_hang


def test_huge_values_leave_room_for_a_kernels_own_factors():
    operator = operator_named("deform_conv2d")
    call = solve(Domain.whole(operator), Targets(options={"mask": True}))
    cases = [Recipe(call, "huge", seed=seed).build(PRECISIONS["float32"]) for seed in range(200)]
    sizes = np.array(
        [
            [abs(float(case.tensors[name].max())) for name in ("x", "weight", "mask", "grad")]
            for case in cases
        ]
    )
    assert sizes.prod(axis=1).max() <= 2.0**80 and sizes.max(axis=0).min() > 2.0**32


def test_a_backend_may_spawn_processes(backend):
    path = backend("""
        import multiprocessing
        pools = []
        def work(x, size): return right.max_pool1d(x, kernel_size=size)
        def max_pool1d(x, kernel_size):
            pools or pools.append(multiprocessing.get_context("spawn").Pool(1))
            return pools[0].apply(work, (x, kernel_size))
    """)
    assert check(path, cases=5, timeout=10).ok
