"""Hypothesis strategies over the same case builder that `check` uses."""

import os
from pathlib import Path
from random import Random

from hypothesis import strategies as st

from convspec.conformance.cases.case import Case
from convspec.conformance.cases.domain import Domain
from convspec.conformance.generation.builder import ordinary
from convspec.spec.errors import ConvspecError
from convspec.spec.language.syntax import Place
from convspec.spec.model.catalog import operator_named
from convspec.spec.numerics.precision import precision_named


def cases(
    op: str, dtype: str = "float32", supports: str = "", spec: str | os.PathLike[str] | None = None
) -> st.SearchStrategy[Case]:
    """Valid cases of an operator, optionally only those that meet a SUPPORTS condition."""
    operator, precision = operator_named(op, *([Path(spec)] if spec else [])), precision_named(dtype)
    domain = Domain.restricted(operator, frozenset(operator.keywords), supports, Place("supports"))

    def build(choices: Random) -> Case:
        recipe = ordinary(domain, choices)
        if recipe is None:
            raise ConvspecError(f"no valid case of {op} was found that meets {supports!r}")
        return recipe.build(precision)

    return st.randoms(note_method_calls=False, use_true_random=False).map(build)
