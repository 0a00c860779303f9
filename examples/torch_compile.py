"""torch.compile's kernels, forward and backward.

convspec check examples/torch_compile.py --budget 5m

convspec keeps torch.compile from going eager after a few shapes, so each case is compiled, which
takes seconds.
"""

from collections.abc import Callable
from functools import wraps
from typing import Any

import torch
from torch._inductor.compile_fx import compile_fx

import convspec.backends.torch as eager

ARRAYS = "torch"

graph_runs = 0


def counting_inductor(graph: Any, example_inputs: Any) -> Callable[..., Any]:
    kernel = compile_fx(graph, example_inputs)

    def run(*inputs: Any) -> Any:
        global graph_runs
        graph_runs += 1
        return kernel(*inputs)

    return run


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    @wraps(function)
    def call(*tensors: Any, **keywords: Any) -> Any:
        before = graph_runs
        result = torch.compile(function, backend=counting_inductor, fullgraph=True, dynamic=False)(
            *tensors, **keywords
        )
        # The environment can still switch compilation off, as TORCHDYNAMO_DISABLE does.
        if graph_runs == before:
            raise RuntimeError("torch.compile fell back to eager mode")
        return result

    return call


# Inductor generates its own code for these, where for convolutions it calls the same library as
# eager mode.
affine_grid2d = compiled(eager.affine_grid2d)
grid_sample2d = compiled(eager.grid_sample2d)
max_pool2d = compiled(eager.max_pool2d)
max_unpool2d = compiled(eager.max_unpool2d)
resize1d = compiled(eager.resize1d)
resize2d = compiled(eager.resize2d)
