"""The format of an operator's YAML file. docs/specs.md describes it."""

from typing import Annotated, Any, Literal

from pydantic import Field, FiniteFloat, StringConstraints

from convspec.spec.model.yaml_file import Model

Name = Annotated[str, StringConstraints(pattern=r"^[A-Za-z][A-Za-z0-9_]*$", max_length=64)]
Rank = Annotated[int, Field(ge=1, le=3)]
Role = Literal["batch", "channels", "kernel", "size"]
"""Cases modelled on real networks keep channels and kernels. A batch may be empty, though it is not
drawn so."""

_FEW = Field(max_length=32)
_SOME = Field(min_length=1, max_length=16)


class Dimension(Model):
    about: str
    per_axis: bool = False
    min: Annotated[int, Field(ge=0, le=1024)] = 1
    role: Role = "size"


class Input(Model):
    shape: str
    about: str = ""
    type: Literal["float", "int"] = "float"
    optional: bool = False
    default: FiniteFloat = 0
    """What each element of an optional tensor reads as when it is absent."""
    draw: str | None = None
    """Statements that fill the tensor with valid, telling values. Without them it holds plain
    data."""
    ordinal: bool = False
    """Its elements are only compared and copied, so any magnitude is safe, and infinities have a
    defined result."""


class Output(Model):
    shape: str
    about: str = ""
    type: Literal["float", "int"] = "float"
    optional: bool = False
    """A backend may leave it out."""


class Attribute(Model):
    type: Literal["int", "float", "bool", "enum"]
    about: str = ""
    per_axis: bool = False
    min: Annotated[int, Field(ge=-1024, le=1024)] = 1
    role: Role = "size"
    values: list[str] = []
    """The members of an enum."""
    samples: list[FiniteFloat] = []
    """The values that cases draw for a float, besides its default."""
    default: Any = None
    """A value or, for a number, a formula. Without one the attribute is required."""


class Example(Model):
    about: str
    rank: Rank | None = None
    arguments: dict[str, Any]
    outputs: dict[str, Any]
    grad: Any = None
    gradients: dict[str, Any] = {}


class Law(Model):
    about: str
    when: str = ""
    """A condition that the cases must meet."""
    formula: str
    """Statements that may call operators, ending in a condition that must hold to within
    rounding."""


class Workload(Model):
    about: str
    rank: Rank | None = None
    values: dict[str, Any]
    """Dimensions and attributes."""
    given: list[str] = []
    """The optional tensors that are present."""
    within: dict[str, FiniteFloat] = {}
    """For timing, these tensors are uniform between minus and plus this value, whatever their
    `draw` says."""


class Figure(Model):
    about: str
    rank: Rank | None = None
    values: dict[str, Any]
    """Dimensions and attributes."""
    tensors: dict[str, Any] = {}
    """Values that broadcast to a tensor's shape. The others are drawn, or all ones."""
    bins: bool = False
    """Outline what each output element reads."""


class Counterpart(Model):
    name: str
    differences: list[str] = []
    """Where its conventions are not the spec's."""


class SpecFile(Model):
    format: Literal[1] = 1
    name: Name
    about: str
    source: str = ""
    notes: list[str] = []
    frameworks: dict[str, Counterpart] = {}
    """The same operator in PyTorch, ONNX and so on."""
    rank: Rank = 1
    ranks: list[Rank] = []
    """One operator for each, named with the suffix 1d, 2d or 3d."""
    dimensions: Annotated[dict[Name, Dimension], _FEW]
    inputs: Annotated[dict[Name, Input], _SOME]
    attributes: Annotated[dict[Name, Attribute], _FEW] = {}
    sizes: Annotated[dict[Name, str], _FEW] = {}
    rules: dict[Name, str] = {}
    data_rules: dict[Name, str] = {}
    outputs: Annotated[dict[Name, Output], _SOME]
    scratch: str = "0"
    """How many values the formulas hold at once, if that is far more than the tensors do."""
    indices: Annotated[dict[Name, str], _SOME]
    helpers: dict[str, str] = {}
    forward: str
    gradients: dict[Name, str] = {}
    examples: list[Example] = []
    laws: dict[Name, Law] = {}
    workloads: list[Workload] = []
    figures: Annotated[list[Figure], _FEW] = []

    @property
    def operator_ranks(self) -> dict[str, int]:
        return {f"{self.name}{rank}d": rank for rank in self.ranks} or {self.name: self.rank}
