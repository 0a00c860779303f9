"""Runs one ONNX node in ONNX Runtime."""

import os
from functools import lru_cache
from typing import Any

import numpy as np
from onnx import helper

from convspec.backends.arrays import require
from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.numerics.precision import Array

# Only the variable, set before the import, keeps the uploader from starting.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"
runtime = require("onnxruntime", "onnx")
runtime.disable_telemetry_events()
runtime.set_default_logger_severity(4)

Tensor = Any

_OPSET, _IR_VERSION = 22, 10
_OLDER_OPSETS = {"RoiAlign": 21, "MaxRoiPool": 21}
"""ONNX Runtime has no kernel for their version 22, which only adds bfloat16."""
_CPU = "CPUExecutionProvider"
_providers = [_CPU]
# By default it rounds float32 operands to TF32.
_PROVIDER_OPTIONS = {"CUDAExecutionProvider": {"use_tf32": "0"}}


def use_provider(name: str) -> None:
    """`cuda` or `CUDAExecutionProvider`, in any letter case."""
    available = {
        full.removesuffix("ExecutionProvider").lower(): full
        for full in runtime.get_available_providers()
    }
    if (short := name.lower().removesuffix("executionprovider")) not in available:
        raise ConvspecError(
            f"this ONNX Runtime has no provider {name!r}. {suggest(short, available)}"
        )
    _providers[:] = [available[short]]
    _session.cache_clear()


@lru_cache(maxsize=16)
def _session(
    op: str, dtypes: tuple[Any, ...], outputs: int, attributes: tuple[tuple[str, Any], ...]
) -> Any:
    names = [f"input{number}" if dtype is not None else "" for number, dtype in enumerate(dtypes)]
    results = [f"output{number}" for number in range(outputs)]
    inputs = [
        helper.make_tensor_value_info(name, helper.np_dtype_to_tensor_dtype(dtype), None)
        for name, dtype in zip(names, dtypes)
        if name
    ]
    node = helper.make_node(op, names, results, **dict(attributes))
    graph = helper.make_graph(
        [node], op, inputs, [helper.make_empty_tensor_value_info(name) for name in results]
    )
    model = helper.make_model(
        graph,
        opset_imports=[helper.make_opsetid("", _OLDER_OPSETS.get(op, _OPSET))],
        ir_version=_IR_VERSION,
    )
    options = runtime.SessionOptions()
    options.intra_op_num_threads = int(os.environ.get("OMP_NUM_THREADS", "0").partition(",")[0])
    options.add_session_config_entry("session.force_spinning_stop", "1")
    # Otherwise the CPU would answer for a provider that lacks the operator.
    options.add_session_config_entry(
        "session.disable_cpu_ep_fallback", str(int(_providers != [_CPU]))
    )
    try:
        return runtime.InferenceSession(
            model.SerializeToString(),
            options,
            _providers,
            [_PROVIDER_OPTIONS.get(name, {}) for name in _providers],
            enable_fallback=False,
        )
    except Exception as error:
        if "NOT_IMPLEMENTED" in str(error) or "fallback to CPU EP" in str(error):
            raise NotImplementedError(f"{_providers[0]} has no {op} in {dtypes[0]}") from error
        raise


def run_node(op: str, *inputs: Array | None, outputs: int = 1, **attributes: Any) -> Any:
    """An absent input is None."""
    session = _session(
        op,
        tuple(None if a is None else a.dtype for a in inputs),
        outputs,
        tuple(attributes.items()),
    )
    results = session.run(
        None, {f"input{n}": np.ascontiguousarray(a) for n, a in enumerate(inputs) if a is not None}
    )
    return results[0] if outputs == 1 else results
