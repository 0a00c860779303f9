"""A backend file to start from."""

import re
import textwrap
from collections.abc import Sequence

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Attribute, Input, Output
from convspec.spec.text import one_line

_IMPORTS = {
    "numpy": "import numpy as np",
    "cupy": "import cupy as cp",
    "jax": "import jax.numpy as jnp",
}
_WIDTH = 116


def attribute_type(attribute: Attribute, rank: int | None = None) -> str:
    if attribute.type != "int":
        return " | ".join(map(repr, attribute.values)) or attribute.type
    kind = (
        "int"
        if not attribute.per_axis
        else f"tuple of {rank} int"
        if rank
        else "one int for each axis"
    )
    return f"{kind}, at least {attribute.min}"


def _comments(lines: list[str]) -> list[str]:
    return [
        wrapped
        for line in lines
        for wrapped in textwrap.wrap(
            one_line(line), _WIDTH, initial_indent="    # ", subsequent_indent="    #     "
        )
    ]


def _tensor(name: str, tensor: Input | Output, rank: int) -> str:
    shape = re.sub(
        r"\*(\w+)\b", lambda m: ", ".join(f"{m[1]}[{axis}]" for axis in range(rank)), tensor.shape
    )
    shape = re.sub(r"\brank\b", str(rank), shape)
    remarks = ["int64"] * (tensor.type == "int") + ["or None"] * tensor.optional
    return ", ".join([f"{name}: ({shape})", *remarks]) + f"; {tensor.about}" * bool(tensor.about)


def _heading(name: str, positional: Sequence[str], keywords: Sequence[str]) -> str:
    parameters = ", ".join([*positional, *(["*", *keywords] if keywords else [])])
    line = f"def {name}({parameters}):"
    return line if len(line) <= _WIDTH else f"def {name}(\n    {parameters}\n):"


def starter_functions(operator: Operator, with_backward: bool = True) -> str:
    spec = operator.spec
    rank = operator.rank
    facts = [spec.about, *(_tensor(name, tensor, rank) for name, tensor in spec.inputs.items())]
    facts += [
        f"{name}: {attribute_type(attribute, rank)}" for name, attribute in spec.attributes.items()
    ]
    facts += [f"Returns {_tensor(name, tensor, rank)}" for name, tensor in spec.outputs.items()]
    facts += [f"where {name} = {text}" for name, text in spec.sizes.items()]
    lines = [
        _heading(operator.name, operator.required_inputs, operator.keywords),
        *_comments(facts),
    ]
    lines.append('    raise NotImplementedError("call your kernel here")')
    if with_backward and spec.gradients:
        keys = ", ".join(f'"{name}": d{name}' for name in spec.gradients)
        lines += [
            "",
            "",
            _heading(
                f"{operator.name}_backward", ("grad", *operator.required_inputs), operator.keywords
            ),
        ]
        lines += _comments(
            [f"grad is shaped like {operator.family.differentiated}. Returns {{{keys}}}."]
        )
        lines += ["    # Delete this function if the kernel is forward only."]
        lines.append('    raise NotImplementedError("no backward kernel yet")')
    return "\n".join(lines) + "\n"


def starter_file(operators: Sequence[Operator], arrays: str) -> str:
    if arrays not in _IMPORTS and not re.fullmatch(r"torch(:[a-z]+(:\d+)?)?", arrays):
        raise ConvspecError(
            f"--arrays cannot be {arrays!r}. {suggest(arrays, [*_IMPORTS, 'torch', 'torch:cuda'])}"
        )
    has_autodiff = arrays not in ("numpy", "cupy")
    header = [
        '"""A convspec backend.',
        "",
        "Delete any keyword that your kernel lacks, and it stays at its default. "
        "Inputs may be strided views.",
        *(["Gradients come from autodiff, unless you define <operator>_backward."] * has_autodiff),
        '"""',
        "",
        _IMPORTS.get(arrays, "import torch"),
        "",
        f'ARRAYS = "{arrays}"',
        'DTYPES = ["float32"]  # and any of float64, tf32, float16, bfloat16',
        f"SUPPORTS = {{}}  # for a restricted kernel, "
        f'as in {{"{operators[0].name}": "{_condition(operators[0])}"}}',
    ]
    return "\n\n".join(
        ["\n".join(header) + "\n", *(starter_functions(op, not has_autodiff) for op in operators)]
    )


def _condition(operator: Operator) -> str:
    dimensions = operator.spec.dimensions
    name = next(
        (name for name in dimensions if dimensions[name].role == "channels"),
        next(iter(dimensions), "rank"),
    )
    return f"{name} % 4 == 0"
