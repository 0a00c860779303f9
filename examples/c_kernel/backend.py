"""A C kernel, called through ctypes: convspec check examples/c_kernel/backend.py"""

import ctypes
import os
import subprocess
import tempfile
from pathlib import Path

import numpy as np
from numpy.typing import NDArray

SUPPORTS = {"causal_conv1d": "groups == C and O == C"}

Array = NDArray[np.float32]

with tempfile.TemporaryDirectory() as folder:
    source, library = Path(__file__).with_name("causal_conv1d.c"), Path(folder) / "kernel.so"
    subprocess.run(
        [os.environ.get("CC", "cc"), "-O2", "-shared", "-fPIC", source, "-o", library], check=True
    )
    kernel = ctypes.CDLL(str(library)).causal_conv1d
kernel.argtypes, kernel.restype = [ctypes.c_void_p] * 5 + [ctypes.c_ssize_t] * 5, None


def causal_conv1d(
    x: Array,
    weight: Array,
    *,
    bias: Array | None,
    state: Array | None,
    dilation: tuple[int],
    groups: int,
) -> Array:
    # A dense input is not copied, so a read past its end meets the NaN that convspec put there.
    inputs = [
        None if tensor is None else np.ascontiguousarray(tensor)
        for tensor in (x, weight, bias, state)
    ]
    y = np.empty(x.shape, np.float32)
    pointers = [None if tensor is None else tensor.ctypes.data for tensor in (*inputs, y)]
    kernel(*pointers, *x.shape, weight.shape[2], *dilation)
    return y
