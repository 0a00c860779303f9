"""Kernels that are the NumPy backend with a few lines changed.

An entry in faults.yaml or correct.yaml has Python snippets, which see the arguments and the spec's
sizes by name: `when` says whether the others apply, `arguments` rebinds arguments for both passes,
`forward` changes `y`, and `backward` changes the gradients `g`. `run(**changes)` and
`back(**changes)` call the right kernel, and `memo` is a dict that outlives the call.
"""

from dataclasses import dataclass
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import parts
import scipy.fft
import yaml

import convspec.backends.numpy as right
from convspec.spec.model.catalog import operator_named

HERE = Path(__file__).parent


@dataclass(frozen=True)
class Kernel:
    kind: str
    op: str
    about: str
    dtype: str = "float32"
    supports: str = ""
    when: str = "True"
    arguments: str = ""
    forward: str = ""
    backward: str = ""
    mutation: tuple[str, int] | None = None
    """A module of the NumPy backend, and the number of a mutation in it."""

    def __str__(self) -> str:
        return f"{self.op}: {self.about}"

    def write(self, path: Path) -> str:
        """Saves it as a backend file."""
        path.write_text(
            f"import sys\nsys.path.append({str(HERE)!r})\nfrom kernels import Kernel\n"
            f"globals().update({self!r}.as_backend())\n"
        )
        return str(path)

    def as_backend(self) -> dict[str, Any]:
        backend, operator, memo = right, operator_named(self.op), dict[Any, Any]()
        if self.mutation:
            from mutants import mutated_backend

            backend = mutated_backend(*self.mutation)
        forward, backward = (getattr(backend, self.op + suffix) for suffix in ("", "_backward"))

        def call(snippet: str, arguments: dict[str, Any]) -> Any:
            is_backward = "grad" in arguments
            shapes = {
                k: v.shape
                for k, v in arguments.items()
                if k in operator.spec.inputs and v is not None
            }
            attributes = {key: arguments[key] for key in operator.spec.attributes}
            scope: dict[str, Any] = {**operator.bind(shapes, attributes).values, **arguments}
            scope |= vars(parts) | {"np": np, "scipy": scipy, "right": right, "memo": memo}
            scope["run"] = lambda **changes: forward(
                **{k: scope[k] for k in arguments if k != "grad"} | changes
            )
            scope["back"] = lambda **changes: backward(**{k: scope[k] for k in arguments} | changes)
            applies = (is_backward or "grad" not in self.when) and eval(self.when, scope)
            exec(self.arguments if applies else "", scope)
            results = scope["back" if is_backward else "run"]()
            names = ["g"] if is_backward else ["y", *list(operator.spec.outputs)[1:]]
            scope.update(zip(names, results if len(names) > 1 else [results]))
            exec(snippet if applies else "", scope)
            return tuple(scope[name] for name in names) if len(names) > 1 else scope[names[0]]

        def function(snippet: str, positional: tuple[str, ...]) -> Any:
            return lambda *tensors, **keywords: call(
                snippet, dict(zip(positional, tensors)) | keywords
            )

        return {
            "DTYPES": [self.dtype],
            "SUPPORTS": {self.op: self.supports},
            self.op: function(self.forward, operator.required_inputs),
            f"{self.op}_backward": function(self.backward, ("grad", *operator.required_inputs)),
        }


@cache
def listed(name: str) -> list[Kernel]:
    by_kind = yaml.safe_load((HERE / f"{name}.yaml").read_text())
    return [Kernel(kind, **entry) for kind, entries in by_kind.items() for entry in entries]
