"""Reads a YAML file into a pydantic model, so that every complaint can name its line."""

from collections.abc import Sequence
from pathlib import Path
from typing import Any

import yaml
from pydantic import BaseModel, ConfigDict, TypeAdapter, ValidationError

from convspec.spec.errors import ConvspecError, suggest
from convspec.spec.language.syntax import Place
from convspec.spec.limits import MAX_BYTES, MAX_YAML_DEPTH, read_within_limit


class Model(BaseModel):
    model_config = ConfigDict(
        extra="forbid", frozen=True, coerce_numbers_to_str=True, defer_build=True
    )


class YamlFile:
    def __init__(self, path: Path, most_bytes: int = MAX_BYTES) -> None:
        self.path = path
        self._children: dict[yaml.Node, dict[str | int, yaml.Node]] = {}
        content = read_within_limit(path, most_bytes)
        try:
            self._refuse_expansion(content)
            loader = yaml.CSafeLoader(content)
            self._root = loader.get_single_node()
            self._refuse_repeated_keys(self._root)
            self.data: Any = self._root and loader.construct_document(self._root)
        except yaml.MarkedYAMLError as error:
            problem = ", ".join(filter(None, (error.context, error.problem)))
            place = self._place_of(error.problem_mark)
            raise ConvspecError(f"{place}: not valid YAML: {problem}") from None
        except (yaml.YAMLError, ValueError, LookupError, AttributeError) as error:
            # PyYAML lets the last three out of bad tags.
            raise ConvspecError(f"{path}: not valid YAML: {str(error).splitlines()[0]}") from None

    def _place_of(self, mark: Any) -> Place:
        return Place(str(self.path), mark and mark.line + 1)

    def _refuse_expansion(self, content: bytes) -> None:
        depth = 0
        for event in yaml.parse(content, yaml.CSafeLoader):
            depth += isinstance(event, yaml.CollectionStartEvent)
            depth -= isinstance(event, yaml.CollectionEndEvent)
            if depth > MAX_YAML_DEPTH:
                problem = f"nested more than {MAX_YAML_DEPTH} deep"
            elif isinstance(event, yaml.AliasEvent):
                problem = "YAML aliases are not allowed; quote text that starts with *"
            else:
                continue
            raise ConvspecError(f"{self._place_of(event.start_mark)}: {problem}")

    def _refuse_repeated_keys(self, node: yaml.Node | None) -> None:
        if isinstance(node, yaml.MappingNode):
            seen = self._children[node] = {}
            for key, value in node.value:
                if str(key.value) in seen:
                    raise ConvspecError(
                        f"{self._place_of(key.start_mark)}: {key.value!r} is given twice"
                    )
                seen[str(key.value)] = value
                self._refuse_repeated_keys(value)
        elif isinstance(node, yaml.SequenceNode):
            for item in node.value:
                self._refuse_repeated_keys(item)

    def _node_under(self, keys: Sequence[str | int]) -> yaml.Node | None:
        node = self._root
        for key in keys:
            if isinstance(node, yaml.MappingNode):
                node = self._children[node].get(key, node)
            elif isinstance(node, yaml.SequenceNode) and isinstance(key, int):
                node = node.value[key]
        return node

    def _place_of_key(self, keys: Sequence[str | int]) -> Place:
        """Where the last key itself is written. Its value may start on a later line."""
        mapping = self._node_under(keys[:-1])
        for key, _ in mapping.value if isinstance(mapping, yaml.MappingNode) else ():
            if key.value == keys[-1]:
                return self._place_of(key.start_mark)
        return self.place(*keys)

    def place(self, *keys: str | int) -> Place:
        """Where the value under these keys starts, or the nearest thing above it that exists."""
        node = self._node_under(keys)
        if node is None:
            return Place(str(self.path), 1)
        return self._place_of(node.start_mark).below(getattr(node, "style", None) in ("|", ">"))

    def error(self, keys: Sequence[str | int], message: str) -> ConvspecError:
        return ConvspecError(f"{self.place(*keys)}: {message}")

    def parse[Parsed](self, adapter: TypeAdapter[Parsed]) -> Parsed:
        try:
            return adapter.validate_python(self.data)
        except ValidationError as error:
            # A misspelt key also shows up as a missing one, and is the more useful of the two.
            first = min(error.errors(), key=lambda problem: problem["type"] != "extra_forbidden")
            keys = first["loc"]
            message = first["msg"]
            place = self.place(*keys)
            if first["type"] == "extra_forbidden":
                allowed = _keys_allowed(adapter.json_schema(), keys[:-1])
                message = f"unknown key. {suggest(str(keys[-1]), allowed)}"
                place = self._place_of_key(keys)
            path = ".".join(key for key in keys if isinstance(key, str))
            problem = f"{path}: {message}" if path else message
            raise ConvspecError(f"{place}: {problem}") from None


def _keys_allowed(schema: dict[str, Any], keys: Sequence[str | int]) -> list[str]:
    def resolve(node: dict[str, Any]) -> Any:
        return schema["$defs"][node["$ref"].rsplit("/")[-1]] if "$ref" in node else node

    node = resolve(schema)
    for key in keys:
        members = node.get("items") or node.get("properties", {}).get(key)
        # A mapping's values come under one of these, by whether its keys must match a pattern.
        members = members or next(iter(node.get("patternProperties", {}).values()), None)
        node = resolve(members or node["additionalProperties"])
    return list(node["properties"])
