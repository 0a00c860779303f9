"""Peak memory on the CPU, as Linux counts it for the whole process."""

import ctypes
import re
from collections.abc import Callable
from pathlib import Path


def _status_bytes(key: str) -> int:
    return int(re.findall(rf"{key}:\s*(\d+) kB", Path("/proc/self/status").read_text())[0]) * 1024


def watch_resident_memory() -> Callable[[], int | None]:
    try:
        # Freed blocks that malloc still holds would hide the next call's use of them.
        ctypes.CDLL(None).malloc_trim(0)
        Path("/proc/self/clear_refs").write_text("5")
    except (AttributeError, OSError):
        return lambda: None
    before = _status_bytes("VmRSS")
    return lambda: max(_status_bytes("VmHWM") - before, 0)
