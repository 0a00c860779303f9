"""One spec file, with its formulas parsed and every name in them checked."""

import re
from collections.abc import Collection, Mapping
from functools import cache
from pathlib import Path

from pydantic import TypeAdapter

from convspec.spec.errors import suggest
from convspec.spec.expressions import Evaluator, Helper
from convspec.spec.functions import DRAW_FUNCTIONS, STATEMENT_FUNCTIONS
from convspec.spec.schema import SpecFile
from convspec.spec.syntax import Formula, parse_expression, parse_program
from convspec.spec.yaml_file import YamlFile

_BUILT_IN_NAMES = ("rank", "axis")
_SPEC_FILE = TypeAdapter(SpecFile)


def _parse_helpers(
    file: YamlFile, keys: tuple[str, ...], texts: Mapping[str, str], earlier: Mapping[str, Helper]
) -> dict[str, Helper]:
    """A helper may call only those before it, so none can recurse."""
    helpers = dict(earlier)
    built_in = [*Evaluator({}).functions, *STATEMENT_FUNCTIONS]
    for heading, text in texts.items():
        match = re.fullmatch(r"(\w+)\(([\w, ]*)\)", heading)
        if not match:
            raise file.error((*keys, heading), f"a helper's key reads name(a, b), not {heading!r}")
        if match[1] in (*built_in, *helpers):
            raise file.error((*keys, heading), f"{match[1]}() is already defined; choose another name")
        parameters = tuple(re.findall(r"\w+", match[2]))
        body = parse_expression(text, file.place(*keys, heading), parameters, [*built_in, *helpers])
        helpers[match[1]] = Helper(parameters, body)
    return helpers


@cache
def _shared_helpers() -> dict[str, Helper]:
    file = YamlFile(Path(__file__).with_name("helpers.yaml"))
    return _parse_helpers(file, (), file.data, {})


class Family:
    def __init__(self, path: Path) -> None:
        self.file = file = YamlFile(path)
        self.spec = spec = file.parse(_SPEC_FILE)
        self.helpers = _parse_helpers(file, ("helpers",), spec.helpers, _shared_helpers())
        self.evaluator = Evaluator(self.helpers)
        self._check_declarations()

        names = [*_BUILT_IN_NAMES, *spec.dimensions]
        self.defaults: dict[str, Formula] = {}
        for name, attribute in spec.attributes.items():
            if attribute.type in ("int", "float") and isinstance(attribute.default, str):
                self.defaults[name] = self._expression(attribute.default, names, "attributes", name, "default")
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
        for name, text in spec.intermediates.items():
            self.shapes[name] = self._expression(f"({text},)", names, "intermediates", name)
        self.indices = {name: self._expression(text, names, "indices", name) for name, text in spec.indices.items()}
        names += spec.inputs
        self.rules = {name: self._expression(text, names, "rules", name) for name, text in spec.rules.items()}
        names += spec.indices
        self.data_rules = {
            name: self._expression(text, names, "data_rules", name) for name, text in spec.data_rules.items()
        }
        self.draws = {
            name: self._program(tensor.draw, names, [name], ("inputs", name, "draw"), DRAW_FUNCTIONS)
            for name, tensor in spec.inputs.items()
            if tensor.draw
        }

        names += [*spec.outputs, *spec.intermediates]
        self.forward = self._program(spec.forward, names, [*spec.outputs, *spec.intermediates], ("forward",))
        self.differentiated = next(iter(spec.outputs))
        """The output that the incoming gradient belongs to."""
        names += [*self.forward.defines, f"d{self.differentiated}"]
        self.gradients: dict[str, Formula] = {}
        for name, text in spec.gradients.items():
            names.append(f"d{name}")
            self.gradients[name] = self._program(text, names, [f"d{name}", *spec.intermediates], ("gradients", name))
            names += self.gradients[name].defines

    @property
    def helpers_used(self) -> dict[str, Helper]:
        """The helpers behind the forward and gradient formulas."""
        called = self.forward.calls.union(*(formula.calls for formula in self.gradients.values()))
        for name, helper in reversed(self.helpers.items()):
            if name in called:
                called |= helper.body.calls
        return {name: helper for name, helper in self.helpers.items() if name in called}

    def _expression(self, text: str, names: Collection[str], *keys: str) -> Formula:
        return parse_expression(text, self.file.place(*keys), names, self.evaluator.functions)

    def _program(
        self, text: str, names: list[str], writable: list[str], keys: tuple[str, ...], extra: tuple[str, ...] = ()
    ) -> Formula:
        functions = [*self.evaluator.functions, *STATEMENT_FUNCTIONS, *extra]
        return parse_program(text, self.file.place(*keys), names, functions, writable)

    def _check_declarations(self) -> None:
        spec, error = self.spec, self.file.error
        seen = dict.fromkeys(_BUILT_IN_NAMES, "built-in names")
        for section in ("dimensions", "inputs", "attributes", "sizes", "outputs", "intermediates", "indices"):
            for name in getattr(spec, section):
                if name in seen:
                    raise error((section, name), f"{name!r} is already among the {seen[name]}")
                seen[name] = section
        for name in spec.gradients:
            if name not in spec.inputs:
                raise error(("gradients", name), f"{name!r} is not an input. {suggest(name, spec.inputs)}")
        for name, attribute in spec.attributes.items():
            if attribute.type == "enum" and not attribute.values:
                raise error(("attributes", name), f"the enum {name} needs `values`")
            if attribute.type == "float" and not attribute.samples:
                raise error(("attributes", name), f"the float {name} needs `samples` for cases to draw")
            if attribute.per_axis and attribute.type != "int":
                raise error(("attributes", name), f"{name}: only an int can be per_axis")
        for name, tensor in spec.inputs.items():
            if tensor.type == "int" and not tensor.draw:
                raise error(("inputs", name), f"the integer tensor {name} needs a `draw` formula")
