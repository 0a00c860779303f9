"""What the checker itself costs, and its speed against a Hypothesis test with gradcheck. speed.py
runs it."""

import subprocess
import sys
import tempfile
from collections.abc import Callable, Iterator
from contextlib import closing, suppress
from pathlib import Path
from statistics import median
from time import perf_counter

import torch
from hypothesis import HealthCheck, given, settings

import convspec.backends.torch as torch_backend
from convspec import cases, check, read_report
from convspec.conformance.cases.case import Case
from convspec.conformance.judging.runner import Runner
from convspec.conformance.worker.worker import Worker
from convspec.spec.model.catalog import built_in

COMMAND = Path(sys.executable).with_name("convspec")
# gradcheck makes two calls for each input element, so such tests keep their tensors tiny.
_TINY = "N <= 2 and C <= 4 and L <= 6"
SMALL = {
    "conv_transpose2d": f"{_TINY} and Co <= 4 and K <= 3 and stride <= 3 and dilation <= 2",
    "grid_sample2d": f"{_TINY} and M <= 6",
    "deform_conv2d": f"{_TINY} and O <= 4 and K <= 3 and padding <= 1 and dilation <= 2",
}
_PEER_CASES = 40
_FEW = "N <= 4 and C <= 8 and L <= 12"
_SMALL_ONLY = {
    "conv2d": f"{_FEW} and O <= 8 and K <= 5 and padding <= 4 and padding_end <= 4",
    "grid_sample2d": f"{_FEW} and M <= 12",
    "max_pool2d": _FEW,
}


def _rate(op: str, judge: Callable[[Case], object]) -> float:
    """Cases a second in a Hypothesis test."""

    @settings(
        max_examples=_PEER_CASES,
        derandomize=True,
        database=None,
        deadline=None,
        suppress_health_check=list(HealthCheck),
    )
    @given(cases(op, "float64", SMALL[op]))
    def test(case: Case) -> None:
        judge(case)

    start = perf_counter()
    test()
    return _PEER_CASES / (perf_counter() - start)


def _gradcheck(case: Case) -> None:
    function, names = getattr(torch_backend, case.call.operator.name), list(case.inputs)
    tensors = [torch.tensor(values, requires_grad=True) for values in case.inputs.values()]

    def call(*tensors: torch.Tensor) -> torch.Tensor:
        return function(**dict(zip(names, tensors)), **case.call.attributes)

    # Its verdict does not matter here: it fails at kinks.
    torch.autograd.gradcheck(call, tensors, raise_exception=False)


def _against_gradcheck() -> None:
    torch.set_num_threads(1)
    print(
        "cases a second on PyTorch in float64: gradcheck; convspec on the same cases; "
        "convspec's default cases"
    )
    with closing(Worker("torch", built_in(), 30)) as worker:
        runner = Runner.started(worker, built_in())
        for op in SMALL:
            _rate(op, lambda case: None)  # Warms the solver's caches for both.
            peer, ours = _rate(op, _gradcheck), _rate(op, runner.run)
            (result,) = check("torch", ops=op, dtypes="float64").results
            default = result.cases / result.seconds
            print(
                f"  {op}: {peer:.0f}; {ours:.0f} ({ours / peer:.1f}x); "
                f"{default:.0f} ({default / peer:.1f}x)"
            )


def _family(pid: int) -> Iterator[int]:
    yield pid
    for child in Path(f"/proc/{pid}/task/{pid}/children").read_text().split():
        yield from _family(int(child))


def measured(*arguments: str | Path) -> tuple[float, float]:
    """Seconds, and the most megabytes that all the command's processes held together."""
    start, peak = perf_counter(), 0
    with subprocess.Popen([COMMAND, *arguments], stdout=subprocess.DEVNULL) as process:
        while process.poll() is None:
            with suppress(OSError, IndexError):
                texts = (
                    Path(f"/proc/{pid}/smaps_rollup").read_text() for pid in _family(process.pid)
                )
                peak = max(peak, sum(int(text.partition("\nPss:")[2].split()[0]) for text in texts))
            with suppress(subprocess.TimeoutExpired):
                process.wait(0.25)
    assert process.returncode == 0
    return perf_counter() - start, peak / 1e3


def _small_cases() -> None:
    """From a cold start, with every size capped so that no case is large."""
    rates = []
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "small.py"
        for op, supports in _SMALL_ONLY.items():
            imports = f"from convspec.backends.numpy import {op}, {op}_backward"
            path.write_text(f"{imports}\nSUPPORTS = {{{op!r}: {supports!r}}}\n")
            measured("check", path, "--dtype=float32", "--json", report := Path(folder) / "r.json")
            (result,) = read_report(report).results
            rates.append(f"{op} {result.cases / result.seconds:.0f}")
    print(f"small cases a second: {', '.join(rates)}")


def suite() -> None:
    print(f"convspec --help: {median(measured('--help')[0] for _ in range(5)):.2f} s")
    with tempfile.TemporaryDirectory() as folder:
        seconds, megabytes = measured(
            "check", "numpy", "--dtype=float32", "--json", path := Path(folder) / "r.json"
        )
        overheads = {r.op: r.seconds - (r.backend_seconds or 0) for r in read_report(path).results}
    slowest = max(overheads, key=overheads.__getitem__)
    print(f"convspec check numpy --dtype float32: {seconds:.0f} s, {megabytes:.0f} MB")
    print(
        f"  one operator, beyond the backend's own time: median {median(overheads.values()):.1f} s"
    )
    print(f"  slowest: {overheads[slowest]:.1f} s ({slowest})")
    _small_cases()
    _against_gradcheck()
