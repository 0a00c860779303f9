"""One launch of a kernel, checked against the kernel's own signature.

CUDA checks neither the number nor the types of a kernel's arguments. The structs built here are
those of kernels/common.cuh.
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cache
from typing import Any

import numpy as np

from convspec.backends.cupy.planning.sources import C_TYPES, DType, Kernel, Parameter, sum_type
from convspec.backends.cupy.planning.views import View
from convspec.spec.numerics.precision import Array

BLOCK = 256
WARP = 32
MAX_AXES = 6
_MOST_BLOCKS = 2**31 - 1
# 32-bit indices are quicker. These limits leave room for what kernels do with them: a few offsets
# are added up, and a stride or dilation is multiplied by up to a strip's length past the end.
_LARGEST_NARROW_OFFSET = 2**28
_LARGEST_NARROW_GEOMETRY = 2**24

_SCALARS = {"Index": int, "Length": int, "bool": bool, "Sum<T>": float}


@dataclass(frozen=True)
class Launch:
    kernel: Kernel
    expression: str
    index_bits: int
    blocks: int
    values: tuple[Array, ...]
    """One element for each parameter. A tensor's address is still 0."""
    tensors: Mapping[int, View]
    """Those that are present, by the parameter's position."""

    @property
    def source(self) -> str:
        return self.kernel.source_with(self.index_bits)


class Parameters:
    """A launch's arguments as CUDA takes them: a pointer to each, valid while this object lives."""

    def __init__(self, launch: Launch) -> None:
        self._values = [value.copy() for value in launch.values]
        self.pointers = [value.ctypes.data for value in self._values]

    def address_field(self, position: int) -> memoryview:
        """Its only item is the address in a tensor's struct."""
        return self._values[position].view(np.uint8)[:8].data.cast("Q")


def checked_launch(
    kernel: Kernel,
    threads: int,
    arguments: Sequence[Any],
    constants: Mapping[str, int],
    is_wide: bool,
) -> Launch:
    """`is_wide` asks for 64-bit indices even if the arguments are small."""
    arguments = (threads, *arguments)
    if len(arguments) != len(kernel.parameters):
        raise TypeError(
            f"{kernel.name} takes {len(kernel.parameters)} arguments, not {len(arguments)}"
        )
    variant = tuple(constants.get(name, -1) for name in kernel.constants)
    if variant not in kernel.variants or len(constants) != len(variant):
        raise TypeError(f"{kernel.name} has no variant {constants}")
    blocks = -(-threads // BLOCK)
    if blocks > _MOST_BLOCKS:
        raise ValueError(f"{kernel.name}: {threads} threads do not fit in one grid")
    types = _deduce_types(kernel, arguments)
    pairs = list(zip(kernel.parameters, arguments))
    for parameter, value in pairs:
        if parameter.is_tensor:
            _check_tensor(kernel, parameter, value, types, constants.get("VEC", 1))
        else:
            _check_scalar(kernel, parameter, value)
    index_bits = 64 if is_wide or not all(map(_is_small, arguments)) else 32
    return Launch(
        kernel,
        kernel.expression(tuple(types[name] for name in kernel.types), variant),
        index_bits,
        blocks,
        values=tuple(_by_value(*pair, types, index_bits) for pair in pairs),
        tensors={at: value for at, value in enumerate(arguments) if isinstance(value, View)},
    )


def _deduce_types(kernel: Kernel, arguments: Sequence[Any]) -> dict[str, DType]:
    """The dtype of each type that parameters may name.

    A kernel that only sees sums runs with T as that type.
    """
    types: dict[str, DType] = {}
    for parameter, value in zip(kernel.parameters, arguments):
        if parameter.is_tensor and value is not None:
            if not isinstance(value, View):
                raise TypeError(
                    f"{kernel.name}: {parameter.name} must be an array, not {type(value).__name__}"
                )
            types.setdefault(parameter.type, value.dtype)
    types.setdefault("T", types.get("Sum<T>", np.dtype(object)))
    if any(
        types[name] not in C_TYPES or sum_type(types[name]) != sum_type(types["T"])
        for name in kernel.types
    ):
        found = " and ".join(str(types[name]) for name in kernel.types)
        raise TypeError(f"{kernel.name} has no version for {found}")
    return types | {"Sum<T>": sum_type(types["T"]), "Long": np.dtype(np.int64)}


def _check_tensor(
    kernel: Kernel, parameter: Parameter, view: View | None, types: Mapping[str, DType], width: int
) -> None:
    if view is None:
        return
    where = f"{kernel.name}: {parameter.name}"
    dtype = types[parameter.type]
    if view.dtype != dtype or view.ndim > MAX_AXES:
        raise TypeError(f"{where} must be {dtype} with at most {MAX_AXES} axes, not {view.dtype}")
    if parameter.name.startswith("dense_") and not view.is_dense:
        raise ValueError(f"{where} must be contiguous")
    if parameter.is_packed and not view.is_packed(width):
        raise ValueError(
            f"{where} must be dense along its last axis and aligned to {width} elements"
        )


def _check_scalar(kernel: Kernel, parameter: Parameter, value: Any) -> None:
    """Only Python's own int, float and bool are taken, and only for a parameter of their kind."""
    if parameter.type == "Axes":
        is_right = type(value) is tuple and [type(part) for part in value] == [int] * 3
    else:
        is_right = type(value) is _SCALARS[parameter.type]
    if not is_right:
        raise TypeError(
            f"{kernel.name}: {parameter.name} is declared {parameter.type}, but was given {value!r}"
        )


def _is_small(value: Any) -> bool:
    if isinstance(value, View):
        return max(value.size, value.span, *value.shape) < _LARGEST_NARROW_OFFSET
    if isinstance(value, tuple):
        return bool(max(map(abs, value)) < _LARGEST_NARROW_GEOMETRY)
    return type(value) is not int or abs(value) < _LARGEST_NARROW_OFFSET


@cache
def _structs(index_bits: int) -> dict[str, DType]:
    index = np.dtype(f"int{index_bits}")
    length = np.dtype([("value", index), ("multiplier", "u4"), ("shift", "u4")], align=True)
    tensor = [("data", "u8"), ("size", length, MAX_AXES), ("stride", index, MAX_AXES)]
    return {
        "bool": np.dtype(np.bool_),
        "Index": index,
        "Length": length,
        "Axes": np.dtype([("along", length, 3)], align=True),
        "Tensor": np.dtype(tensor, align=True),
    }


def length_fields(divisor: int) -> tuple[int, int, int]:
    """The value, and what divides by it: n // divisor == ((n * multiplier >> 32) + n) >> shift.

    That holds for 0 <= n < 2^31. It is Granlund and Montgomery's method.
    """
    if not 0 < divisor < 2**31:
        return divisor, 0, 0
    shift = (divisor - 1).bit_length()
    return divisor, 2**32 * (2**shift - divisor) // divisor + 1, shift


def _by_value(
    parameter: Parameter, value: Any, types: Mapping[str, DType], index_bits: int
) -> Array:
    structs = _structs(index_bits)
    if parameter.is_tensor and value is None:
        return np.zeros(1, structs["Tensor"])
    if parameter.is_tensor:
        absent = MAX_AXES - value.ndim
        sizes = [length_fields(size) for size in value.shape + (1,) * absent]
        # An axis of one element may have any stride, even one that does not fit.
        steps = [step if size > 1 else 0 for size, step in zip(value.shape, value.steps)]
        return np.array([(0, sizes, steps + [0] * absent)], structs["Tensor"])
    if parameter.type == "Axes":
        value = (list(map(length_fields, value)),)
    elif parameter.type == "Length":
        value = length_fields(value)
    return np.array([value], {**types, **structs}[parameter.type])
