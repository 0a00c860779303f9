"""The `list`, `show` and `lint` commands."""

import textwrap
from collections.abc import Iterable
from pathlib import Path

from convspec.conformance.linting.lint import lint
from convspec.conformance.project import project_settings
from convspec.conformance.report.formats.terminal import output_console, print_table, say
from convspec.conformance.report.tables import Cell, Table
from convspec.spec.model.catalog import Catalog, built_in, read_operators, select
from convspec.spec.model.operator import Operator
from convspec.spec.model.schema import Input, Output
from convspec.spec.pages.starter import attribute_type


def project_catalog(specs: list[Path]) -> Catalog:
    return {
        **built_in(),
        **read_operators(*map(Path, project_settings({"spec": specs}, Path.cwd()).spec)),
    }


def lint_all(specs: list[Path]) -> int:
    console = output_console()
    is_sound = True
    for operator in read_operators(*specs).values():
        problems = lint(operator)
        spec = operator.spec
        checked = (
            f"examples: {len(operator.examples)}, gradients: {len(spec.gradients)}, laws: "
            f"{len(spec.laws)}"
        )
        say(
            console,
            "\n".join(problems) or f"{operator.name} is sound ({checked})",
            "red" if problems else "",
        )
        is_sound &= not problems
    return 0 if is_sound else 1


def list_all(specs: list[Path]) -> None:
    rows = (
        [op.name, ", ".join(op.required_inputs), op.spec.about]
        for op in project_catalog(specs).values()
    )
    print_table(
        output_console(),
        Table(["operator", "tensors", "what it does"], [list(map(Cell, r)) for r in rows], []),
    )


def describe(name: str, specs: list[Path]) -> None:
    console = output_console()
    operators = select(project_catalog(specs), [name])
    for operator in operators:
        say(console, operator.signature, "bold")
    say(console, f"\n{operators[0].spec.about}")
    for heading, lines in _sections(operators):
        if text := "\n".join(line.rstrip() for line in lines):
            say(console, f"\n{heading}", "bold")
            say(console, textwrap.indent(text, "  "))


def _tensor(name: str, tensor: Input | Output) -> str:
    parts = [f"{name}: [{tensor.shape}]"]
    if tensor.type == "int":
        parts.append("int64")
    if tensor.optional:
        parts.append("optional")
    return ", ".join(parts) + _about(tensor.about)


def _about(text: str) -> str:
    return f"  ({text})" if text else ""


def _sections(operators: list[Operator]) -> Iterable[tuple[str, Iterable[str]]]:
    spec = operators[0].spec
    family = operators[0].family
    yield "Notes", [*spec.notes, *([f"Source: {spec.source}."] if spec.source else [])]
    yield (
        "Dimensions",
        (f"{'*' * d.per_axis}{name}: {d.about}" for name, d in spec.dimensions.items()),
    )
    yield "Inputs", map(_tensor, spec.inputs, spec.inputs.values())
    yield "Outputs", map(_tensor, spec.outputs, spec.outputs.values())
    yield (
        "Attributes",
        (f"{name}: {attribute_type(a)}{_about(a.about)}" for name, a in spec.attributes.items()),
    )
    yield "Sizes", (f"{name} = {text}" for name, text in spec.sizes.items())
    yield "Rules", (f"{name}: {text}" for name, text in (spec.rules | spec.data_rules).items())
    yield "Indices", [", ".join(f"{name} < {length}" for name, length in spec.indices.items())]
    yield "Forward", [spec.forward]
    yield "Gradients", spec.gradients.values()
    yield (
        "Helpers",
        (
            f"{name}({', '.join(h.parameters)}) = {h.body.text}"
            for name, h in family.helpers_used.items()
        ),
    )
    yield "Laws", (f"{name}: {law.about}" for name, law in spec.laws.items())
    examples = {example.about: example for operator in operators for example in operator.examples}
    yield (
        "Examples",
        (
            f"{example.about}\n  {_assignments(example.arguments)}\n"
            f"  gives {_assignments(example.outputs)}"
            for example in examples.values()
        ),
    )
    workloads = [workload for operator in operators for workload in operator.workloads]
    yield (
        "Workloads",
        (f"{workload.about}: {_assignments(workload.values)}" for workload in workloads),
    )


def _assignments(values: dict[str, object]) -> str:
    return ", ".join(f"{name}={value!r}" for name, value in values.items())
