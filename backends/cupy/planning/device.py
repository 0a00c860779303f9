"""Keeps the plan of each kind of call, and runs it on the call's arrays."""

from abc import ABC, abstractmethod
from collections.abc import Callable, Hashable, Sequence
from functools import lru_cache
from math import gcd
from typing import Any, NamedTuple

import numpy as np

from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import DType
from convspec.backends.cupy.planning.views import WIDEST_ACCESS, View
from convspec.backends.geometry import Sizes

DeviceArray = Any
Program = Callable[[list[int]], list[DeviceArray]]
"""Takes the addresses of a call's arrays, and returns its results."""
Results = View | tuple[View, ...] | dict[str, View]

# For each function. A network has fewer distinct layers, and a plan takes a few kilobytes.
_MOST_PLANS = 256


class Device(ABC):
    """What differs between a GPU and the emulator."""

    scratch_bytes = 2**28
    is_wide = False

    @property
    @abstractmethod
    def array_type(self) -> type: ...

    @abstractmethod
    def address(self, array: DeviceArray) -> int: ...

    @abstractmethod
    def program(self, plan: Plan, results: Sequence[View]) -> Program: ...

    def planned(self, host_code: Callable[..., Results]) -> Callable[..., Any]:
        """Turns a function of a plan and views into a function of arrays."""

        @lru_cache(_MOST_PLANS)
        def prepare(keywords: tuple[str, ...], *forms: tuple[Any, ...]) -> _Prepared:
            plan = Plan(self.scratch_bytes, self.is_wide)
            values = [_planned_value(plan, *form) for form in forms]
            positional = len(values) - len(keywords)
            named = dict(zip(keywords, values[positional:]))
            return self._prepared(plan, host_code(plan, *values[:positional], **named))

        def function(*args: Any, **kwargs: Any) -> Any:
            array_type = self.array_type
            addresses = []
            # Plain tuples, as this loop is most of what a call costs.
            forms: list[tuple[Any, ...]] = []
            for value in (*args, *kwargs.values()):
                if isinstance(value, array_type):
                    address = self.address(value)
                    addresses.append(address)
                    array: DeviceArray = value
                    misalignment = address % WIDEST_ACCESS
                    forms.append((View, array.dtype, array.shape, array.strides, misalignment))
                elif isinstance(value, list):
                    forms.append((tuple, tuple(value)))
                elif isinstance(value, np.generic) or not hasattr(value, "__dlpack__"):
                    # With its type, because 1, 1.0 and True are equal.
                    forms.append((type(value), value))
                else:
                    raise TypeError(f"expected {_name(array_type)}, not {_name(type(value))}")
            program, pack = prepare(tuple(kwargs), *forms)
            return pack(program(addresses))

        return function

    def _prepared(self, plan: Plan, results: Results) -> "_Prepared":
        if isinstance(results, dict):
            program = self.program(plan, list(results.values()))
            return _Prepared(program, lambda arrays: dict(zip(results, arrays)))
        if isinstance(results, tuple):
            return _Prepared(self.program(plan, results), tuple)
        return _Prepared(self.program(plan, [results]), lambda arrays: arrays[0])


class _Prepared(NamedTuple):
    program: Program
    pack: Callable[[list[DeviceArray]], object]
    """Gives the results the form in which the host code returned their views."""


def _planned_value(plan: Plan, kind: type, *facts: Any) -> View | Hashable:
    return _argument(plan, *facts) if kind is View else facts[0]


def _argument(plan: Plan, dtype: DType, shape: Sizes, strides: Sizes, misalignment: int) -> View:
    return plan.argument(dtype, shape, strides, gcd(misalignment, WIDEST_ACCESS))


def _name(kind: type) -> str:
    return f"{kind.__module__}.{kind.__name__}"
