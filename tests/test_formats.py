"""JUnit, Markdown and HTML reports, with hostile text in them."""

import shutil
from xml.etree import ElementTree

import pytest
from playwright.sync_api import sync_playwright

from convspec import check
from convspec.conformance.report.formats.html import as_html
from convspec.conformance.report.formats.junit import as_junit
from convspec.conformance.report.formats.markdown import as_markdown

HOSTILE = "<img src=x onerror=alert(1)> ``` ]]> |"


@pytest.fixture(scope="module")
def report(tmp_path_factory):
    path = tmp_path_factory.mktemp("formats") / "a<b>.py"
    path.write_text(f"""
import convspec.backends.numpy as right
affine_grid2d = right.affine_grid2d
def conv1d(x, w):
    print("\\x00\\x1b", {HOSTILE!r})
    raise ValueError({HOSTILE!r})
def depth_to_space(x, block_size):
    y = right.depth_to_space(x, block_size=block_size)
    y[..., -1] += 1
    return y
""")
    return check(
        path,
        "numpy",
        ops=["affine_grid2d", "conv1d", "depth_to_space"],
        dtypes="float32",
        cases=8,
        bench=True,
    )


def test_junit(report):
    root = ElementTree.fromstring(as_junit(report))
    assert (root.get("tests"), root.get("failures"), root.get("errors")) == ("6", "2", "0")
    assert HOSTILE in root.find(".//failure").text


def test_markdown(report):
    text = as_markdown(report)
    outside_code = "".join(text.split("````")[::2])
    assert text.startswith("## convspec check\n\n**Does not conform") and HOSTILE in text
    assert "<img" not in outside_code and "### " in outside_code


@pytest.mark.parametrize("scheme", ["light", "dark"])
def test_html_in_a_browser(report, tmp_path, scheme):
    if not (
        browser := next(
            filter(None, map(shutil.which, ("chromium", "google-chrome", "chromium-browser"))), None
        )
    ):
        pytest.skip("Chromium is not installed")
    (path := tmp_path / "report.html").write_text(as_html(report))
    with sync_playwright() as playwright:
        page = playwright.chromium.launch(executable_path=browser).new_page(
            color_scheme=scheme, offline=True
        )
        requests = []
        page.on("request", lambda request: requests.append(request.url))
        page.goto(path.as_uri())
        assert requests == [path.as_uri()] and page.locator("img, script").count() == 0
        assert page.inner_text("h1").startswith("Does not conform") and HOSTILE in page.inner_text(
            ".finding"
        )
        headings = {
            "Failures",
            "Verdicts",
            "Error against the bound",
            "Agreement between backends",
            "Coverage",
            "Throughput",
        }
        assert headings <= set(page.locator("h2").all_inner_texts())
        assert len({rect.get_attribute("x") for rect in page.locator(".heat .wrong").all()}) == 1
        assert page.evaluate("document.documentElement.scrollWidth <= innerWidth")
        background = page.evaluate("getComputedStyle(document.body).backgroundColor")
        assert (background == "rgb(255, 255, 255)") == (scheme == "light")
