"""Lists the operator pages in the site, and turns their formulas into MathML, which needs no script
or network."""

from pathlib import Path
from typing import Any

from latex2mathml.converter import convert


def as_mathml(source: str, *arguments: Any, **keywords: Any) -> str:
    return f'<div class="formula">{convert(source, display="block")}</div>'


def on_config(config: Any) -> None:
    fence = {"name": "math", "class": "formula", "format": as_mathml}
    config.mdx_configs.setdefault("pymdownx.superfences", {})["custom_fences"] = [fence]
    pages = sorted(
        f"operators/{page.name}" for page in Path(config.docs_dir).glob("operators/*.md")
    )
    config.nav.insert(
        2, {"Operators": sorted(pages, key=lambda page: page != "operators/index.md")}
    )
