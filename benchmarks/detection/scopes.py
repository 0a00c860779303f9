"""What a condition sees of a call, worked out without any tensors.

Planned cases, realistic layers and faulty kernels all use this, so they agree on what a clause
means.
"""

from collections.abc import Mapping, Sequence
from dataclasses import replace

from convspec.backends.layouts import CONTIGUOUS, layout_difference, placement
from convspec.spec.arguments import GRAD
from convspec.spec.language.values import Scope, TensorFacts
from convspec.spec.model.call import Call
from convspec.spec.model.operator import Operator
from convspec.spec.numerics.shapes import Shape

CHANNELS_LAST = "channels_last"
_ANY_OTHER_LAYOUT = "sliced"
# For a diagnosis that asks about the data. Normalised activations and weights are of this order.
_LARGEST_VALUE = 1.0


def first_input(operator: Operator) -> str:
    return operator.required_inputs[0]


def has_memory_format(call: Call) -> bool:
    """Whether the first input has channels, with further axes that they could be moved behind."""
    operator = call.operator
    has_channels = any(each.role == "channels" for each in operator.variables.values())
    return has_channels and len(call.shape(first_input(operator))) > 2


def memory_format(shape: Shape, strides: Sequence[int]) -> str:
    """As dispatch code tells it: from the strides, in elements, of the axes longer than 1."""
    for layout in (CONTIGUOUS, CHANNELS_LAST):
        axes = zip(shape, strides, placement(shape, layout).strides)
        if all(length <= 1 or stride == wanted for length, stride, wanted in axes):
            return layout
    return _ANY_OTHER_LAYOUT


def scope_of(call: Call, layouts: Mapping[str, str], dtype: str = "float32") -> Scope:
    """Like `Case.scope`, but a layout counts only as the memory format that a kernel would see."""
    facts = {**call.tensor_facts, GRAD: TensorFacts(call.shape(GRAD))}
    for name in (*call.given, GRAD):
        layout = _as_seen(call.shape(name), layouts.get(name, CONTIGUOUS))
        facts[name] = replace(facts[name], layout=layout, largest=_LARGEST_VALUE)
    return {**call.values, **facts, "dtype": dtype}


def _as_seen(shape: Shape, layout: str) -> str:
    if layout_difference(shape, layout) != "elements":
        return CONTIGUOUS
    return memory_format(shape, placement(shape, layout).strides)
