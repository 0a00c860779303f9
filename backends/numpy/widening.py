"""Runs the implementations in at least float32, and rounds their results once."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from convspec.backends.define import Definition, Function, definitions
from convspec.backends.numpy.validation import check_contents


def define_widened(implementations: Mapping[str, Any]) -> dict[str, Function]:
    """The backend's functions, from a forward and a backward implementation for each family."""
    return {
        definition.name: _public(definition, backward if definition.is_backward else forward)
        for family, (forward, backward) in implementations.items()
        for definition in definitions(family)
    }


def _public(definition: Definition, implementation: Function) -> Function:
    def function(*args: Any, **kwargs: Any) -> Any:
        arguments = definition.validated(args, kwargs)
        check_contents(arguments)
        return _widened(implementation, **arguments)

    return definition.labelled(function)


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
