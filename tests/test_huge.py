"""`--huge`, with the limit lowered so that no test needs gigabytes."""

from math import prod

import pytest

from convspec import check
from convspec.conformance.cases.domain import Domain
from convspec.conformance.cases.tiling import tileable_dimensions
from convspec.conformance.generation.huge import huge_recipes
from convspec.conformance.report.verdict import last_line
from convspec.spec.model.catalog import built_in

LIMIT = 2**24
WRAPPING = f"""
    def depth_to_space(x, block_size):
        if os.environ.get("WRAPS"):
            x = x.reshape(-1)[np.arange(x.size) % {LIMIT}].reshape(x.shape)
        return right.depth_to_space(x, block_size=block_size)
"""


@pytest.fixture
def lowered_limit(monkeypatch):
    for module in ("generation.huge", "cases.sizing"):
        monkeypatch.setattr(f"convspec.conformance.{module}.HUGE", LIMIT)


@pytest.mark.parametrize("op", [op for op, each in built_in().items() if tileable_dimensions(each)])
def test_the_output_passes_the_limit_in_a_case_that_the_checker_can_hold(op):
    recipes = list(huge_recipes(Domain.whole(built_in()[op]), 1))
    assert any(prod(recipe.call.shape("grad")) > 2**31 for recipe in recipes)
    assert all(recipe.is_tiled and recipe.call.largest_tensor > 2**31 for recipe in recipes)


def test_an_index_that_wraps_shows_only_in_a_huge_case(backend, lowered_limit, run_script):
    path = backend(WRAPPING.replace('os.environ.get("WRAPS")', "True"))
    assert check(path, cases=20).ok
    (finding,) = check(path, cases=20, huge=True).results[0].findings
    assert "2^31" in finding.hints[0] and finding.case.distinct_items
    assert finding.reproduced and "AssertionError" in run_script(finding).stderr


def test_a_right_kernel_passes_its_huge_cases(backend, lowered_limit):
    report = check(backend(WRAPPING), cases=20, huge=True)
    assert report.ok and report.results[0].huge_cases == 1


def test_too_little_memory_is_no_verdict_and_says_how_much_it_takes(backend, monkeypatch):
    monkeypatch.setattr("convspec.conformance.runs.huge.available_memory", lambda: 3 * 10**9)
    report = check(backend(WRAPPING), cases=20, huge=True)
    assert report.exit_code == 2
    assert "17 GB are needed and 3 are free" in last_line(report)
