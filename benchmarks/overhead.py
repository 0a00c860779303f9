"""Measures what the checker itself costs: python benchmarks/overhead.py"""

import subprocess
import sys
from pathlib import Path
from statistics import median
from time import perf_counter

from convspec import check


def help_seconds() -> float:
    start = perf_counter()
    subprocess.run([Path(sys.executable).with_name("convspec"), "--help"], check=True, capture_output=True)
    return perf_counter() - start


def main() -> None:
    print(f"convspec --help: {median(help_seconds() for _ in range(11)):.2f} s")
    overheads = {f"{r.op} {r.dtype}": r.seconds - (r.backend_seconds or 0) for r in check("numpy").results}
    slowest = max(overheads, key=overheads.__getitem__)
    print(f"one operator in one dtype, beyond the backend's own time: median {median(overheads.values()):.1f} s")
    print(f"slowest: {overheads[slowest]:.1f} s ({slowest})")


if __name__ == "__main__":
    main()
