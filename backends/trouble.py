"""Tells apart the exceptions that are not plain bugs.

Libraries give most of them no type of their own.
"""

import re
import traceback

# What PyTorch and JAX say of code that they cannot see through, and what a wrapper says of its own
# kernel.
_REFUSES_TO_RECORD = re.compile(
    r"requires?[ _]grad|automatic differentiation|(inference|forward)[ -]only"
    r"|Tracer\w*Error|ConcretizationTypeError|not support JVP|Differentiation rule|cannot be "
    r"differentiated"
    r"|Reverse-mode differentiation|Linearization failed|Cannot apply JAX transformations",
    re.IGNORECASE,
)
_LACKS_A_FORMULA = re.compile(
    r"derivative for .* is not implemented|no autograd formula|must implement either|Transpose rule"
    r"|Reverse-mode differentiation|do not support transpose"
    r"|backward\b.{0,30}not (implemented|supported)|no backward|(inference|forward)[ -]only",
    re.IGNORECASE,
)
_OUT_OF_MEMORY = re.compile(
    r"MemoryError|out[ _]of[ _]memory|(can't|cannot|failed to|unable to) allocate|bad_alloc"
    r"|RESOURCE_EXHAUSTED",
    re.IGNORECASE,
)
# After these, CUDA fails every call until the process ends.
_STICKY = re.compile(
    r"illegal[ _](memory access|address|instruction)|misaligned[ _]address|device-side assert"
    r"|launch[ _]fail",
    re.IGNORECASE,
)
_TYPOS = (NameError, AttributeError, LookupError, ImportError)


def summary(error: BaseException) -> str:
    """Its type and message. This holds up even if the exception cannot print itself."""
    text = "".join(traceback.format_exception_only(error)).strip()
    return text.removeprefix(f"{type(error).__module__}.")


def refuses_to_record(error: Exception) -> bool:
    """Whether a forward call failed because its kernel has no gradients, and not by a bug on the
    training path."""
    if isinstance(error, _TYPOS):
        return False
    # An assertion often has no message, and then its own line says what it is about.
    line = (
        traceback.extract_tb(error.__traceback__)[-1].line
        if isinstance(error, AssertionError)
        else ""
    )
    return bool(_REFUSES_TO_RECORD.search(f"{summary(error)} {line}"))


def lacks_a_formula(error: Exception) -> bool:
    return bool(_LACKS_A_FORMULA.search(summary(error)))


def is_out_of_memory(error: BaseException) -> bool:
    return isinstance(error, MemoryError) or bool(_OUT_OF_MEMORY.search(summary(error)))


def is_sticky(error: BaseException) -> bool:
    return bool(_STICKY.search(summary(error)))
