"""Writes a script that shows a failure with nothing but the backend and its own array library."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, FAR_INDEX, MARGIN, placement
from convspec.backends.loading import Description
from convspec.conformance.cases.case import Case
from convspec.conformance.judging.comparison import Failure
from convspec.conformance.worker.memory import block_sizes
from convspec.conformance.worker.protocol import Request
from convspec.spec.numerics.precision import Array

_STRIDED = """\
blocks = {{}}

def strided(name, values, strides, offset, margin):
    # The margin fills the memory around the elements. A tensor shaped as in the last call is refilled in place.
    start, form = {margin} + offset, (values.shape, strides, offset)
    memory = np.full(start + 1 + int(np.dot(np.maximum(values.shape, 1) - 1, strides)) + {margin}, margin, values.dtype)
    memory[start + np.tensordot(strides, np.indices(values.shape), 1)] = values
    memory = array(memory)
    if name in blocks and blocks[name][0] == form:
        blocks[name][1][...] = memory
    else:
        blocks[name] = form, memory, {view}
    return blocks[name][2]
"""
_POISON = """\
def poison_heap(sizes):
    # Memory that the kernel allocates, and reads before writing it, will hold NaN.
    blocks = [{block} for size in sizes]
    del blocks
    getattr(ctypes.CDLL(None), "mallopt", max)(-6, 0x100)  # M_PERTURB
"""
_TORCH_VIEW = "memory.as_strided(values.shape, strides, start)"
_NUMPY_VIEW = "{xp}.lib.stride_tricks.as_strided(memory[start:], values.shape, [s * memory.itemsize for s in strides])"


@dataclass(frozen=True)
class Setup:
    """What a script does beyond making the calls."""

    has_margins: bool = False
    """Every tensor lies in poisoned memory."""
    has_poisoned_heap: bool = False
    tries: int = 1
    hang_seconds: int | None = None


def literal(values: Array) -> str:
    """A short NumPy expression for the values.

    >>> literal(np.ones((40, 2))), literal(np.array([[1, 0.5]]))
    ('np.full((40, 2), 1.0)', 'np.array([[1.0, 0.5]])')
    """
    plain = values if values.dtype.kind == "i" else values.astype(float)
    flat = plain.reshape(-1)
    if not flat.size or (flat.size > 4 and (flat == flat[0]).all()):
        return f"np.full({plain.shape}, {flat[0].item() if flat.size else plain.dtype.type(0).item()})"
    if flat.size > 16 and np.count_nonzero(flat) < flat.size / 4 and plain.dtype.kind == "f":
        at = np.flatnonzero(flat)
        return f"np.bincount({at.tolist()}, {flat[at].tolist()}, {flat.size}).reshape{plain.shape}"
    return f"np.array({plain.tolist()})"


def write_script(
    description: Description, case: Case, request: Request, failure: Failure, earlier: Sequence[Request], setup: Setup
) -> str:
    setup = replace(setup, has_margins=setup.has_margins and description.has_layouts)
    lines = _preamble(description, case, [*earlier, request], setup)
    for call in earlier:
        lines += _dtype_hook(description, call) + _tensors(call, setup.has_margins)
        lines += ["with contextlib.suppress(Exception):", *_indented(_call(description, call)), ""]
    if setup.hang_seconds:
        lines.append(f"faulthandler.dump_traceback_later({setup.hang_seconds}, exit=True)")
    body = _dtype_hook(description, request) + _tensors(request, setup.has_margins)
    if setup.has_poisoned_heap:
        body.append(f"poison_heap({block_sizes(request.result_sizes, case.precision.storage.itemsize)})")
    call_lines = _call(description, request, failure) + _wait(description)
    if failure.kind == "modified_input":
        contents = "[str(memory.tolist()) for _, memory, _ in blocks.values()]"
        body += [f"before = {contents}", *call_lines, f"assert before == {contents}"]
    elif case.demand == "refuse":
        body += ["try:", *_indented(call_lines), "except Exception:", "    pass", "else:"]
        body.append(f"    raise AssertionError({case.about!r})")
    else:
        body += call_lines + (_assertion(case, request, failure) if case.is_judged else [])
    if setup.tries > 1:
        body = [f"for _ in range({setup.tries}):  # it does not fail every time", *_indented(body)]
    return "\n".join(lines + body) + "\n"


def _indented(lines: Sequence[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def _dtype_hook(description: Description, request: Request) -> list[str]:
    return [f"backend.ON_DTYPE({request.dtype!r})"] * description.has_dtype_hook


def _tensors(request: Request, is_placed: bool) -> list[str]:
    lines = []
    for name, (values, layout) in request.tensors.items():
        if layout == CONTIGUOUS and not is_placed:
            lines.append(f"{name} = array({literal(values)})")
        else:
            place = placement(values.shape, layout)
            margin = FAR_INDEX if values.dtype.kind == "i" else f"np.{request.margins[name]}"
            lines.append(
                f"{name} = strided({name!r}, {literal(values)}, {place.strides}, {place.offset}, {margin})  # {layout}"
            )
    return lines


def _preamble(description: Description, case: Case, requests: Sequence[Request], setup: Setup) -> list[str]:
    tensors = [tensor for request in requests for tensor in request.tensors.values()]
    (framework, _, device), dtype = description.arrays.partition(":"), case.precision.storage.name
    imports, xp = ["import numpy as np"], {"numpy": "np", "jax": "jax.numpy"}.get(framework, framework)
    if len(requests) > 1:
        imports.append("import contextlib")
    imports += ["import ctypes"] * setup.has_poisoned_heap + ["import faulthandler"] * bool(setup.hang_seconds)
    if not all(np.isfinite(values.astype(float)).all() for values, _ in tensors):
        imports.append("from math import inf, nan")
    if framework != "numpy":
        imports.append(f"import {framework}")
    if dtype == "bfloat16" and framework != "torch":
        imports.append("import ml_dtypes  # lets NumPy find bfloat16 by name")
    if framework == "torch" and len(requests) > 2:
        # Or torch.compile would go eager after a few shapes, as it does not in a check.
        imports += [
            "import torch._dynamo",
            "torch._dynamo.config.recompile_limit = 1000",
            "torch._dynamo.config.accumulated_recompile_limit = 1000",
        ]
    if dtype == "float64" and framework == "jax":
        imports.append('jax.config.update("jax_enable_x64", True)')
    imports += _import_backend(description)

    kind = f"torch.{dtype}" if framework == "torch" else repr(dtype)
    if any(values.dtype.kind == "i" for values, _ in tensors):
        kind = f"None if values.dtype.kind == 'i' else {kind}"
    make = f"{xp}.array(np.asarray(values, {kind}))"
    if framework in ("numpy", "torch"):
        make = f"np.array(values, {kind})"
    if framework == "torch":
        make = f"torch.tensor(values, dtype={kind}, device={device or 'cpu'!r})"
    lines = [*imports, "", "def array(values):", f"    return {make}", ""]
    if setup.has_margins or any(layout != CONTIGUOUS for _, layout in tensors):
        lines.append(
            _STRIDED.format(margin=MARGIN, view=_TORCH_VIEW if framework == "torch" else _NUMPY_VIEW.format(xp=xp))
        )
    if setup.has_poisoned_heap:
        block = "cupy.full(size, 255, np.uint8)" if framework == "cupy" else "np.full(size, 255, np.uint8)"
        if framework == "torch" and description.device != "cpu":
            block = f"torch.full((size,), 255, dtype=torch.uint8, device={device!r})"
        lines.append(_POISON.format(block=block))
    return lines


def _import_backend(description: Description) -> list[str]:
    if not description.module.startswith("/"):
        return ["import pkgutil", f"backend = pkgutil.resolve_name({description.module!r})"]
    path = Path(description.module)
    has_own_name = description.imported_as == path.stem
    search = f"sys.path.insert(0, {str(path.parent)!r})" if has_own_name else f"sys.path.append({str(path.parent)!r})"
    if not (description.uses_multiprocessing and has_own_name):
        load = f"backend = types.SimpleNamespace(**runpy.run_path({description.module!r}))"
        return ["import runpy, sys, types", search, load]
    return [
        "import importlib, sys",
        'globals().pop("__file__", None)  # or each process that the backend spawns would run this script again',
        search,
        f"backend = importlib.import_module({path.stem!r})",
    ]


def _wait(description: Description) -> list[str]:
    """A device reports a fault only when it is waited for."""
    if description.arrays == "cupy":
        return ["cupy.cuda.runtime.deviceSynchronize()"]
    if description.arrays == "jax":
        return ["jax.block_until_ready(jax.live_arrays())"]
    return [f"torch.accelerator.synchronize({description.device!r})"] * (description.device != "cpu")


def _call(description: Description, request: Request, failure: Failure | None = None) -> list[str]:
    """Names each output, and a dict of `gradients`."""
    framework = description.arrays.partition(":")[0]
    keywords = [f"{k}={k if k in request.tensors else repr(value)}" for k, value in request.keywords.items()]
    arguments = ", ".join([*request.positional, *keywords])
    forward, leaves = f"backend.{request.operator}({arguments})", ", ".join(request.wanted)
    if request.usage == "inference":
        return ["with torch.no_grad():", *_indented(_unpacked(request, forward))]
    if not request.wanted:
        return _unpacked(request, forward)
    if f"{request.operator}_backward" in description.signatures or framework not in ("torch", "jax"):
        return [f"gradients = backend.{request.operator}_backward(grad, {arguments})"]
    after: list[str] = []
    if framework == "torch":
        unused = "allow_unused" if failure and failure.kind == "missing" else "materialize_grads"
        lines = [f"[{leaves}] = leaves = [leaf.detach().requires_grad_() for leaf in [{leaves}]]"]
        lines += _unpacked(request, forward)
        if request.usage == "twice":
            others = ", ".join("-" * (name in request.plain_data) + name for name in request.wanted)
            lines.append(f"[{leaves}] = others = [leaf.detach().requires_grad_() for leaf in [{others}]]")
            lines.append(f"second = {forward}")
            after = ["(second[0] if isinstance(second, (tuple, list)) else second).backward(2 * grad, inputs=others)"]
        results = f"torch.autograd.grad({request.outputs[0]}, leaves, grad, {unused}=True)"
    else:
        lines = [f"def forward({leaves}):", *_indented(_unpacked(request, forward))]
        lines += [f"    return {request.outputs[0]}, [{', '.join(request.outputs)}]"]
        lines += [f"_, pull_back, [{', '.join(request.outputs)}] = jax.vjp(forward, {leaves}, has_aux=True)"]
        results = "pull_back(grad)"
    if failure and failure.tensor in request.outputs:
        return lines
    return [*lines, f"gradients = dict(zip({list(request.wanted)}, {results}))", *after]


def _unpacked(request: Request, forward: str) -> list[str]:
    names = ", ".join(request.outputs)
    if len(request.outputs) == 1:
        return [f"{names} = {forward}"]
    unpack = f"{names} = (*outputs, None)[:{len(request.outputs)}]"
    return [f"outputs = {forward}", f"{unpack} if isinstance(outputs, (tuple, list)) else (outputs, None)"]


def _assertion(case: Case, request: Request, failure: Failure) -> list[str]:
    name, is_gradient = failure.tensor or request.outputs[0], failure.tensor not in (None, *request.outputs)
    if is_gradient and name[1:] not in request.wanted:
        names = [name for name in request.wanted if name in request.positional] or list(request.wanted)
        return [f"assert any(gradients[name] is not None for name in {names})"] * (failure.kind == "missing")
    result = f"gradients[{name[1:]!r}]" if is_gradient else name
    if element := failure.element:
        observed = " + ".join(f"float({result}{list(index)})" for index in (element.index, *element.also))
        check = f"abs(observed - {element.expected!r}) <= {element.bound + element.slack!r}"
        if element.alternatives or np.isinf(element.expected):
            check = f"observed in {(element.expected, *element.alternatives)}"
        return [f"observed = {observed}", f"assert {check}, observed"]
    if failure.kind == "dtype":
        is_integer = not is_gradient and case.call.operator.spec.outputs[name].type == "int"
        dtype = "int64" if is_integer else case.precision.storage.name
        return [f"assert str({result}.dtype).removeprefix('torch.') == {dtype!r}, {result}.dtype"]
    if failure.kind == "missing":
        return [f"assert isinstance({result}, type({request.positional[0]})), {result}"]
    shape = case.call.shapes[name[1:] if is_gradient else name]
    return [f"assert tuple({result}.shape) == {shape}, {result}.shape"]
