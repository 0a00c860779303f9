"""Keeps users' text inert wherever it is shown."""

import re
from collections.abc import Iterable

_CONTROLS = re.compile(
    "[\x00-\x08\x0b-\x1f\x7f-\x9f\u2028-\u202e\u2066-\u2069\ud800-\udfff\ufffe\uffff]"
)


def printable(text: str) -> str:
    """With its control characters spelt out, which also makes it fit for XML.

    >>> print(printable("[red]\\x1b[2J"))
    [red]\\x1b[2J
    """
    return _CONTROLS.sub(lambda match: match[0].encode("unicode_escape").decode(), text)


def listed_names(texts: Iterable[str]) -> list[str]:
    """Each text may hold several names, with commas between.

    One that holds none is kept, to be refused by name.
    """
    return [name for text in texts for name in re.findall(r"[^,\s]+", text) or [text]]


def percent(share: float) -> str:
    """Never rounded to none or to all.

    >>> percent(0.001), percent(0.999), percent(1)
    ('1%', '99%', '100%')
    """
    return f"{min(max(share, 0.01), 0.99) if 0 < share < 1 else share:.0%}"


def encodable(text: str) -> str:
    """With any lone surrogates spelt out. Python makes them of file names that are not in UTF-8."""
    return text.encode(errors="backslashreplace").decode()


def one_line(text: str) -> str:
    return printable(" ".join(text.split()))


def markdown_text(text: str) -> str:
    """One line that Markdown shows as it is, in a table too.

    >>> print(markdown_text("a|b <i> *c* x_y"))
    a&#124;b &lt;i&gt; \\*c\\* x_y
    """
    escaped = re.sub(r"[\\`*\[\]{}]|(?<![^\W_])_|_(?![^\W_])|^[-+#]", r"\\\g<0>", one_line(text))
    entities = {"&": "&amp;", "<": "&lt;", ">": "&gt;", "|": "&#124;", "$": "&#36;", "~": "&#126;"}
    return escaped.translate(str.maketrans(entities))


def markdown_code(text: str) -> str:
    text = one_line(text)
    ticks = "`" * (max(map(len, re.findall("`+", text)), default=0) + 1)
    return f"{ticks} {text} {ticks}" if "`" in text else f"`{text}`"


def markdown_block(text: str, language: str = "text") -> str:
    fence = "`" * max(max(map(len, re.findall("`+", text)), default=0) + 1, 3)
    return f"{fence}{language}\n{printable(text).rstrip()}\n{fence}"


def markdown_table(headings: list[str], rows: list[list[str]]) -> str:
    """The cells are Markdown already."""
    return "\n".join(f"| {' | '.join(row)} |" for row in [headings, ["---"] * len(headings), *rows])
