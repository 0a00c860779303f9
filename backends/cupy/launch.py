"""The one way a kernel is launched, on a GPU or in the emulator.

CuPy checks neither the number nor the types of a kernel's arguments, ignores strides, and runs an
empty grid as one block. All of that is guarded here, from the kernel's own signature.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np

from convspec.backends.cupy.sources import (
    C_TYPES,
    DType,
    Kernel,
    Parameter,
    built_in_kernels,
    sum_type,
)
from convspec.spec.numerics.precision import Array

DeviceArray = Any

BLOCK = 256
MAX_AXES = 6
_MOST_BLOCKS = 2**31 - 1


@dataclass(frozen=True)
class TensorArgument:
    array: DeviceArray
    is_written: bool

    def struct(self, address: int) -> Array:
        """`Tensor<T>`, pointing at `address`."""
        fields = np.zeros(1 + 2 * MAX_AXES, np.int64)
        if (array := self.array) is not None:
            fields[0] = address
            fields[1 : 1 + MAX_AXES] = array.shape + (1,) * (MAX_AXES - array.ndim)
            fields[1 + MAX_AXES : 1 + MAX_AXES + array.ndim] = [
                stride // array.itemsize for stride in array.strides
            ]
        return _by_value(fields)


def _by_value(fields: Array) -> Array:
    """CuPy passes a NumPy array by value if it has one element."""
    return fields.view([("fields", np.int64, fields.shape)])


class Device(ABC):
    """What differs between a GPU and the emulator."""

    xp: Any
    scratch_bytes = 2**28
    """The most that one chunk of columns may take."""

    @abstractmethod
    def address(self, array: DeviceArray) -> int: ...

    @abstractmethod
    def run(
        self,
        kernel: Kernel,
        expression: str,
        blocks: int,
        arguments: Sequence[TensorArgument | Array],
    ) -> None: ...

    def empty(self, shape: Sequence[int], dtype: DType) -> DeviceArray:
        return self.xp.empty(shape, dtype)

    def launch(self, kernel: str | Kernel, threads: int, *arguments: Any, **constants: int) -> None:
        """Runs a kernel on at least `threads` threads, and passes that number as its first
        argument."""
        kernel = built_in_kernels()[kernel] if isinstance(kernel, str) else kernel
        arguments = (threads, *arguments)
        if len(arguments) != len(kernel.parameters):
            raise TypeError(
                f"{kernel.name} takes {len(kernel.parameters)} arguments, not {len(arguments)}"
            )
        variant = tuple(constants.get(name, -1) for name in kernel.constants)
        if variant not in kernel.variants or len(constants) != len(variant):
            raise TypeError(f"{kernel.name} has no variant {constants}")
        types = _deduce_types(kernel, arguments)
        converted = [
            self._tensor(kernel, parameter, value, types, constants.get("VEC", 1))
            if parameter.is_tensor
            else _scalar(kernel, parameter, value, types)
            for parameter, value in zip(kernel.parameters, arguments)
        ]
        blocks = -(-threads // BLOCK)
        if blocks > _MOST_BLOCKS:
            raise ValueError(f"{kernel.name}: {threads} threads do not fit in one grid")
        if blocks:
            self.run(
                kernel,
                kernel.expression(tuple(types[name] for name in kernel.types), variant),
                blocks,
                converted,
            )

    def _tensor(
        self,
        kernel: Kernel,
        parameter: Parameter,
        array: DeviceArray,
        types: Mapping[str, DType],
        width: int,
    ) -> TensorArgument:
        if array is not None:
            where = f"{kernel.name}: {parameter.name}"
            if array.dtype != types[parameter.type] or array.ndim > MAX_AXES:
                raise TypeError(
                    f"{where} must be {types[parameter.type]} with at most {MAX_AXES} axes, "
                    f"not {array.dtype}"
                )
            if parameter.name.startswith("dense_") and not array.flags.c_contiguous:
                raise ValueError(f"{where} must be contiguous")
            if parameter.is_packed and not self.is_packed(array, width):
                raise ValueError(
                    f"{where} must be dense along its last axis and aligned to {width} elements"
                )
        return TensorArgument(array, parameter.is_written)

    def is_packed(self, array: DeviceArray, width: int) -> bool:
        steps = [stride for stride, size in zip(array.strides[:-1], array.shape) if size > 1]
        is_dense = array.shape[-1] == 1 or array.strides[-1] == array.itemsize
        vector = width * array.itemsize
        is_aligned = self.address(array) % min(vector, 16) == 0 and not any(
            step % vector for step in steps
        )
        return bool(array.size == 0 or (is_dense and is_aligned and array.shape[-1] % width == 0))


def _deduce_types(kernel: Kernel, arguments: Sequence[Any]) -> dict[str, DType]:
    """The dtype of each type that parameters may name.

    A kernel that only sees sums runs with T as that type.
    """
    types: dict[str, DType] = {}
    for parameter, value in zip(kernel.parameters, arguments):
        if parameter.is_tensor and value is not None:
            if not hasattr(value, "strides"):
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
    return types | {
        "Sum<T>": sum_type(types["T"]),
        "Index": np.dtype(np.int64),
        "bool": np.dtype(np.bool_),
    }


def _scalar(kernel: Kernel, parameter: Parameter, value: Any, types: Mapping[str, DType]) -> Array:
    """Only Python's own int, float and bool are taken, and only for a parameter of their kind."""
    if parameter.type == "Axes":
        if type(value) is tuple and [type(part) for part in value] == [int] * 3:
            return _by_value(np.array(value, np.int64))
    elif type(value) is {"Index": int, "bool": bool, "Sum<T>": float}[parameter.type]:
        return np.array(value, types[parameter.type])
    raise TypeError(
        f"{kernel.name}: {parameter.name} is declared {parameter.type}, but was given {value!r}"
    )
