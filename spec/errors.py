"""The errors users see."""

from collections.abc import Iterable
from difflib import get_close_matches


class ConvspecError(Exception):
    """A mistake in a spec, a backend file or an option.

    The message names the place and the likely fix.
    """


class ArgumentError(ConvspecError, ValueError):
    """The arguments of a call break the operator's rules."""


def suggest(word: str, choices: Iterable[str]) -> str:
    """The likely fix for a misspelt name.

    >>> suggest("Stride", ["stride", "groups"])
    "Did you mean 'stride'?"
    >>> suggest("q", ["stride", "groups"])
    'Choose from: stride, groups.'
    """
    folded = {choice.lower(): choice for choice in choices}
    close = get_close_matches(word.lower(), folded, n=1, cutoff=0.7)
    return (
        f"Did you mean {folded[close[0]]!r}?"
        if close
        else f"Choose from: {', '.join(folded.values())}."
    )
