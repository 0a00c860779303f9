"""Writes a script that shows a failure with nothing but the backend and its own array library."""

from collections.abc import Sequence

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, FAR_INDEX, MARGIN, placement
from convspec.backends.loading import Description
from convspec.conformance.case import GRAD, Case
from convspec.conformance.judge import Failure
from convspec.conformance.protocol import Request
from convspec.spec.precision import Array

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
_TORCH_VIEW = "memory.as_strided(values.shape, strides, start)"
_NUMPY_VIEW = "{xp}.lib.stride_tricks.as_strided(memory[start:], values.shape, [s * memory.itemsize for s in strides])"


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
    description: Description, case: Case, request: Request, failure: Failure, earlier: Sequence[Request] = ()
) -> str:
    is_about_memory = bool(earlier) or failure.kind == "modified_input"
    is_about_memory |= failure.element is not None and not np.isfinite(failure.element.observed)
    is_placed = description.has_layouts and is_about_memory
    lines = _preamble(description, case, [*earlier, request], is_placed)
    for call in earlier:
        lines += _dtype_hook(description, call) + _tensors(call, is_placed)
        lines += ["with contextlib.suppress(Exception):", *(f"    {line}" for line in _call(description, call, [])), ""]
    lines += _dtype_hook(description, request) + _tensors(request, is_placed)
    call_lines = _call(description, request, list(case.call.operator.spec.outputs))
    if failure.kind == "modified_input":
        contents = "[str(memory.tolist()) for _, memory, _ in blocks.values()]"
        lines += [f"before = {contents}", *call_lines, f"assert before == {contents}"]
    elif case.demand == "refuse":
        lines += ["try:", *(f"    {line}" for line in call_lines), "except Exception:", "    pass", "else:"]
        lines.append(f"    raise AssertionError({case.about!r})")
    else:
        lines += call_lines + (_assertion(case, request, failure) if case.is_judged else [])
    return "\n".join(lines) + "\n"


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


def _preamble(description: Description, case: Case, requests: Sequence[Request], is_placed: bool) -> list[str]:
    tensors = [tensor for request in requests for tensor in request.tensors.values()]
    (framework, _, device), dtype = description.arrays.partition(":"), case.precision.storage.name
    imports, xp = ["import numpy as np"], {"numpy": "np", "jax": "jax.numpy"}.get(framework, framework)
    if len(requests) > 1:
        imports.append("import contextlib")
    if not all(np.isfinite(values.astype(float)).all() for values, _ in tensors):
        imports.append("from math import inf, nan")
    if framework != "numpy":
        imports.append(f"import {framework}")
    if dtype == "bfloat16" and framework != "torch":
        imports.append("import ml_dtypes  # lets NumPy find bfloat16 by name")
    if dtype == "float64" and framework == "jax":
        imports.append('jax.config.update("jax_enable_x64", True)')
    if description.module.startswith("/"):
        folder = description.module.rpartition("/")[0]
        imports += [
            "import runpy, sys, types",
            f"sys.path.insert(0, {folder!r})",
            f"backend = types.SimpleNamespace(**runpy.run_path({description.module!r}))",
        ]
    else:
        imports += ["import pkgutil", f"backend = pkgutil.resolve_name({description.module!r})"]

    kind = f"torch.{dtype}" if framework == "torch" else repr(dtype)
    if any(values.dtype.kind == "i" for values, _ in tensors):
        kind = f"None if values.dtype.kind == 'i' else {kind}"
    make = f"{xp}.array(np.asarray(values, {kind}))"
    if framework in ("numpy", "torch"):
        make = f"np.array(values, {kind})"
    if framework == "torch":
        make = f"torch.tensor(values, dtype={kind}, device={device or 'cpu'!r})"
    lines = [*imports, "", "def array(values):", f"    return {make}", ""]
    if is_placed or any(layout != CONTIGUOUS for _, layout in tensors):
        lines.append(
            _STRIDED.format(margin=MARGIN, view=_TORCH_VIEW if framework == "torch" else _NUMPY_VIEW.format(xp=xp))
        )
    return lines


def _call(description: Description, request: Request, outputs: list[str]) -> list[str]:
    """With no outputs named, the results are not kept."""
    framework = description.arrays.partition(":")[0]
    keywords = [f"{k}={k if k in request.tensors else repr(value)}" for k, value in request.keywords.items()]
    arguments = ", ".join([*request.positional, *keywords])
    forward = f"backend.{request.operator}({arguments})"
    if GRAD not in request.tensors:
        if len(outputs) <= 1:
            return [" = ".join([*outputs, forward])]
        unpack = f"{', '.join(outputs)} = (*outputs, None)[:{len(outputs)}]"
        return [f"outputs = {forward}", f"{unpack} if isinstance(outputs, (tuple, list)) else (outputs, None)"]
    leaves = ", ".join(request.results)
    if f"{request.operator}_backward" in description.signatures or framework not in ("torch", "jax"):
        return [f"gradients = backend.{request.operator}_backward(grad, {arguments})"]
    if len(outputs) != 1:
        forward = f"(lambda out: out[0] if isinstance(out, (tuple, list)) else out)({forward})"
    if framework == "jax":
        results = f"jax.vjp(lambda {leaves}: {forward}, {leaves})[1](grad)"
    else:
        results = f"torch.autograd.grad({forward}, leaves, grad, materialize_grads=True)"
    setup = (
        [f"[{leaves}] = leaves = [leaf.detach().requires_grad_() for leaf in [{leaves}]]"]
        if framework == "torch"
        else []
    )
    return [*setup, f"gradients = dict(zip({list(request.results)}, {results}))"]


def _assertion(case: Case, request: Request, failure: Failure) -> list[str]:
    name, is_gradient = failure.tensor or next(iter(case.outputs)), GRAD in request.tensors
    if is_gradient and name[1:] not in request.results:
        return []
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
