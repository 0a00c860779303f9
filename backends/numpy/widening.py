"""Runs the implementations in at least float32, and rounds their results once."""

from collections.abc import Mapping
from functools import partial
from typing import Any

import numpy as np

from convspec.backends.define import Function, define


def define_widened(implementations: Mapping[str, Any]) -> dict[str, Function]:
    return define(
        {
            name: (partial(_widened, f), partial(_widened, b))
            for name, (f, b) in implementations.items()
        }
    )


def _is_float(value: Any) -> bool:
    return isinstance(value, np.ndarray) and value.dtype.kind not in "iub"


def _widened(implementation: Function, **arguments: Any) -> Any:
    dtype = next((value.dtype for value in arguments.values() if _is_float(value)), None)
    if dtype is None:
        raise TypeError("expected floating-point NumPy arrays")
    working = np.float64 if dtype == np.float64 else np.float32
    results = implementation(
        **{
            key: value.astype(working, copy=False) if _is_float(value) else value
            for key, value in arguments.items()
        }
    )

    def narrow(result: Any) -> Any:
        return result.astype(dtype, copy=False) if _is_float(result) else result

    with np.errstate(over="ignore"):
        if isinstance(results, dict):
            return {
                key: narrow(value) for key, value in results.items() if arguments[key] is not None
            }
        return tuple(map(narrow, results)) if isinstance(results, tuple) else narrow(results)
