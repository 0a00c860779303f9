"""Writes a script that shows a failure with nothing but the backend and its own array library."""

from collections.abc import Iterable, Mapping, Sequence
from dataclasses import replace
from math import prod

import numpy as np

from convspec.backends.layouts import CONTIGUOUS, FAR_INDEX, placement
from convspec.backends.loading import Description
from convspec.conformance.cases.case import Case
from convspec.conformance.cases.sharp_data import LONGEST_WRITTEN_OUT, SeededData, seeded
from convspec.conformance.judging.failure import GRADIENTS, Element, Failure
from convspec.conformance.reproducers.preamble import (
    ScriptOptions,
    dtype_literal,
    library_of,
    preamble,
    source_of,
)
from convspec.conformance.worker.memory import block_sizes
from convspec.conformance.worker.protocol import Request, Tiling
from convspec.spec.arguments import BACKWARD
from convspec.spec.numerics.precision import Array, DType

# Up to this many elements, a list is easier to read than a call that makes it.
_LONGEST_REPEATED_LIST = 4
_LONGEST_SPARSE_LIST = 16
# A non-zero element takes an index and a value, and a zero a few characters.
_SPARSE_SHARE = 1 / 4


def write_script(
    description: Description,
    case: Case,
    request: Request,
    failure: Failure,
    earlier: Sequence[Request],
    options: ScriptOptions,
) -> str:
    has_margins = options.has_margins and description.has_layouts and not request.is_huge
    options = replace(options, has_margins=has_margins)
    dtype = case.precision.storage
    sources = _sources(case, request)
    lines = preamble(description, [*earlier, request], dtype, options)
    lines += [source_of(seeded)] if sources else []
    for call in earlier:
        lines += _arguments(description, call, dtype, options, {})
        lines += ["with contextlib.suppress(Exception):", *_indented(_call(description, call)), ""]
    if options.hang_seconds:
        lines.append(f"faulthandler.dump_traceback_later({options.hang_seconds}, exit=True)")
    body = _arguments(description, request, dtype, options, sources)
    if options.has_poisoned_heap:
        body.append(f"poison_heap({block_sizes(request.results)})")
    call_lines = _call(description, request, failure)
    if request.usage == "queued":
        call_lines = _queued(description, request, failure, call_lines)
    call_lines += _wait(description)
    if failure.kind == "modified_input":
        contents = "[str(memory.tolist()) for _, memory, _ in blocks.values()]"
        body += [f"before = {contents}", *call_lines, f"assert before == {contents}"]
    elif case.demand == "refuse":
        body += ["try:", *_indented(call_lines), "except Exception:", "    pass", "else:"]
        body.append(f"    raise AssertionError({case.about!r})")
    else:
        body += call_lines + (_assertion(case, request, failure) if case.is_judged else [])
    if options.tries > 1:
        loop = f"for _ in range({options.tries}):  # it does not fail every time"
        body = [loop, *_indented(body)]
    return "\n".join(lines + body) + "\n"


def _sources(case: Case, request: Request) -> dict[str, SeededData]:
    """For the large tensors that still hold what their seeds gave."""
    return {
        name: source
        for name, source in case.sources.items()
        if name in request.tensors
        and prod(source.shape) > LONGEST_WRITTEN_OUT
        and np.array_equal(
            source.values().astype(case.precision.storage), request.tensors[name].values
        )
    }


def _indented(lines: Iterable[str]) -> list[str]:
    return [f"    {line}" for line in lines]


def literal(values: Array) -> str:
    """A short NumPy expression for the values.

    >>> literal(np.ones((40, 2))), literal(np.array([[1, 0.5]]))
    ('np.full((40, 2), 1.0)', 'np.array([[1.0, 0.5]])')
    """
    plain = values if values.dtype.kind == "i" else values.astype(float)
    flat = plain.reshape(-1)
    if not flat.size:
        return f"np.full({plain.shape}, {plain.dtype.type(0).item()})"
    if flat.size > _LONGEST_REPEATED_LIST and (flat == flat[0]).all():
        return f"np.full({plain.shape}, {flat[0].item()})"
    at = np.flatnonzero(flat)
    is_sparse = flat.size > _LONGEST_SPARSE_LIST and at.size < _SPARSE_SHARE * flat.size
    if is_sparse and plain.dtype.kind == "f":
        return f"np.bincount({at.tolist()}, {flat[at].tolist()}, {flat.size}).reshape{plain.shape}"
    return f"np.array({plain.tolist()})"


def _arguments(
    description: Description,
    request: Request,
    usual_dtype: DType,
    options: ScriptOptions,
    sources: Mapping[str, SeededData],
) -> list[str]:
    lines = [f"backend.ON_DTYPE({request.dtype!r})"] if description.has_dtype_hook else []
    for name, tensor in request.tensors.items():
        values = f"seeded{tuple(sources[name])}" if name in sources else literal(tensor.values)
        if tensor.shape != tensor.values.shape:
            # Narrowed before it is repeated, as it may fill much of the memory.
            # NumPy itself has no bfloat16, and float32 holds its values exactly.
            name_in_numpy = tensor.dtype.name.replace("bfloat16", "float32")
            values = f"{values}.astype({name_in_numpy!r})"
            values = f"repeated({values}, {tensor.shape}, {request.order})"
        dtype = (
            "" if tensor.dtype == usual_dtype else f", {dtype_literal(description, tensor.dtype)}"
        )
        if tensor.layout == CONTIGUOUS and not options.has_margins:
            lines.append(f"{name} = array({values}{dtype})")
            continue
        place = placement(tensor.shape, tensor.layout)
        margin = FAR_INDEX if tensor.dtype.kind == "i" else f"np.{tensor.margin}"
        arguments = f"{name!r}, {values}, {place.strides}, {place.offset}, {margin}{dtype}"
        lines.append(f"{name} = strided({arguments})  # {tensor.layout}")
    return lines


def _wait(description: Description) -> list[str]:
    """A device reports a fault only when it is waited for."""
    if description.arrays == "cupy":
        return ["cupy.cuda.runtime.deviceSynchronize()"]
    if description.arrays == "jax":
        return ["jax.block_until_ready(jax.live_arrays())"]
    if description.device != "cpu":
        return [f"torch.accelerator.synchronize({description.device!r})"]
    return []


def _queued(
    description: Description, request: Request, failure: Failure, call_lines: list[str]
) -> list[str]:
    """As worker/queueing.py makes the call."""
    is_torch = library_of(description) == "torch"
    copy = ".detach().clone()" if is_torch else ".copy()"
    ballast = "cupy.empty(2**26, 'float32')"
    if is_torch:
        ballast = f"torch.empty(2**26, device={description.device!r})"
    results = " = ".join([*request.outputs, "outputs", "gradients"])
    dropped = f"{results} = None  # the memory that is reused must not hold the right results"
    lines = [
        f"inputs, ballast = [{', '.join(request.plain_data)}], {ballast}",
        f"originals = [tensor{copy} for tensor in inputs]",
        "for tensor in inputs:",
        "    tensor[...] = 0",
        *[dropped, *call_lines, dropped],
        *_wait(description),
        "for _ in range(200):  # keeps the stream busy",
        "    ballast[...] = 0",
        "for tensor, original in zip(inputs, originals):",
        "    tensor[...] = original",
        *call_lines,
    ]
    if failure.kind != "value" or failure.tensor is None:
        return lines
    result = failure.tensor
    if result not in request.outputs:
        result = f"gradients[{result.removeprefix('d')!r}]"
    return [*lines, f"{result} = {result}{copy}  # the next work on the stream"]


def _call(description: Description, request: Request, failure: Failure | None = None) -> list[str]:
    """Names each output, and a dict of `gradients`."""
    keywords = [
        f"{name}={name if name in request.tensors else repr(value)}"
        for name, value in request.keywords.items()
    ]
    arguments = ", ".join([*request.positional, *keywords])
    forward = f"backend.{request.operator}({arguments})"
    if request.usage == "inference":
        return ["with torch.no_grad():", *_indented(_unpacked(request, forward))]
    if not request.has_backward:
        return _unpacked(request, forward)
    library = library_of(description)
    function = request.operator + BACKWARD
    if function in description.signatures or library not in ("torch", "jax"):
        return [f"gradients = backend.{function}(grad, {arguments})"]
    if library == "torch":
        recording, backward = _through_autograd(request, forward, failure)
    else:
        recording, backward = _through_vjp(request, forward)
    # An output that is wrong while gradients are recorded shows without the backward pass.
    return recording if failure and failure.tensor in request.outputs else recording + backward


def _gradient_dict(request: Request, gradients: str) -> str:
    return f"gradients = dict(zip({list(request.wanted)}, {gradients}))"


def _through_autograd(
    request: Request, forward: str, failure: Failure | None
) -> tuple[list[str], list[str]]:
    names = ", ".join(request.wanted)

    def as_leaves(name: str, tensors: str) -> str:
        return f"[{names}] = {name} = [leaf.detach().requires_grad_() for leaf in [{tensors}]]"

    recording = [as_leaves("leaves", names), *_unpacked(request, forward)]
    unused = "allow_unused" if failure and failure.kind == "missing" else "materialize_grads"
    gradients = f"torch.autograd.grad({request.outputs[0]}, leaves, grad, {unused}=True)"
    backward = [_gradient_dict(request, gradients)]
    if request.usage == "twice":
        others = (f"-{name}" if name in request.plain_data else name for name in request.wanted)
        recording += [as_leaves("others", ", ".join(others)), f"second = {forward}"]
        second = "(second[0] if isinstance(second, (tuple, list)) else second)"
        backward.append(f"{second}.backward(2 * grad, inputs=others)")
    return recording, backward


def _through_vjp(request: Request, forward: str) -> tuple[list[str], list[str]]:
    leaves = ", ".join(request.wanted)
    outputs = ", ".join(request.outputs)
    recording = [
        f"def forward({leaves}):",
        *_indented(_unpacked(request, forward)),
        f"    return {request.outputs[0]}, [{outputs}]",
        f"_, pull_back, [{outputs}] = jax.vjp(forward, {leaves}, has_aux=True)",
    ]
    return recording, [_gradient_dict(request, "pull_back(grad)")]


def _unpacked(request: Request, forward: str) -> list[str]:
    names = ", ".join(request.outputs)
    if len(request.outputs) == 1:
        return [f"{names} = {forward}"]
    unpack = f"{names} = (*outputs, None)[:{len(request.outputs)}]"
    return [
        f"outputs = {forward}",
        f"{unpack} if isinstance(outputs, (tuple, list)) else (outputs, None)",
    ]


def _assertion(case: Case, request: Request, failure: Failure) -> list[str]:
    tensor = failure.tensor or request.outputs[0]
    result = tensor
    if tensor == GRADIENTS:
        if failure.kind != "missing":
            return []
        names = [name for name in request.wanted if name in request.positional]
        names = names or list(request.wanted)
        return [f"assert any(gradients[name] is not None for name in {names})"]
    if tensor not in request.outputs:
        tensor = tensor.removeprefix("d")
        result = f"gradients[{tensor!r}]"
    if failure.element:
        return _element_assertion(
            result, failure.element, request.tilings.get(tensor), request.order
        )
    if failure.kind == "dtype":
        dtype = case.operator.dtype_of(tensor, case.precision).name
        return [f"assert str({result}.dtype).removeprefix('torch.') == {dtype!r}, {result}.dtype"]
    if failure.kind == "missing":
        return [f"assert isinstance({result}, type({request.positional[0]})), {result}"]
    return [f"assert tuple({result}.shape) == {case.call.shapes[tensor]}, {result}.shape"]


def _element_assertion(
    result: str, element: Element, tiling: Tiling | None, order: int
) -> list[str]:
    indices = (element.index, *element.also)
    observed = " + ".join(f"float({result}{list(index)})" for index in indices)
    check = f"abs(observed - {element.expected!r}) <= {element.bound + element.slack!r}"
    if element.alternatives or np.isinf(element.expected):
        check = f"observed in {(element.expected, *element.alternatives)}"
    if tiling and not element.also:
        return [
            *_copies_of(result, element.index, tiling, order),
            "for observed in (float(copies.min()), float(copies.max())):",
            f"    assert {check}, observed",
        ]
    return [f"observed = {observed}", f"assert {check}, observed"]


def _copies_of(result: str, index: Sequence[int], tiling: Tiling, order: int) -> list[str]:
    """Lines that gather every copy of one element."""
    axes = list(zip(index, tiling.shape, tiling.part))
    subscript = (":" if distinct < length else str(at) for at, length, distinct in axes)
    lines = [f"copies = {result}[{', '.join(subscript)}]"]
    tiled = [(at, length, distinct) for at, length, distinct in axes if distinct < length]
    for axis, (at, length, distinct) in enumerate(tiled):
        mask = f"item_order({length}, {distinct}, {order}) == {at}"
        lines.append(f"copies = copies[{':, ' * axis}{mask}]")
    return lines
