"""An operator defined in one YAML file outside the package."""

import json
import re
from pathlib import Path
from random import Random

import pytest
import yaml

from convspec import ConvspecError, check
from convspec.conformance.linting.lint import lint
from convspec.spec.model.catalog import built_in, read_operators
from convspec.spec.model.schema import SpecFile

ROOT = Path(__file__).parents[1]
SPEC = ROOT / "examples/avg_pool.yaml"
POOL = """
    import torch
    ARRAYS = "torch"
    def conv2d(x, w, stride, groups):
        return torch.nn.functional.conv2d(x.contiguous(), w, None, stride, groups=groups)
    def avg_pool2d(x, kernel_size, stride):
        return torch.nn.functional.avg_pool2d(x, kernel_size, stride, divisor_override={divisor})
"""


def changed(tmp_path, right, wrong):
    assert right in SPEC.read_text()
    (tmp_path / "spec.yaml").write_text(SPEC.read_text().replace(right, wrong))
    return tmp_path / "spec.yaml"


def test_a_right_backend_passes_with_its_law(backend):
    (result,) = check(
        backend(POOL.format(divisor=None)), spec=SPEC, ops="avg_pool2d", cases=60
    ).results
    assert (result.status, result.laws, result.not_exercised) == (
        "pass",
        {"is_a_depthwise_conv": 2},
        [],
    )


def test_a_wrong_backend_is_caught(backend, cli):
    result = cli(
        "check", backend(POOL.format(divisor="kernel_size[0] ** 2")), "--spec", SPEC, "--cases=30"
    )
    assert result.returncode == 1 and "avg_pool2d float32: y is wrong in 1 of 1" in result.stdout


def test_a_law_finds_a_fault_in_the_operator_that_has_it(backend):
    path = backend("""
        def conv2d(x, w, **options):
            return right.conv2d(x, w, **options) + later[0]
        later = [0]
        def deform_conv2d(*tensors, **options):
            later[0] = 1
            return right.deform_conv2d(*tensors, **options)
    """)
    conv, deformable = check(path, cases=60).results
    assert (conv.status, conv.findings[0].case.op, deformable.status) == ("fail", "conv2d", "pass")
    assert [call.op for call in conv.findings[0].earlier] == ["deform_conv2d"]


def test_lint_passes_the_example(cli):
    result = cli("lint", SPEC)
    assert result.returncode == 0 and "avg_pool2d is sound" in result.stdout
    assert "avg_pool1d" in cli("list", "--spec", SPEC.parent).stdout
    assert "is_a_depthwise_conv" in cli("show", "avg_pool", "--spec", SPEC).stdout


def test_a_wrong_gradient_fails_lint_and_never_judges_a_kernel(cli, tmp_path):
    path = changed(tmp_path, "dy[n, c, *i] / prod(kernel_size)", "dy[n, c, *i] / kernel_size[0]")
    result = cli("lint", path)
    assert result.returncode == 1 and "avg_pool1d is sound" in result.stdout
    assert f"{path}:28: the gradient of x is not the derivative" in result.stdout
    with pytest.raises(ConvspecError, match="not the derivative"):
        check("numpy", spec=path)


def chain(first, step):
    return "\n".join([first, *(step.format(this=number + 1, last=number) for number in range(25))])


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        (
            'y: {shape: "N, C, *M"}',
            'y: {shape: "N, C, *(M * 1000000000)"}',
            "too large to judge|the limit is",
        ),
        ("i: M,", "i: M, z: 99999999999,", "too large to judge|the limit is"),
        (
            "sizes:",
            chain("sizes:\n  s0: 99", "  s{this}: s{last} * s{last}"),
            "an integer is too large",
        ),
        (
            "sizes:",
            chain("sizes:\n  s0: (1, 1)", "  s{this}: (*s{last}, *s{last})"),
            "at most 32 components",
        ),
        (
            "sizes:",
            chain("helpers:\n  h0(a): a", "  h{this}(a): h{last}(a) + h{last}(a)") + "\nsizes:",
            "operations",
        ),
        ("  at = i", "  again = avg_pool(x, kernel_size=kernel_size)\n  at = i", "not in a circle"),
        ("  at = i", "  grid = affine_grid(x, size=1)\n  at = i", "no version of rank 1"),
        ("  at = i", "  import os\n  at = i", "expected `name = ...`"),
        ("about: The mean", "about: !!python/object/apply:os.getpid [] #", "not valid YAML"),
        ("M >= 1", "M < M", "no case was found|output_not_empty"),
        ("i: M,", "i: M / 2,", "lengths must be whole numbers"),
        ("[[[1, 3, 7]]]", "[[[1, 3], 7]]", "nested lists of numbers"),
    ],
    ids=lambda text: text[:24],
)
def test_what_cannot_be_run_is_refused(tmp_path, right, wrong, message):
    with pytest.raises(ConvspecError, match=message):
        for operator in read_operators(changed(tmp_path, right, wrong)).values():
            lint(operator)


SOURCES = sorted({SPEC, *(operator.family.file.path for operator in built_in().values())})
ODD_VALUES = [
    None,
    True,
    -1,
    0,
    7,
    0.5,
    1e300,
    "",
    "x",
    "N",
    "L",
    "*L",
    "1 / 0",
    "'a'",
    "(N, N)",
    [],
    [[]],
    {},
    [1, "a"],
]
ODD_TOKENS = [
    "",
    "0",
    "-1",
    "0.5",
    "x",
    "n",
    "i",
    "*i",
    "L",
    "axis",
    "'a'",
    "()",
    "(1, 2)",
    "x.shape",
    "x[n]",
    "True",
]


def places(node):
    for key, value in (
        node.items()
        if isinstance(node, dict)
        else enumerate(node)
        if isinstance(node, list)
        else ()
    ):
        yield node, key
        # Examples are mostly numbers, and would get most of the damage.
        if key not in ("x", "y", "grad") or isinstance(value, dict):
            yield from places(value)


def damage(text, random):
    kind = random.choice(["bytes", "value", "value", "token", "token", "token"])
    if kind == "bytes":
        start = random.randrange(len(text))
        return (
            text[:start]
            + random.choice(["", ":", "\n", "[", "\0", "  ", "&a ", "!!int "])
            + text[start + random.randrange(9) :]
        )
    document = yaml.safe_load(text)
    spots = list(places(document))
    if kind == "token":
        spots = [
            (node, key)
            for node, key in spots
            if isinstance(node[key], str) and key not in ("about", "source")
        ]
    node, key = random.choices(spots, [len(str(n[k])) if kind == "token" else 1 for n, k in spots])[
        0
    ]
    if kind == "token":
        word = random.choice(list(re.finditer(r"[\w.]+", node[key])) or [re.match("", "")])
        node[key] = node[key][: word.start()] + random.choice(ODD_TOKENS) + node[key][word.end() :]
    elif random.random() < 0.3:
        del node[key]
    else:
        node[key] = random.choice(ODD_VALUES)
    return yaml.safe_dump(document, sort_keys=False)


@pytest.mark.parametrize("first_seed", range(0, 300, 50))
def test_a_damaged_spec_gets_only_clear_errors(tmp_path, first_seed):
    path = tmp_path / "damaged.yaml"
    for seed in range(first_seed, first_seed + 50):
        random = Random(seed)
        path.write_text(damage(random.choice(SOURCES).read_text(), random))
        try:
            problems = lint(random.choice(list(read_operators(path).values())), cases=4)
        except ConvspecError as error:
            problems = [str(error)]
        assert all(".yaml" in problem.partition("\n")[0] for problem in problems), seed


def test_the_published_schema_is_current():
    published = json.loads((ROOT / "docs/spec.schema.json").read_text())
    assert published == SpecFile.model_json_schema(), "run make docs"
