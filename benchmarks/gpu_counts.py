"""What can be counted of the CuPy backend without a card. These are not timings.

For each workload's forward call in float32, at the batch that `bench` would use on a GPU: the
launches, the most registers that a kernel takes on sm_90, and its traffic, which is the bytes that
it moves over the least possible.
"""

import re
from collections import defaultdict
from collections.abc import Iterator
from functools import cache
from math import prod
from statistics import geometric_mean
from typing import NamedTuple

from cuda.bindings import nvrtc
from cuda.pathfinder import find_nvidia_header_directory
from speed import CUDA_ROWS, row_of

from convspec.backends.cupy.gpu import OPTIONS, Gpu
from convspec.backends.cupy.operators import host_code
from convspec.backends.cupy.planning.launch import Launch
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.views import WIDEST_ACCESS, View, row_major
from convspec.backends.define import Definition
from convspec.conformance.cases.domain import Domain
from convspec.conformance.timing.workloads import filling_a_gpu, forward_bytes
from convspec.spec.model.call import Call
from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import PRECISIONS

DTYPE = "float32"


class Counts(NamedTuple):
    launches: int
    registers: int
    traffic: float


def plan_of(call: Call) -> Plan:
    plan = Plan(Gpu.scratch_bytes)
    views = {}
    for name in call.given:
        view = row_major(0, call.operator.dtype_of(name, PRECISIONS[DTYPE]), call.shape(name))
        views[name] = plan.argument(view.dtype, view.shape, view.strides, WIDEST_ACCESS)
    host_code(Definition(call.operator, is_backward=False), plan, **views, **call.attributes)
    return plan


def distinct_bytes(view: View) -> int:
    return view.itemsize * prod(size for size, step in zip(view.shape, view.steps) if step)


def bytes_moved(plan: Plan) -> Iterator[int]:
    """Each step moves each of its tensors once, and nothing is left in a cache for the next."""
    yield from (buffer.bytes for buffer in plan.buffers if buffer.kind == "zeros")
    for step in plan.steps:
        if isinstance(step, Launch):
            yield from map(distinct_bytes, step.tensors.values())
        else:
            yield from map(distinct_bytes, (step.left, step.right, *[step.out] * (1 + step.adds)))


@cache
def registers(source: str, expression: str) -> int:
    _, program = nvrtc.nvrtcCreateProgram(source.encode(), b"kernel.cu", 0, [], [])
    nvrtc.nvrtcAddNameExpression(program, expression.encode())
    # CuPy adds the first three. Without the cache, ptxas always runs and so always reports.
    options = ["--device-as-default-execution-space", "-ftz=true", "-arch=sm_90", *OPTIONS]
    options += [f"-I{find_nvidia_header_directory('cudart')}", "--ptxas-options=-v", "--no-cache"]
    nvrtc.nvrtcCompileProgram(program, len(options), [option.encode() for option in options])
    log = b" " * nvrtc.nvrtcGetProgramLogSize(program)[1]
    nvrtc.nvrtcGetProgramLog(program, log)
    (used,) = re.findall(r"Used (\d+) registers", log.decode())
    return int(used)


def counts_of(call: Call) -> Counts:
    plan = plan_of(call)
    kernels = [step for step in plan.steps if isinstance(step, Launch)]
    return Counts(
        launches=len(plan.steps) + sum(buffer.kind == "zeros" for buffer in plan.buffers),
        registers=max((registers(step.source, step.expression) for step in kernels), default=0),
        traffic=sum(bytes_moved(plan)) / forward_bytes(call, DTYPE),
    )


def main() -> None:
    rows = defaultdict(list)
    print(f"{'launches':>8} {'registers':>9} {'traffic':>7}")
    for operator in built_in().values():
        for workload in operator.workloads:
            stated = operator.call(workload.values, workload.given)
            counts = counts_of(filling_a_gpu(Domain.whole(operator), stated, DTYPE)[0])
            rows[row_of(operator.name, workload.about, CUDA_ROWS).title].append(counts)
            figures = f"{counts.launches:8} {counts.registers:9} {counts.traffic:7.2f}"
            print(f"{figures}  {operator.name}, {workload.about}")
    for title, row in rows.items():
        launches, used, traffic = zip(*row)
        print(
            f"{title}: {len(row)} workloads, {min(launches)} to {max(launches)} launches, up to "
            f"{max(used)} registers, traffic {geometric_mean(traffic):.2f} and at most "
            f"{max(traffic):.2f}"
        )


if __name__ == "__main__":
    main()
