"""A whole case as plain data, for reports and the example database."""

from math import prod
from typing import Annotated, Any

import numpy as np
from pydantic import BaseModel, ConfigDict, Field, model_validator

from convspec.backends.layouts import LAYOUTS
from convspec.conformance.cases.case import GRAD, Case, Demand
from convspec.conformance.worker.protocol import Request, Usage
from convspec.spec.errors import ConvspecError
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.precision import precision_named


class Record(BaseModel):
    # JSON has no NaN or infinity, so they are written as strings.
    model_config = ConfigDict(ser_json_inf_nan="strings", defer_build=True)


class StoredTensor(Record):
    shape: tuple[int, ...]
    layout: Annotated[str, Field(pattern=f"^({'|'.join(LAYOUTS)})$")]
    values: list[int] | list[float]
    """In row-major order, whatever the layout."""

    @model_validator(mode="after")
    def _check_size(self) -> "StoredTensor":
        if min(self.shape, default=0) < 0 or prod(self.shape) != len(self.values):
            raise ValueError(f"{len(self.values)} values do not fill the shape {self.shape}")
        return self


class StoredCase(Record):
    op: str
    dtype: str
    variables: dict[str, Any]
    """Every dimension and attribute."""
    tensors: dict[str, StoredTensor]
    """The inputs that are present, and `grad` for a backward call."""
    demand: Demand = "conform"
    about: str = ""
    backward_first: bool = False
    usage: Usage | None = None
    frozen: list[str] = []
    """In a backward call, the inputs whose gradients were not asked for."""

    @classmethod
    def of(cls, request: Request, case: Case | None = None) -> "StoredCase":
        tensors = {
            name: StoredTensor(
                shape=values.shape,
                layout=layout,
                values=values.astype(values.dtype if values.dtype.kind == "i" else float).reshape(-1).tolist(),
            )
            for name, (values, layout) in request.tensors.items()
        }
        stored = cls(op=request.operator, dtype=request.dtype, variables=request.variables, tensors=tensors)
        stored.usage = request.usage
        if request.wanted:
            stored.frozen = [name for name in request.tensors if name not in (*request.wanted, GRAD)]
        if case:
            stored.demand, stored.about, stored.backward_first = case.demand, case.about, case.backward_first
        return stored

    def restore(self, operator: Operator) -> Case:
        try:
            return self._restore(operator)
        except (ValueError, TypeError, LookupError, OverflowError) as error:
            raise ConvspecError(f"a stored case is damaged, or does not fit the spec of {self.op}: {error}") from None

    def _restore(self, operator: Operator) -> Case:
        precision, inputs, tensors = precision_named(self.dtype), operator.spec.inputs, {}
        for name, tensor in self.tensors.items():
            is_integer = name != GRAD and inputs[name].type == "int"
            tensors[name] = np.array(tensor.values, np.int64 if is_integer else precision.storage).reshape(tensor.shape)
        shapes = {name: tensor.shape for name, tensor in tensors.items() if name != GRAD}
        if self.demand == "refuse":
            values = {name: tuple(v) if isinstance(v, list) else v for name, v in self.variables.items()}
            call = operator.as_given(values, shapes)
            tensors = {name: tensors[name] for name in operator.required_inputs} | {GRAD: np.zeros(1)} | tensors
        else:
            call = operator.bind(shapes, {name: self.variables.get(name) for name in operator.spec.attributes})
            tensors.setdefault(GRAD, np.ones(call.shapes[operator.family.differentiated], precision.storage))
            call.check_grad(tensors[GRAD].shape)
        layouts = {name: tensor.layout for name, tensor in self.tensors.items()}
        case = Case(
            call,
            precision,
            tensors,
            layouts,
            self.backward_first,
            self.demand,
            self.about,
            frozen=frozenset(self.frozen),
            usage=self.usage,
        )
        if case.is_judged:
            case.evaluation.check_data()
        return case
