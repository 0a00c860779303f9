"""Measures every CPU row of the speed targets, at one thread.

python benchmarks/speed.py [suite kernels scaling]
"""

import os
import sys
from collections.abc import Sequence
from contextlib import closing
from pathlib import Path
from statistics import geometric_mean
from typing import NamedTuple

from convspec import Report, bench
from convspec.conformance.files import make_folder
from convspec.conformance.judging.runner import Runner
from convspec.conformance.runs.run import LoadedBackend, Unit
from convspec.conformance.timing.comparing import TIMED_PASSES
from convspec.conformance.timing.timer import measure
from convspec.conformance.worker.worker import Worker
from convspec.spec.model.catalog import built_in, select


class Row(NamedTuple):
    title: str
    target: str
    families: Sequence[str] = ()
    """With none, every operator that no other row has."""


ROI = ("roi_align", "roi_pool", "ps_roi_pool")
DEFORMABLE = ("deform_resample2d", "irregular_conv2d", "deform_roi_pool", "deform_ps_roi_pool")
CPU_ROWS = (
    Row("deform_conv2d", "4; 8 with backward", ["deform_conv2d"]),
    Row("RoI operators", "2", ROI),
    Row("deform_resample2d, irregular_conv2d, deformable RoI operators", "2", DEFORMABLE),
    Row("every other operator", "0.5, no workload under 0.3"),
)
DENSE = ("conv", "conv_transpose", "causal_conv1d")
DEPTHWISE = "depthwise"
"""Stands for the workloads of the dense families that have one input channel in each group."""
COMPOSED = (
    *("spatial_transform2d", "bilinear_additive_upsample", "graph_conv", "spherical_conv"),
    *("decomposed_conv_transpose2d", "separable_conv_transpose2d"),
)
_MEMORY_BOUND = "1.5, or 70% of copy bandwidth"
CUDA_ROWS = (
    Row("deformable operators", "2", ["deform_conv2d", *DEFORMABLE]),
    Row("RoI operators", "2", ROI),
    Row("other operators that PyTorch composes", "2", COMPOSED),
    Row("samplers", _MEMORY_BOUND, ["affine_grid", "grid_sample", "resize", "depth_to_space"]),
    Row("pooling", _MEMORY_BOUND, ["max_pool", "max_unpool"]),
    Row("depthwise convolution", _MEMORY_BOUND, [DEPTHWISE]),
    Row("dense convolution", "0.7", DENSE),
)


def row_of(op: str, workload: str, rows: Sequence[Row]) -> Row:
    operator = built_in()[op]
    family = operator.spec.name
    if family in DENSE:
        values = next(each.values for each in operator.workloads if each.about == workload)
        family = DEPTHWISE if values.get("groups") == values["C"] else family
    return next(row for row in rows if not row.families or family in row.families)


def print_rows(report: Report, rows: Sequence[Row], backend: str) -> None:
    print(f"{backend} against {report.baseline}, as geometric means over workloads")
    for row in rows:
        print(f"{row.title} (target {row.target})")
        for passes in TIMED_PASSES:
            ours = [
                t
                for t in report.timings
                if (t.backend, t.passes) == (backend, passes) and t.speedup
            ]
            if not (
                ours := [
                    timing for timing in ours if row_of(timing.op, timing.workload, rows) is row
                ]
            ):
                print(f"  {passes}: not measured")
                continue
            by_op = {
                t.op: geometric_mean(u.speedup or 0 for u in ours if u.op == t.op) for t in ours
            }
            slowest, worst = (
                min(by_op, key=by_op.__getitem__),
                min(ours, key=lambda timing: timing.speedup or 0),
            )
            print(
                f"  {passes}: {geometric_mean(t.speedup or 0 for t in ours):.2f} over {len(ours)} "
                f"workloads, "
                f"{geometric_mean(t.roofline_share or 1e-9 for t in ours):.0%} of the roofline; "
                f"slowest operator "
                f"{slowest} {by_op[slowest]:.2f}; slowest workload {worst.op}, "
                f"{worst.workload} {worst.speedup:.2f}"
            )


def kernels() -> None:
    report = bench("numpy", "torch", cases=1)
    make_folder(Path("build"))
    report.write_json("build/speed.json")
    print_rows(report, CPU_ROWS, "numpy")
    for timing in (timing for timing in report.timings if timing.status != "timed"):
        print(f"not timed: {timing.backend} {timing.op}, {timing.workload}: {timing.note}")


def scaling() -> None:
    print(
        "NumPy, forward and backward, at ten times the batch: "
        "time and peak memory over those at the usual size"
    )
    with closing(Worker("numpy", built_in(), 60, is_timed=True)) as worker:
        backend = LoadedBackend(Runner.started(worker, built_in()), known=[])
        for operator in select(
            built_in(), ["conv2d", "grid_sample2d", "deform_conv2d", "max_pool2d", "roi_align"]
        ):
            usual = operator.workloads[0]
            values = {
                name: 10 * value if name in ("N", "R") else value
                for name, value in usual.values.items()
            }
            small, large = (
                measure(
                    backend, Unit(operator.name, "float32"), workload, "forward+backward"
                ).timing
                for workload in (usual, usual.model_copy(update={"values": values}))
            )
            assert small.seconds and large.seconds and small.peak_bytes and large.peak_bytes
            print(
                f"  {operator.name}: {large.seconds / small.seconds:.1f}, "
                f"{large.peak_bytes / small.peak_bytes:.1f}"
            )


if __name__ == "__main__":
    os.environ["OMP_NUM_THREADS"] = "1"
    from suite import suite

    for part in (suite, kernels, scaling):
        if part.__name__ in (sys.argv[1:] or [part.__name__]):
            part()
