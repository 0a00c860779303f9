"""Realistic layers for every operator, read from layers.yaml.

python benchmarks/detection/layers.py [--write]
"""

import argparse
from collections.abc import Mapping
from dataclasses import dataclass
from functools import cache, cached_property
from pathlib import Path
from typing import Any

import yaml
from scopes import CHANNELS_LAST, first_input, has_memory_format, scope_of

from convspec.backends.layouts import CONTIGUOUS
from convspec.spec.language.values import Scope
from convspec.spec.model.call import Call
from convspec.spec.model.catalog import built_in, operator_named
from convspec.spec.model.operator import Operator

FILE = Path(__file__).with_suffix(".yaml")
_END_OF_WRITTEN_PART = "rewrites all below this line from torchvision.\n"


@dataclass(frozen=True)
class Layer:
    call: Call
    memory_format: str
    """Of the first input."""

    @cached_property
    def scope(self) -> Scope:
        return scope_of(self.call, {first_input(self.call.operator): self.memory_format})


def call_with(operator: Operator, values: Mapping[str, object]) -> Call:
    """An optional tensor's value says whether it is present."""
    optional = operator.optional_inputs
    given = [name for name in optional if values.get(name)]
    return operator.call({name: values[name] for name in values if name not in optional}, given)


@cache
def layers_of(op: str) -> list[Layer]:
    """Each layer in each memory format, since any network may be run in either."""
    operator = operator_named(op)
    table = _tables()[op]
    calls = [call_with(operator, dict(zip(table["columns"], row))) for row in _rows(op)]
    formats = [CONTIGUOUS, CHANNELS_LAST] if has_memory_format(calls[0]) else [CONTIGUOUS]
    return [Layer(call, memory_format) for call in calls for memory_format in formats]


def _rows(op: str) -> list[list[object]]:
    return list(_tables()[op]["layers"].values())


@cache
def _tables() -> Any:
    return yaml.safe_load(FILE.read_text())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--write", action="store_true", help="trace conv2d's; needs torchvision")
    if parser.parse_args().write:
        from traced_layers import conv2d_table

        kept = FILE.read_text().partition(_END_OF_WRITTEN_PART)[0]
        FILE.write_text(kept + _END_OF_WRITTEN_PART + conv2d_table())
    for op in built_in():
        print(f"{op}: {len(_rows(op))} layers, {len(layers_of(op))} with memory formats")


if __name__ == "__main__":
    main()
