"""The names and types in a call's arguments. Workers need these too, so this imports nothing."""

GRAD = "grad"
"""The name under which the incoming gradient sits among a call's tensors."""
BACKWARD = "_backward"
"""What follows an operator's name in that of its backward pass."""

type Option = bool | float | str
"""The value of a flag, a float or an enum, or whether an optional tensor is present."""
type VariableValue = Option | int | tuple[int, ...]
