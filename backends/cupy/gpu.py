"""Runs kernels on a GPU through CuPy."""

from collections.abc import Sequence
from functools import cached_property
from typing import Any

from convspec.backends.arrays import CupyArrays
from convspec.backends.cupy.launch import BLOCK, Device, DeviceArray, TensorArgument
from convspec.backends.cupy.sources import Kernel
from convspec.spec.numerics.precision import Array

# NVRTC takes a generic lambda for host code unless told otherwise.
OPTIONS = ("--std=c++17", "--device-as-default-execution-space")


class Gpu(Device):
    def __init__(self) -> None:
        self._functions: dict[tuple[Kernel, str], Any] = {}

    @cached_property
    def xp(self) -> Any:
        return CupyArrays().xp

    def address(self, array: DeviceArray) -> int:
        return int(array.data.ptr)

    def run(
        self,
        kernel: Kernel,
        expression: str,
        blocks: int,
        arguments: Sequence[TensorArgument | Array],
    ) -> None:
        if (kernel, expression) not in self._functions:
            module = self.xp.RawModule(
                code=kernel.source, options=OPTIONS, name_expressions=[expression]
            )
            self._functions[kernel, expression] = module.get_function(expression)
        values = tuple(
            value.struct(0 if value.array is None else self.address(value.array))
            if isinstance(value, TensorArgument)
            else value
            for value in arguments
        )
        self._functions[kernel, expression]((blocks,), (BLOCK,), values)
