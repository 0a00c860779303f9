"""The CUDA backend's kernels and host code, run on the CPU on NumPy arrays."""

from convspec.backends.cupy import operators
from convspec.backends.cupy.emulator import Emulator
from convspec.backends.cupy.emulator.compiler import compiler

DTYPES = operators.DTYPES
EMULATED = True

compiler()  # A missing compiler is reported once, on loading.
globals().update(operators.functions_on(Emulator()))
