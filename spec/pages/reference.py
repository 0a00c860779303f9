"""A Markdown page for each operator family, from its spec file alone."""

import re
import textwrap
from collections.abc import Iterator, Sequence
from typing import Any

import numpy as np

from convspec.spec.errors import ArgumentError
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Example, Figure, Input, Output
from convspec.spec.pages import latex
from convspec.spec.pages.figures import as_svg
from convspec.spec.pages.starter import attribute_type, starter_functions
from convspec.spec.pages.tracing import trace
from convspec.spec.text import markdown_block, markdown_code, markdown_table, markdown_text

_NOTATION = """\
## Reading the formulas

- Indices start at 0. A statement holds for all values of the indices that it uses.
- Results start at zero. `+=` adds, so terms that reach the same element are summed.
- Reading outside a tensor gives 0, and writing outside one does nothing. Division by zero gives 0.
- Sizes and attributes with one value for each spatial axis are computed axis by axis. In a
  subscript, a bold name, or an expression after a star, stands for all its axes in turn. `axis` is
  (0, 1, ...), and `rank` counts them.
- `prod` and `sum` combine the axes. `others(v)` gives each axis the product over the other axes.
- `taps(u, reach)` are the whole numbers within `reach` (1) of the position u. `coordinate(u, L)` is
  u itself.
- `inside(t, L)` says whether t lies within the size L, and `flat(t, L)` is its row-major number.
- `step(z)` is 1 above 0 and 0 below. At 0, anything between the two sides conforms.
- `share(e)` divides e among equal maxima, in any proportions.
- In the figures, the input lies below and the output above. Darker pixels weigh more, padding is
  dashed, and orange marks sample points and bins.
"""
MARK = "<!-- Written by convspec docs; edit the spec instead. -->"
_FIGURE_SIZES = {"size": (5, 4, 6), "kernel": (3, 2, 2)}


def reference_files(operators: Sequence[Operator]) -> dict[str, str]:
    """The text of each page and figure, by relative path."""
    families: dict[str, list[Operator]] = {}
    for operator in operators:
        families.setdefault(operator.spec.name, []).append(operator)
    files: dict[str, str] = {}
    for name, members in families.items():
        figures = dict(_figures(members))
        files |= {path: svg for path, (_, svg) in figures.items()}
        captions = {path: caption for path, (caption, _) in figures.items()}
        files[_page_name(name)] = "\n\n".join(filter(None, _page(members, captions))) + "\n"
    rows = [
        [
            ", ".join(f"[{op.name}]({_page_name(name)})" for op in members),
            markdown_text(members[0].spec.about),
        ]
        for name, members in families.items()
    ]
    index = ["# Operators", "`convspec docs` writes these pages from the spec files."]
    files["index.md"] = "\n\n".join(
        [*index, markdown_table(["Operator", "What it does"], rows), _NOTATION]
    )
    return {name: f"{text}\n{MARK}\n" for name, text in files.items()}


def _page_name(family: str) -> str:
    return f"{family}{'_' * (family.lower() == 'index')}.md"


def _usual(operators: Sequence[Operator], rank: int | None = None) -> Operator:
    return min(operators, key=lambda operator: abs(operator.rank - (rank or 2)))


def _default_figures(operator: Operator) -> Iterator[Figure]:
    """For a spec that describes none: small sizes first, and then those of its examples."""
    required = {name: v for name, v in operator.variables.items() if v.default is None}
    for choice in range(3):
        values = {
            name: _FIGURE_SIZES.get(v.role, (1, 2, 4))[choice] for name, v in required.items()
        }
        yield Figure(about="With the default attributes.", values=values)
    for example in operator.examples:
        tensors = {
            name: value for name, value in example.arguments.items() if name in operator.spec.inputs
        }
        attributes = {
            name: value for name, value in example.arguments.items() if name not in tensors
        }
        call = operator.bind({name: np.shape(value) for name, value in tensors.items()}, attributes)
        yield Figure(about=example.about, values=call.variables, tensors=tensors)


def _figures(operators: Sequence[Operator]) -> Iterator[tuple[str, tuple[str, str]]]:
    spec = operators[0].spec
    file = operators[0].family.file
    for number, figure in enumerate(spec.figures or _default_figures(_usual(operators))):
        try:
            svg = as_svg(trace(_usual(operators, figure.rank), figure), figure.about, figure.bins)
        except ArgumentError as error:
            if spec.figures:
                raise file.error(("figures", number), str(error)) from None
            continue
        yield f"figures/{spec.name}-{number + 1 if spec.figures else 1}.svg", (figure.about, svg)
        if not spec.figures:
            return


def _section(title: str, *parts: str) -> list[str]:
    return [f"## {title}", *parts] if any(parts) else []


def _bullets(items: Sequence[str]) -> str:
    return "\n".join(f"- {item}" for item in items)


def _table(headings: list[str], rows: list[list[str]]) -> str:
    """Without its empty columns."""
    used = [number for number, column in enumerate(zip(*rows)) if any(column)]
    return (
        markdown_table([headings[n] for n in used], [[row[n] for n in used] for row in rows])
        if rows
        else ""
    )


def _code_cell(text: str) -> str:
    return markdown_code(text.replace("|", "/"))


def _tensor_row(name: str, tensor: Input | Output) -> list[str]:
    remarks = ["output"] * isinstance(tensor, Output) + ["int64"] * (tensor.type == "int")
    if tensor.optional:
        remarks.append(
            f"reads as {tensor.default:g} if absent"
            if isinstance(tensor, Input)
            else "may be left out"
        )
    return [
        f"`{name}`",
        _code_cell(tensor.shape),
        markdown_text("; ".join(filter(None, [*remarks, tensor.about]))),
    ]


def _page(operators: Sequence[Operator], captions: dict[str, str]) -> Iterator[str]:
    spec = operators[0].spec
    usual = _usual(operators)
    yield from (f"# {spec.name}", markdown_text(spec.about))
    signature = " / ".join(operator.name for operator in operators) + usual.signature.removeprefix(
        usual.name
    )
    # Per-axis defaults are shown once, as the signature stands for every rank.
    signature = re.sub(r"=\((\d+)(, \1)*,?\)", r"=\1", signature)
    yield markdown_block(textwrap.fill(signature, 76, subsequent_indent="    "), "python")
    if spec.source:
        yield f"Source of the definition: {markdown_text(spec.source)}."
    pictures = [(markdown_text(caption), path) for path, caption in captions.items()]
    for row in (pictures[start : start + 2] for start in range(0, len(pictures), 2)):
        yield markdown_table(
            [text for text, _ in row], [[f"![{text}]({path})" for text, path in row]]
        )
    yield from _section("Arguments", *_arguments(usual))
    yield from _formulas(usual)
    yield from _section("Edge rules", _bullets([markdown_text(note) for note in spec.notes]))
    examples = {example.about: example for operator in operators for example in operator.examples}
    yield from _section(
        "Worked examples", *(part for example in examples.values() for part in _example(example))
    )
    yield from _section("Laws", *_laws(usual))
    counterparts = [
        [
            markdown_text(framework),
            _code_cell(other.name),
            markdown_text(" ".join(other.differences) or "None."),
        ]
        for framework, other in spec.frameworks.items()
    ]
    yield from _section(
        "In other frameworks", _table(["Framework", "Name", "Differences"], counterparts)
    )
    yield from _section(
        "A backend to start from", markdown_block(starter_functions(usual), "python")
    )


def _arguments(operator: Operator) -> Iterator[str]:
    spec = operator.spec
    tensors: dict[str, Input | Output] = {**spec.inputs, **spec.outputs}
    yield _table(
        ["Tensor", "Shape", "Notes"],
        [_tensor_row(name, tensor) for name, tensor in tensors.items()],
    )
    dimensions = [
        f"`{'*' * d.per_axis}{name}` {markdown_text(d.about)}"
        for name, d in spec.dimensions.items()
    ]
    yield f"Dimensions: {'; '.join(dimensions)}."
    rows = [
        [
            f"`{name}`",
            markdown_text(attribute_type(attribute).replace(" | ", ", ")),
            "required" if attribute.default is None else _code_cell(str(attribute.default)),
            markdown_text(attribute.about),
        ]
        for name, attribute in spec.attributes.items()
    ]
    yield _table(["Attribute", "Values", "Default", "Notes"], rows)


def _formulas(operator: Operator) -> Iterator[str]:
    family = operator.family
    programs = latex.Programs(operator.spec.indices)
    sizes = [latex.definition(name, size.expression) for name, size in family.sizes.items()]
    rules = [
        line
        for rule in (*family.rules.values(), *family.data_rules.values())
        for line in programs.lines(rule)
    ]
    yield from _section(
        "Sizes and rules",
        latex.block(sizes),
        "A valid call needs:" * bool(rules),
        latex.block(rules),
    )
    ranges = ", ".join(
        f"`{name}` below {markdown_code(length)}" for name, length in operator.spec.indices.items()
    )
    introduction = f"For all {ranges}, in [this notation](index.md#reading-the-formulas):"
    yield from _section("Forward", introduction, latex.block(programs.lines(family.forward)))
    if family.gradients:
        lines = [line for formula in family.gradients.values() for line in programs.lines(formula)]
        yield from _section(
            "Gradients",
            f"With `d{family.differentiated}` the incoming gradient:",
            latex.block(lines),
        )
    helpers = [
        latex.definition(name, h.body.expression, h.parameters)
        for name, h in family.helpers_used.items()
    ]
    yield from _section("Helpers", latex.block(helpers))


def _example(example: Example) -> Iterator[str]:
    def assignments(values: dict[str, Any], prefix: str = "") -> list[str]:
        return [f"{prefix}{name} = {value!r}" for name, value in values.items()]

    lines = [*assignments(example.arguments), "# gives", *assignments(example.outputs)]
    if example.gradients:
        lines += [f"# and, with grad = {example.grad!r}", *assignments(example.gradients, "d")]
    yield from (markdown_text(example.about), markdown_block("\n".join(lines), "python"))


def _laws(operator: Operator) -> Iterator[str]:
    for law in operator.spec.laws.values():
        yield markdown_text(law.about) + f" It holds when {markdown_code(law.when)}." * bool(
            law.when
        )
        yield markdown_block(law.formula, "python")
