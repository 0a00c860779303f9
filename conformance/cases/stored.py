"""A whole case as plain data, for reports and the example database."""

from collections.abc import Mapping
from math import prod
from typing import Annotated

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.case import Case, Demand
from convspec.conformance.cases.tiling import part_of, tileable_dimensions
from convspec.conformance.worker.protocol import Request, TensorArgument, Usage
from convspec.spec.arguments import GRAD
from convspec.spec.errors import ConvspecError
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import precision_named
from convspec.spec.numerics.shapes import Shape


class Record(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class StoredTensor(Record):
    shape: tuple[int, ...]
    layout: Annotated[str, Field(pattern=f"^({'|'.join(LAYOUTS)})$")]
    values: list[int] | list[float]
    """In row-major order, whatever the layout."""

    @classmethod
    def of(cls, tensor: TensorArgument) -> "StoredTensor":
        values = tensor.values if tensor.dtype.kind == "i" else tensor.values.astype(float)
        return cls(shape=values.shape, layout=tensor.layout, values=values.reshape(-1).tolist())

    @model_validator(mode="after")
    def _check_size(self) -> "StoredTensor":
        if min(self.shape, default=0) < 0 or prod(self.shape) != len(self.values):
            raise ValueError(f"{len(self.values)} values do not fill the shape {self.shape}")
        return self


class StoredCase(Record):
    op: str
    dtype: str
    variables: dict[str, bool | int | float | str | tuple[int, ...]]
    """Every dimension and attribute."""
    tensors: dict[str, StoredTensor]
    """The inputs that are present, and `grad` for a backward call."""
    demand: Demand = "conform"
    about: str = ""
    backward_first: bool = False
    usage: Usage | None = None
    frozen: list[str] = []
    """In a backward call, the inputs whose gradients were not asked for."""
    distinct_items: dict[str, Annotated[int, Field(gt=0)]] = {}
    """Along these dimensions the tensors hold only so many items, which repeat to the full size."""
    order: Annotated[int, Field(ge=0, lt=2**32)] = 0
    """The seed of the order in which they repeat."""

    @classmethod
    def of(cls, request: Request, case: Case | None = None) -> "StoredCase":
        """Without its case, it is stored only as a call to make again."""
        not_wanted = [name for name in request.tensors if name not in (*request.wanted, GRAD)]
        stored = cls(
            op=request.operator,
            dtype=request.dtype,
            variables=dict(request.variables),
            tensors={name: StoredTensor.of(tensor) for name, tensor in request.tensors.items()},
            usage=request.usage,
            distinct_items=dict(request.distinct_items),
            order=request.order,
            frozen=not_wanted if request.has_backward else [],
        )
        if case:
            stored.demand = case.demand
            stored.about = case.about
            stored.backward_first = case.backward_first
        return stored

    @property
    def has_backward(self) -> bool:
        return GRAD in self.tensors

    def restore(self, operator: Operator, must_be_valid: bool) -> Case:
        try:
            return self._restore(operator, must_be_valid)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            problem = f"a stored case is damaged, or does not fit the spec of {self.op}"
            raise ConvspecError(f"{problem}: {error}") from None

    def _restore(self, operator: Operator, must_be_valid: bool) -> Case:
        precision = precision_named(self.dtype)
        tensors = {}
        for name, tensor in self.tensors.items():
            if name != GRAD and name not in operator.spec.inputs:
                raise ValueError(f"there is no input {name!r}")
            dtype = operator.dtype_of(name, precision)
            tensors[name] = np.array(tensor.values, dtype).reshape(tensor.shape)
        for name in operator.required_inputs:
            if name not in tensors:
                raise ValueError(f"{name} is required")
        shapes = {name: tensor.shape for name, tensor in tensors.items() if name != GRAD}
        if self.distinct_items:
            call = self._tiled_call(operator, shapes)
            shape = part_of(call, self.distinct_items).shape(GRAD)
            if tensors.setdefault(GRAD, np.ones(shape, precision.storage)).shape != shape:
                raise ValueError(f"grad should have the shape {shape}")
        elif must_be_valid:
            attributes = {name: self.variables.get(name) for name in operator.spec.attributes}
            call = operator.bind(shapes, attributes)
            tensors.setdefault(GRAD, np.ones(call.shape(GRAD), precision.storage))
            call.check_grad(tensors[GRAD].shape)
        else:
            call = operator.call_as_given(self.variables, shapes)
            tensors.setdefault(GRAD, np.zeros(1, precision.storage))
        case = Case(
            call,
            precision,
            tensors,
            {name: tensor.layout for name, tensor in self.tensors.items()},
            self.backward_first,
            self.demand,
            self.about,
            frozen=frozenset(self.frozen),
            usage=self.usage,
            distinct_items=self.distinct_items,
            order=self.order,
        )
        if must_be_valid and case.is_judged:
            case.check_data()
        return case

    def _tiled_call(self, operator: Operator, shapes: Mapping[str, Shape]) -> Call:
        call = operator.call(self.variables, shapes)
        if not self.distinct_items.keys() <= set(tileable_dimensions(operator)):
            raise ValueError(f"items cannot repeat along {', '.join(self.distinct_items)}")
        part = part_of(call, self.distinct_items)
        if any(shape != part.shapes[name] for name, shape in shapes.items()):
            raise ValueError("its tensors do not have the shapes of the items that repeat")
        return call
