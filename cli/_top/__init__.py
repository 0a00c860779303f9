"""Check convolution-family kernels against an executable specification."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from convspec.conformance.check import bench, check
    from convspec.conformance.fuzz import fuzz
    from convspec.conformance.merging import read_report
    from convspec.conformance.replay import replay
    from convspec.conformance.report import Report
    from convspec.conformance.strategies import cases
    from convspec.spec.errors import ConvspecError

__all__ = ["ConvspecError", "Report", "bench", "cases", "check", "fuzz", "read_report", "replay"]

# Imported on use, so that `convspec --help` and worker start-up do not wait for NumPy.
_HOMES = {
    "bench": "conformance.check",
    "check": "conformance.check",
    "fuzz": "conformance.fuzz",
    "read_report": "conformance.merging",
    "replay": "conformance.replay",
    "Report": "conformance.report",
    "cases": "conformance.strategies",
    "ConvspecError": "spec.errors",
}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'convspec' has no attribute {name!r}")
    return getattr(import_module(f"convspec.{_HOMES[name]}"), name)
