"""The generated operator pages."""

from pathlib import Path
from xml.etree import ElementTree

import numpy as np
import pytest

from convspec.spec.evaluation.expected import evaluate
from convspec.spec.model.catalog import built_in, operator_named, read_operators
from convspec.spec.pages.reference import reference_files
from convspec.spec.pages.tracing import trace

ROOT = Path(__file__).parents[1]


def pages_of(text, tmp_path):
    (tmp_path / "spec.yaml").write_text(text)
    return reference_files(list(read_operators(tmp_path / "spec.yaml").values()))


def test_the_committed_pages_are_fresh_and_complete():
    files, folder = reference_files(list(built_in().values())), ROOT / "docs/operators"
    committed = {str(path.relative_to(folder)): path.read_text() for path in folder.rglob("*.*")}
    assert [name for name in files | committed if files.get(name) != committed.get(name)] == [], (
        "run `make docs`"
    )
    for operator in built_in().values():
        assert f"[{operator.name}]({operator.spec.name}.md)" in files["index.md"]
        assert 'class="read"' in files[f"figures/{operator.spec.name}-1.svg"]


def test_changing_a_formula_changes_the_page_and_the_figure(tmp_path):
    conv = (ROOT / "spec/operators/conv.yaml").read_text().partition("laws:")[0]
    before, after = (
        pages_of(t, tmp_path)
        for t in (conv, conv.replace("+ k * dilation, L", "+ 2 * k * dilation, L"))
    )
    assert r"2 \cdot k" in after["conv.md"] and r"2 \cdot k" not in before["conv.md"]
    assert before["figures/conv-1.svg"] != after["figures/conv-1.svg"]
    assert r"\sum_{c, k}" in before["conv.md"]


def test_a_choice_that_changes_a_sum_is_shown_as_it_is_evaluated(tmp_path):
    spec = """
        name: pick
        about: A sum in one branch only.
        dimensions: {N: {about: rows}, C: {about: terms}}
        inputs: {x: {shape: "N, C"}}
        attributes: {weighted: {type: bool, default: false}}
        outputs: {y: {shape: "N"}}
        indices: {n: N, c: C}
        forward: y[n] += 2 * (x[n, c] if weighted else 1)
    """
    if_true, if_false = pages_of(spec, tmp_path)["pick.md"].split(r"\text{else:}")
    assert r"\sum_{c}" in if_true and r"\sum" not in if_false
    operator = read_operators(tmp_path / "spec.yaml")["pick"]
    for weighted, total in ((True, 36), (False, 2)):
        call = operator.bind({"x": (1, 3)}, {"weighted": weighted})
        assert evaluate(call, {"x": np.array([[5.0, 6, 7]])}).outputs["y"].value == [total]


def test_a_figure_shows_the_window_and_its_padding():
    operator = operator_named("conv2d")
    traced = trace(operator, operator.spec.figures[2])
    assert np.argwhere(traced.weights[0, 1]).tolist() == [
        [row, column] for row in (0, 1) for column in (1, 2, 3)
    ]
    assert traced.outside[0, 1] == {(-1, 1), (-1, 2), (-1, 3)}


def test_a_figure_shows_the_sample_points():
    operator = operator_named("resize2d")
    assert trace(operator, operator.spec.figures[1]).points[1, 4] == {(0.5, 2)}


@pytest.mark.parametrize("words", ["<script>alert(1)</script>", "[a](b) | `c` $x$ \\e[2J"])
def test_a_users_words_stay_text(tmp_path, words):
    text = (ROOT / "examples/avg_pool.yaml").read_text()
    figure = (
        f'figures: [{{about: "{words}", values: {{N: 1, C: 1, L: 4, kernel_size: 2}}}}]\nsource: '
        f'"{words}"\n'
    )
    files = pages_of(
        "\n".join(line for line in text.splitlines() if not line.startswith("source"))
        + "\n"
        + figure,
        tmp_path,
    )
    assert not any(raw in files["avg_pool.md"] for raw in ("<script", "[a](b)", "$x$", "\x1b"))
    assert not list(
        ElementTree.fromstring(files["figures/avg_pool-1.svg"]).iter(
            "{http://www.w3.org/2000/svg}script"
        )
    )
