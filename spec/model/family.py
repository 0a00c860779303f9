"""One spec file, with its formulas parsed and every name in them checked."""

import ast
import keyword
import re
from collections.abc import Collection, Mapping
from dataclasses import replace
from functools import cache
from pathlib import Path

from convspec.spec.errors import suggest
from convspec.spec.language.expressions import Evaluator, Helper
from convspec.spec.language.functions import (
    DATA_FACTS,
    DRAW_FUNCTIONS,
    STATEMENT_FUNCTIONS,
    standard_functions,
)
from convspec.spec.language.syntax import Formula, Vocabulary, parse_expression, parse_program
from convspec.spec.model.schema import SpecFile
from convspec.spec.model.yaml_file import YamlFile
from convspec.spec.numerics.arithmetic import Arithmetic

_RESERVED = ("rank", "axis", "pi")
_FUNCTIONS = dict.fromkeys(standard_functions(Arithmetic()).keys() - set(DATA_FACTS), 1)
_PROGRAM_FUNCTIONS = dict.fromkeys(STATEMENT_FUNCTIONS, 1)
_DRAW_FUNCTIONS = dict.fromkeys(DRAW_FUNCTIONS, 1)


def _costs(helpers: Mapping[str, Helper]) -> dict[str, int]:
    return _FUNCTIONS | {name: helper.body.operations for name, helper in helpers.items()}


def _parse_helpers(
    file: YamlFile, keys: tuple[str, ...], texts: Mapping[str, str], earlier: Mapping[str, Helper]
) -> dict[str, Helper]:
    """A helper may call only those before it, so none can recurse."""
    helpers = dict(earlier)
    functions = _costs(earlier) | _PROGRAM_FUNCTIONS | _DRAW_FUNCTIONS
    for heading, text in texts.items():
        match = re.fullmatch(r"(\w+)\(([\w, ]*)\)", heading)
        if not match:
            raise file.error((*keys, heading), f"a helper's key reads name(a, b), not {heading!r}")
        if match[1] in functions:
            raise file.error(
                (*keys, heading), f"{match[1]}() is already defined; choose another name"
            )
        parameters = tuple(re.findall(r"\w+", match[2]))
        body = parse_expression(
            text, file.place(*keys, heading), Vocabulary((*parameters, "pi"), functions)
        )
        helpers[match[1]] = Helper(parameters, body)
        functions[match[1]] = body.operations
    return helpers


@cache
def _shared_helpers() -> dict[str, Helper]:
    file = YamlFile(Path(__file__).parents[1] / "helpers.yaml")
    return _parse_helpers(file, (), file.data, {})


class Family:
    def __init__(self, file: YamlFile, spec: SpecFile, operators: Collection[str]) -> None:
        self.file = file
        self.spec = spec
        self.helpers = _parse_helpers(file, ("helpers",), spec.helpers, _shared_helpers())
        self.evaluator = Evaluator(self.helpers)
        self.functions = _costs(self.helpers)
        self.differentiated = next(iter(spec.outputs))
        """The output that the incoming gradient belongs to."""
        self._check_declarations()

        names = [*_RESERVED, *spec.dimensions]
        self.defaults: dict[str, Formula] = {}
        for name, attribute in spec.attributes.items():
            if attribute.type in ("int", "float") and isinstance(attribute.default, str):
                self.defaults[name] = self._expression(
                    attribute.default, names, "attributes", name, "default"
                )
            names.append(name)
        self.sizes: dict[str, Formula] = {}
        for name, text in spec.sizes.items():
            self.sizes[name] = self._expression(text, names, "sizes", name)
            names.append(name)
        self.size_names = tuple(names)

        self.shapes = {
            name: self._expression(f"({tensor.shape},)", names, section, name, "shape")
            for section, tensors in (("inputs", spec.inputs), ("outputs", spec.outputs))
            for name, tensor in tensors.items()
        }
        self._check_dimensions_are_readable()
        self.scratch = self._expression(spec.scratch, names, "scratch")
        self.indices = {
            name: self._expression(text, names, "indices", name)
            for name, text in spec.indices.items()
        }
        names += spec.inputs
        self.rules = {
            name: self._expression(text, names, "rules", name) for name, text in spec.rules.items()
        }
        self._parse_programs(
            Vocabulary([*names, *spec.indices], self.functions | _PROGRAM_FUNCTIONS), operators
        )

    def _expression(self, text: str, names: Collection[str], *keys: str) -> Formula:
        return parse_expression(text, self.file.place(*keys), Vocabulary(names, self.functions))

    def _parse_programs(self, given: Vocabulary, operators: Collection[str]) -> None:
        spec = self.spec
        place = self.file.place
        incoming = f"d{self.differentiated}"
        self.data_rules = {
            name: parse_program(text, place("data_rules", name), given, ends_in_condition=True)
            for name, text in spec.data_rules.items()
        }
        drawing = replace(given, functions={**given.functions, **_DRAW_FUNCTIONS})
        self.draws = {
            name: parse_program(
                tensor.draw, place("inputs", name, "draw"), replace(drawing, writable=[name])
            )
            for name, tensor in spec.inputs.items()
            if tensor.draw
        }
        calling = replace(given, operators=operators)
        in_laws = replace(calling, names=[*given.names, incoming])
        self.laws = {
            name: parse_program(
                law.formula, place("laws", name, "formula"), in_laws, ends_in_condition=True
            )
            for name, law in spec.laws.items()
        }
        names = [*given.names, *spec.outputs]
        self.forward = parse_program(
            spec.forward, place("forward"), replace(calling, names=names, writable=spec.outputs)
        )
        names += self.forward.defines
        self.after_forward = replace(given, names=tuple(names))
        """What statements may mention once the forward formula has run."""
        names.append(incoming)
        self.gradients: dict[str, Formula] = {}
        for name, text in spec.gradients.items():
            names.append(f"d{name}")
            vocabulary = replace(calling, names=names, writable=[f"d{name}"])
            self.gradients[name] = parse_program(text, place("gradients", name), vocabulary)
            names += self.gradients[name].defines

    @property
    def helpers_used(self) -> dict[str, Helper]:
        """The helpers behind the forward and gradient formulas."""
        called = self.forward.calls.union(*(formula.calls for formula in self.gradients.values()))
        for name, helper in reversed(self.helpers.items()):
            if name in called:
                called |= helper.body.calls
        return {name: helper for name, helper in self.helpers.items() if name in called}

    def may_repeat_rows(self, name: str) -> bool:
        """Repeating a tensor's first row could break a rule that its draw formula took care to
        keep."""
        return not (name in self.draws and self.data_rules)

    def shape_pattern(self, name: str) -> list[ast.expr]:
        pattern = self.shapes[name].expression
        if not isinstance(pattern, ast.Tuple):
            raise self.shapes[name].error(1, 'a shape is a list of sizes, as in "N, C, *L"')
        return pattern.elts

    def _check_dimensions_are_readable(self) -> None:
        required = [name for name, tensor in self.spec.inputs.items() if not tensor.optional]
        alone = {ast.unparse(part) for name in required for part in self.shape_pattern(name)}
        for name, dimension in self.spec.dimensions.items():
            if (written := "*" * dimension.per_axis + name) not in alone:
                raise self.file.error(
                    ("dimensions", name), f"{written} must stand alone in a required input's shape"
                )

    def _check_declarations(self) -> None:
        spec = self.spec
        error = self.file.error
        seen = dict.fromkeys((*_RESERVED, "grad", "dtype", *keyword.kwlist), "reserved names")
        seen |= {f"d{name}": "gradients" for name in (*spec.gradients, self.differentiated)}
        for section in ("dimensions", "inputs", "attributes", "sizes", "outputs", "indices"):
            for name in getattr(spec, section):
                if name in seen:
                    raise error((section, name), f"{name!r} is already among the {seen[name]}")
                seen[name] = section
        floats = [name for name, tensor in spec.inputs.items() if tensor.type == "float"]
        if not any(not spec.inputs[name].optional for name in floats):
            raise error(("inputs",), "an operator needs a required float input")
        if spec.outputs[self.differentiated].optional:
            raise error(("outputs",), "the first output cannot be optional")
        for name in spec.gradients:
            if name not in floats:
                raise error(
                    ("gradients", name), f"{name!r} is not a float input. {suggest(name, floats)}"
                )
        for name, attribute in spec.attributes.items():
            if attribute.type == "enum" and not attribute.values:
                raise error(("attributes", name), f"the enum {name} needs `values`")
            if attribute.type == "float" and not attribute.samples:
                raise error(
                    ("attributes", name), f"the float {name} needs `samples` for cases to draw"
                )
            if attribute.per_axis and attribute.type != "int":
                raise error(("attributes", name), f"{name}: only an int can be per_axis")
            if attribute.values and attribute.type != "enum":
                raise error(("attributes", name), f"{name}: only an enum has `values`")
        for name, tensor in spec.inputs.items():
            if tensor.type == "int" and not tensor.draw:
                raise error(("inputs", name), f"the integer tensor {name} needs a `draw` formula")
