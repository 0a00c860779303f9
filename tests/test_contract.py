"""The backend contract."""

import pytest

from convspec import ConvspecError, check


def only(report):
    (result,) = report.results
    return result


def test_named_keywords_are_always_passed(backend):
    path = backend("""
        def conv2d(image, kernel, bias, *, stride, padding_end, tile=8):
            assert type(stride) is tuple and type(stride[1]) is int
            assert type(padding_end) is tuple and tile == 8
            return right.conv2d(image, kernel, bias=bias, stride=stride, padding_end=padding_end)
    """)
    result = only(check(path, cases=40))
    assert (result.status, result.cases, result.dtype) == ("pass", 40, "float32")
    assert result.not_exercised[0].startswith("padding, dilation, groups, padding_mode:")


def test_a_misspelt_parameter_is_pointed_out(backend):
    path = backend("def conv1d(x, w, strides=1, tile=8): return right.conv1d(x, w)")
    notes = check(path, cases=1).backends[0].notes
    assert notes == ["Should strides be named stride?"]


def test_kwargs_names_every_keyword(backend):
    path = backend(
        "def conv1d(x, w, **options): return right.conv1d(x, w, **options | {'padding_mode': "
        "'zeros'})"
    )
    assert only(check(path, cases=40)).findings[0].case.variables["padding_mode"] != "zeros"


def test_declined_cases_are_replaced(backend):
    path = backend("""
        def conv1d(x, w):
            if w.shape[2] != 3:
                raise NotImplementedError("three taps only")
            return right.conv1d(x, w)
    """)
    result = only(check(path, cases=30))
    assert (result.status, result.cases) == ("pass", 30)
    assert result.declined_reasons == {"three taps only": result.declined}


def test_declining_nearly_everything_is_not_a_pass(backend):
    path = backend("""
        calls = iter(range(3))
        def conv1d(x, w):
            if next(calls, None) is None:
                raise NotImplementedError
            return right.conv1d(x, w)
    """)
    report = check(path, cases=40)
    assert (only(report).status, only(report).cases, report.exit_code) == ("unsupported", 3, 2)


def test_accepting_only_empty_calls_is_not_a_pass(backend):
    path = backend("""
        def roi_align(x, rois, output_size):
            if len(rois):
                raise NotImplementedError
            return np.zeros((0, x.shape[1], *output_size), x.dtype)
    """)
    result = only(check(path, cases=10))
    assert result.status == "unsupported" and result.cases > 1


def test_a_named_operator_that_is_missing_gives_no_verdict(backend):
    report = check(backend("conv1d = right.conv1d"), ops=["conv1d", "conv2d"], cases=5)
    assert ([result.status for result in report.results], report.exit_code) == (
        ["pass", "unsupported"],
        2,
    )


@pytest.mark.parametrize(("setting", "status"), [("", "pass"), ("GRADIENTS = True", "fail")])
@pytest.mark.parametrize(
    "source",
    [
        "def conv1d(x, w): return right.conv1d(x, w)",
        "def max_pool1d(x, kernel_size): return right.max_pool1d(x, kernel_size=kernel_size)[0]",
        "import torch; ARRAYS = 'torch'\ndef conv1d(x, w): "
        "return torch.tensor(right.conv1d(x.numpy(), w.numpy()))",
        "import jax; ARRAYS = 'jax'\ndef conv1d(x, w): "
        "return jax.numpy.array(right.conv1d(np.array(x), np.array(w)))",
    ],
    ids=["numpy", "no indices", "torch", "jax"],
)
def test_forward_only_passes_unless_gradients_are_promised(backend, source, setting, status):
    result = only(check(backend(f"{setting}\n{source}"), cases=5))
    assert result.status == status
    assert any("forward only" in gap for gap in result.not_exercised) == (status == "pass")


def test_an_omitted_gradient_is_reported(backend):
    path = backend("""
        conv1d = right.conv1d
        def conv1d_backward(grad, x, w, **options):
            return {"x": right.conv1d_backward(grad, x, w, **options)["x"]}
    """)
    result = only(check(path, cases=10))
    assert result.status == "pass"
    assert sorted(gap.split(":")[0] for gap in result.not_exercised) == ["dbias", "dweight"]


@pytest.mark.parametrize(
    ("library", "convolve", "detach"),
    [
        ("torch", "torch.nn.functional.conv1d(x, {})", "w.detach()"),
        ("jax", "jax.lax.conv(x, {}, (1,), 'VALID')", "jax.lax.stop_gradient(w)"),
    ],
)
def test_autodiff_counts_an_unconnected_input_as_zero(
    backend, run_script, library, convolve, detach
):
    source = (
        f"import {library}; ARRAYS = {library!r}; DTYPES = ['float64', 'bfloat16']\ndef conv1d(x, "
        f"w): return "
    )
    assert check(backend(source + convolve.format("w")), cases=4).ok
    (finding,) = (
        check(backend(source + convolve.format(detach)), cases=4, dtypes="bfloat16")
        .results[0]
        .findings
    )
    assert (finding.tensor, finding.element.observed) == ("dweight", 0)
    assert "AssertionError" in run_script(finding).stderr


def test_a_restricted_backend_is_compared_on_its_own_cases(backend):
    path = backend("SUPPORTS = {'conv': 'K == 5'}\ndef conv1d(x, w): return 2 * right.conv1d(x, w)")
    (pair,) = check("numpy", path, ops="conv1d", dtypes="float32", cases=20).agreement
    assert pair.cases >= 20 and pair.disagreeing >= 15 and pair.worst > 1000


def test_modules_and_entry_points(tmp_path, monkeypatch):
    (tmp_path / "my_kernels.py").write_text("from convspec.backends.numpy import conv1d")
    (tmp_path / "mine-1.0.dist-info").mkdir()
    (tmp_path / "mine-1.0.dist-info/METADATA").write_text("Name: mine\nVersion: 1.0\n")
    (tmp_path / "mine-1.0.dist-info/entry_points.txt").write_text(
        "[convspec.backends]\nmine = my_kernels\n"
    )
    monkeypatch.chdir(tmp_path)
    assert [result.status for result in check("my_kernels", "mine", cases=3).results] == [
        "pass",
        "pass",
    ]


@pytest.mark.parametrize(
    ("source", "message"),
    [
        ("def conv1d(x, w:", r"backend0.py:4: '\(' was never closed"),
        ("import missing_library", "backend0.py:4: importing it raised ModuleNotFoundError"),
        ("os._exit(3)", "while being imported, it exited with code 3"),
        ("def gridsample2d(x, grid): ...", "Should gridsample2d be named grid_sample2d?"),
        ("def conv1d(x, w, strides): ...", "needs 'strides'.* Did you mean 'stride'?"),
        ("def conv1d(x): ...", r"Expected conv1d\(x, weight, \*, bias=None"),
        ("def affine_grid2d(theta): ...", "must take 'size'"),
        ("def conv1d_backward(grad, x, w): ...", "defines conv1d_backward but not conv1d"),
        ("conv1d = right.conv1d; ARRAYS = 'pytorch'", "Did you mean 'torch'?"),
        ("conv1d = right.conv1d; DTYPES = ['float23']", "Did you mean 'float32'?"),
        ("conv1d = right.conv1d; DTYPES = 'float32'", r"should look like \['float32'\]"),
        (
            "conv1d = right.conv1d; SUPPORTS = {'conv1': 'K == 3'}",
            "SUPPORTS: unknown operator 'conv1'",
        ),
        ("conv1d = right.conv1d; SUPPORTS = {'conv1d': 'group == 1'}", "Did you mean 'groups'?"),
        ("conv1d = right.conv1d; SUPPORTS = {'conv1d': 'K = 3'}", "to compare, write =="),
        ("conv1d = right.conv1d; SUPPORTS = {'conv1d': 'K'}", "expected a condition"),
        ("conv1d = right.conv1d; SUPPORTS = {'conv1d': 'bias is None'}", r"given\(NAME\)"),
        (
            "conv1d = right.conv1d; SUPPORTS = {'conv1d': 'padding_mode == \"zero\"'}",
            "Did you mean 'zeros'?",
        ),
        ("conv2d = right.conv2d; SUPPORTS = {'conv2d': 'L >= 9000'}", "too large to judge"),
        ("def conv1d(x, w): ...\nSUPPORTS = {'conv1d': 'stride == 2'}", "no valid case of conv1d"),
        (
            "conv1d = right.conv1d\ndef conv1d_backward(grad, x, w): return x, w",
            "should return a dict",
        ),
        (
            "conv1d = right.conv1d\ndef conv1d_backward(grad, x, w): return {'dweight': w}",
            "Did you mean 'weight'?",
        ),
    ],
)
def test_a_mistake_in_a_backend_names_the_fix(backend, source, message):
    with pytest.raises(ConvspecError, match=message):
        check(backend(source), cases=3)
