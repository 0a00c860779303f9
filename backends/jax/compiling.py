"""Compiles each call as one program.

Every case has new shapes, so compiling is nearly all of a check's time.
"""

import inspect
from collections.abc import Callable
from functools import cache, wraps
from typing import Any

import jax

Function = Callable[..., Any]

_LARGE = 50_000
"""From this many elements on, XLA optimises as usual. That covers the large cases, and all
timings."""
_QUICK = {"xla_backend_optimization_level": 0, "xla_cpu_use_fusion_emitters": False}
_OPTIONAL_TENSORS = ("bias", "state")


@cache
def _quick_options() -> dict[str, Any]:
    try:
        jax.jit(abs, compiler_options=_QUICK)(1)
    except jax.errors.JaxRuntimeError:
        return {}  # XLA's options come and go between releases.
    return _QUICK


def _compiled(function: Function, static: list[str]) -> Function:
    @cache
    def jitted(is_large: bool) -> Any:
        return jax.jit(
            function,
            static_argnames=static,
            compiler_options=None if is_large else _quick_options(),
        )

    @wraps(function)
    def call(*tensors: Any, **keywords: Any) -> Any:
        return jitted(any(tensor.size >= _LARGE for tensor in tensors))(*tensors, **keywords)

    return call


def with_backward(forward: Function) -> tuple[Function, Function]:
    """The function and its gradient by autodiff, both compiled."""
    parameters = list(inspect.signature(forward).parameters.values())
    positional = [p.name for p in parameters if p.kind is not p.KEYWORD_ONLY]
    static = [p.name for p in parameters if p.name not in (*positional, *_OPTIONAL_TENSORS)]

    def backward(grad: Any, *tensors: Any, **keywords: Any) -> Any:
        inputs = dict(zip(positional, tensors)) | {
            k: keywords.pop(k) for k in _OPTIONAL_TENSORS if k in keywords
        }
        return jax.vjp(lambda leaves: forward(**leaves, **keywords), inputs)[1](grad)[0]

    grad = inspect.Parameter("grad", inspect.Parameter.POSITIONAL_OR_KEYWORD)
    backward.__signature__ = inspect.Signature([grad, *parameters])  # type: ignore[attr-defined]
    return _compiled(forward, static), _compiled(backward, static)
