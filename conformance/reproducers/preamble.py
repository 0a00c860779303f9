"""The top of a script: its imports, and the helpers that build tensors as the worker does."""

import inspect
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

import numpy as np

from convspec.backends.dynamo import MOST_GRAPHS
from convspec.backends.layouts import CONTIGUOUS, MARGIN
from convspec.backends.loading import Description
from convspec.conformance.worker.memory import FILL_WITH_NAN, M_PERTURB
from convspec.conformance.worker.protocol import Request
from convspec.conformance.worker.tiles import item_order
from convspec.spec.numerics.precision import DType

_STRIDED = """\
blocks = {{}}

def strided(name, values, strides, offset, margin, *dtype):
    # The margin fills the memory around the elements.
    start, form = {margin} + offset, (values.shape, strides, offset, dtype)
    span = 1 + int(np.dot(np.maximum(values.shape, 1) - 1, strides))
    memory = np.full(start + span + {margin}, margin, values.dtype)
    memory[start + np.tensordot(strides, np.indices(values.shape), 1)] = values
    memory = array(memory, *dtype)
    if name in blocks and blocks[name][0] == form:
        blocks[name][1][...] = memory  # as in the last call, and so the same object
    else:
        storage = {storage}
        blocks[name] = form, memory, {view}
    return blocks[name][2]
"""
_REPEATED = """\
def repeated(items, shape, seed):
    for axis, length in reversed(list(enumerate(shape))):
        if length != items.shape[axis]:
            items = items.take(item_order(length, items.shape[axis], seed), axis)
    return items
"""
_POISON = """\
def poison_heap(sizes):
    # Memory that the kernel allocates, and reads before writing it, will hold NaN.
    blocks = [{block} for size in sizes]
    del blocks
    getattr(ctypes.CDLL(None), "mallopt", max)({option}, {fill:#x})  # M_PERTURB
"""
# As in backends/arrays.py, a tensor's storage begins after the margin.
_STORAGES = {
    "numpy": f"np.frombuffer(memory[{MARGIN}:].view(np.uint8).data, memory.dtype)",
    "cupy": (
        f"cupy.ndarray(memory.size - {MARGIN}, memory.dtype, cupy.cuda.MemoryPointer("
        f"cupy.cuda.UnownedMemory(memory[{MARGIN}:].data.ptr, memory[{MARGIN}:].nbytes, memory)"
        ", 0))"
    ),
    "torch": f"memory.untyped_storage()[{MARGIN} * memory.element_size():]",
}
_TORCH_VIEW = "memory.new_empty(0).set_(storage, offset, values.shape, strides)"
_NUMPY_VIEW = (
    "{module}.lib.stride_tricks.as_strided("
    "storage[offset:], values.shape, [s * memory.itemsize for s in strides])"
)
_MODULES = {"numpy": "np", "jax": "jax.numpy"}
# torch.compile takes the first two shapes in its stride.
_CALLS_WITHIN_RECOMPILE_LIMIT = 2


@dataclass(frozen=True)
class ScriptOptions:
    """What a script does beyond making the calls."""

    has_margins: bool = False
    """Every tensor lies in poisoned memory."""
    has_poisoned_heap: bool = False
    tries: int = 1
    hang_seconds: int | None = None


def library_of(description: Description) -> str:
    return description.arrays.partition(":")[0]


def dtype_literal(description: Description, dtype: DType) -> str:
    return f"torch.{dtype.name}" if library_of(description) == "torch" else repr(dtype.name)


def source_of(function: Callable[..., object]) -> str:
    """Of one of ours that a script needs too."""
    return inspect.getsource(function).replace("  # type: ignore[no-untyped-def]", "")


def preamble(
    description: Description, requests: Sequence[Request], dtype: DType, options: ScriptOptions
) -> list[str]:
    """`dtype` is what tensors have unless they say otherwise."""
    library = library_of(description)
    module = _MODULES.get(library, library)
    device = description.arrays.partition(":")[2] or "cpu"
    if library == "torch":
        make = f"torch.tensor(values, dtype=dtype, device={device!r})"
    elif library == "numpy":
        make = "np.array(values, dtype)"
    else:
        make = f"{module}.array(np.asarray(values, dtype))"
    lines = [*_imports(library, requests, options), *_backend_import(description), ""]
    lines += [f"def array(values, dtype={dtype_literal(description, dtype)}):"]
    lines += [f"    return {make}", ""]
    if any(request.distinct_items for request in requests):
        lines += [source_of(item_order), _REPEATED]
    layouts = {tensor.layout for request in requests for tensor in request.tensors.values()}
    if options.has_margins or layouts != {CONTIGUOUS}:
        view = _TORCH_VIEW if library == "torch" else _NUMPY_VIEW.format(module=module)
        lines.append(_STRIDED.format(margin=MARGIN, storage=_STORAGES[library], view=view))
    if options.has_poisoned_heap:
        block = f"{'cupy' if library == 'cupy' else 'np'}.full(size, 255, np.uint8)"
        if library == "torch" and description.device != "cpu":
            block = f"torch.full((size,), 255, dtype=torch.uint8, device={device!r})"
        lines.append(_POISON.format(block=block, option=M_PERTURB, fill=FILL_WITH_NAN))
    return lines


def _imports(library: str, requests: Sequence[Request], options: ScriptOptions) -> Iterator[str]:
    tensors = [tensor for request in requests for tensor in request.tensors.values()]
    dtypes = {tensor.dtype.name for tensor in tensors}
    yield "import numpy as np"
    if len(requests) > 1:
        yield "import contextlib"
    if options.has_poisoned_heap:
        yield "import ctypes"
    if options.hang_seconds:
        yield "import faulthandler"
    if not all(np.isfinite(tensor.values.astype(float)).all() for tensor in tensors):
        yield "from math import inf, nan"
    if library != "numpy":
        yield f"import {library}"
    if "bfloat16" in dtypes and library != "torch":
        yield "import ml_dtypes  # lets NumPy find bfloat16 by name"
    if library == "torch" and len(requests) > _CALLS_WITHIN_RECOMPILE_LIMIT:
        # Or torch.compile would go eager after a few shapes, as it does not in a check.
        yield "import torch._dynamo"
        yield f"torch._dynamo.config.recompile_limit = {MOST_GRAPHS}"
        yield f"torch._dynamo.config.accumulated_recompile_limit = {MOST_GRAPHS}"
    if library == "jax" and "float64" in dtypes:
        yield 'jax.config.update("jax_enable_x64", True)'


def _backend_import(description: Description) -> list[str]:
    if not description.module.startswith("/"):
        return ["import pkgutil", f"backend = pkgutil.resolve_name({description.module!r})"]
    path = Path(description.module)
    has_own_name = description.imported_as == path.stem
    folder = repr(str(path.parent))
    search = f"sys.path.insert(0, {folder})" if has_own_name else f"sys.path.append({folder})"
    if not (description.uses_multiprocessing and has_own_name):
        load = f"backend = types.SimpleNamespace(**runpy.run_path({description.module!r}))"
        return ["import runpy, sys, types", search, load]
    return [
        "import importlib, sys",
        "# Or each process that the backend spawns would run this script again.",
        'globals().pop("__file__", None)',
        search,
        f"backend = importlib.import_module({path.stem!r})",
    ]
