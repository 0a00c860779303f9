"""Conditions on an operator's calls, as in SUPPORTS and in a known failure's `when`."""

import ast
from collections.abc import Collection, Mapping

from convspec.spec.arguments import GRAD
from convspec.spec.errors import suggest
from convspec.spec.language.functions import DATA_FACTS
from convspec.spec.language.syntax import Formula, Place, Vocabulary, parse_expression
from convspec.spec.model.operator import Operator


def parse_condition(
    operator: Operator,
    text: str,
    place: Place,
    case_words: Mapping[str, Collection[str]] | None = None,
) -> Formula:
    """A condition on sizes and attributes.

    With `case_words`, the words that `dtype` and `layout` can be, it may ask about a built case.
    """
    names = [*operator.family.size_names, *operator.spec.inputs]
    functions = dict(operator.family.functions)
    words: dict[str, Collection[str]] = {
        name: attribute.values for name, attribute in operator.spec.attributes.items()
    }
    if case_words:
        names += ["dtype", GRAD]
        functions |= dict.fromkeys(DATA_FACTS, 1)
        words |= case_words
    formula = parse_expression(text, place, Vocabulary(names, functions))
    _refuse_misspelt_words(formula, words)
    return formula


def _refuse_misspelt_words(formula: Formula, words: Mapping[str, Collection[str]]) -> None:
    """`mode == 'liner'` would just never hold, and so quietly leave cases out."""
    for comparison in ast.walk(formula.expression):
        if not isinstance(comparison, ast.Compare):
            continue
        parts = list(ast.walk(comparison))
        names = [part.id for part in parts if isinstance(part, ast.Name)]
        possible = [word for name in names for word in words.get(name, ())]
        for word in (part.value for part in parts if isinstance(part, ast.Constant)):
            if possible and isinstance(word, str) and word not in possible:
                raise formula.error(1, f"that can never be {word!r}. {suggest(word, possible)}")
