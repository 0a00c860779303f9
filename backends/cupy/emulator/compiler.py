"""Compiles one kernel instantiation for the CPU, and keeps the result on disk."""

import ctypes
import hashlib
import os
import shlex
import shutil
import subprocess
import sys
import tempfile
from collections.abc import Callable
from functools import cache
from pathlib import Path

from convspec.spec.errors import ConvspecError

_FLAGS = (
    *("-std=c++20", "-O1", "-shared", "-fPIC", "-fno-strict-aliasing", "-Wno-unknown-pragmas"),
    # No index may be narrowed by accident, which keeps indexing right past 2^31 elements.
    "-Werror=conversion",
    "-Wno-sign-conversion",
    # Traps on overrunning a shared array, a misaligned vector and overflow, with no runtime library
    # to load.
    "-fsanitize=bounds,alignment,signed-integer-overflow,integer-divide-by-zero,float-cast-overflow",
    "-fsanitize-undefined-trap-on-error",
)


@cache
def compiler() -> tuple[list[str], bytes]:
    """The command, and what identifies it in the cache."""
    command = shlex.split(os.environ.get("CXX") or "g++")
    if sys.platform != "linux":
        raise ConvspecError("the CUDA emulator needs Linux")
    if not shutil.which(command[0]):
        raise ConvspecError(
            f"no C++ compiler ({command[0]}) was found; install g++ 12 or later, or set CXX"
        )
    return command, subprocess.run([*command, "-v"], capture_output=True, check=False).stderr


def _cache_folder() -> Path:
    folder = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "convspec"
    folder.mkdir(parents=True, exist_ok=True)
    return folder


@cache
def compiled(source: str, expression: str) -> Callable[..., bool]:
    command, identity = compiler()
    runtime = Path(__file__).with_name("runtime.cuh").read_text(encoding="utf-8")
    text = f"{runtime}\n{source}\nEMULATE({expression})\n"
    library = (
        _cache_folder()
        / f"{hashlib.sha256(repr((text, _FLAGS, identity)).encode()).hexdigest()[:32]}.so"
    )
    if not library.exists():
        with tempfile.TemporaryDirectory(dir=library.parent) as scratch:
            built = Path(scratch) / library.name
            arguments = [*command, *_FLAGS, "-o", str(built), "-x", "c++", "-"]
            result = subprocess.run(
                arguments, input=text, capture_output=True, encoding="utf-8", check=False
            )
            if result.returncode:
                raise RuntimeError(f"{command[0]} cannot compile {expression}:\n{result.stderr}")
            built.replace(library)
    launch = ctypes.CDLL(str(library)).launch
    launch.argtypes = [ctypes.c_void_p, ctypes.c_uint, ctypes.c_uint, ctypes.c_bool, ctypes.c_bool]
    launch.restype = ctypes.c_bool

    def call(*arguments: object) -> bool:
        return bool(launch(*arguments))

    # The traceback of a crash then names the kernel.
    call.__code__ = call.__code__.replace(co_name=expression)
    return call
