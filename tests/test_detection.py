"""Hidden faults are caught and explained. benchmarks/detection/score.py scores the whole set."""

from itertools import islice

import pytest
import yaml
from kernels import listed
from score import score, subtle_mutants

from convspec import check, replay

FIRST_OF_EACH_KIND = list({kernel.kind: kernel for kernel in reversed(listed("faults"))}.values())
FAST_ALGORITHMS = [kernel for kernel in listed("correct") if kernel.kind == "fast algorithms"]


def only_finding(report):
    ((finding,),) = (result.findings for result in report.results)
    return finding


@pytest.mark.parametrize("kernel", FIRST_OF_EACH_KIND, ids=lambda kernel: kernel.kind)
def test_a_fault_of_each_kind_is_caught(kernel):
    assert score(kernel, range(1, 2), {}).failures == [1]


@pytest.mark.parametrize("kernel", FAST_ALGORITHMS, ids=str)
def test_fast_algorithms_conform(kernel):
    assert score(kernel, range(1, 2), {}).failures == [0]


def test_a_mutant_is_caught_unless_it_changes_nothing():
    (mutant,) = islice(subtle_mutants("max_pool1d"), 1)
    result = score(mutant, range(1, 2), {})
    assert result.failures == [result.changes_a_result]


# Written from how convolution kernels break, and not from the planner's goals.
SITUATIONS = [
    "groups == C > 1 and O == C",
    "groups == C > 1 and O > C",
    "1 < groups < C and max(dilation) > 1",
    "K == (1, 1) and max(stride) > 1",
    "K == (3, 3) and stride == (1, 1) and padding == (1, 1) and C >= 16 and O >= 16",
    "K[0] != K[1] and stride[0] != stride[1]",
    "K[0] % 2 == 0 and padding != padding_end",
    "stride[1] > K[1] > 1",
    "padding[0] >= K[0] > 1",
    "(H + padding[0] + padding_end[0] - dilation[0] * (K[0] - 1) - 1) % stride[0] > 0",
    "padding_mode == 'reflect' and padding[1] == W - 1 > 0",
    "padding_mode == 'circular' and max(dilation) > 1 and min(padding) > 0",
    "H % 16 > 0 and W % 16 > 0 and min(H, W) > 16",
    "C % 8 == 0 and O % 8 == 0 and x.strides[1] == 4 and H * W > 1",
    "C % 4 > 0 and C > 32",
    "N > 65535",
    "C * K[0] * K[1] > 4096",
    "bias is not None and not bias.flags.c_contiguous",
    "N > 1 and x.strides[0] == 0",
    "x.flags.c_contiguous and x.ctypes.data % 8 > 0",
    "(x < 0).all() and x.size > 8",
]


def test_a_default_run_sends_what_breaks_real_kernels(backend, tmp_path):
    path = backend(f"""
        unseen = {{text: compile(text, "situation", "eval") for text in {SITUATIONS!r}}}
        def conv2d(x, w, **options):
            names = dict(zip("NCHW", x.shape), O=len(w), K=w.shape[2:], x=x, **options)
            for text in [text for text, code in unseen.items() if eval(code, names)]:
                del unseen[text]
                with open({str(tmp_path / "seen")!r}, "a") as file:
                    print(text, file=file)
            return right.conv2d(x, w, **options)
    """)
    assert check(path).ok
    assert set(SITUATIONS) - set((tmp_path / "seen").read_text().splitlines()) == set()


def test_a_default_run_reaches_all_it_aims_at():
    (result,) = check("numpy", ops="conv2d", dtypes="float32").results
    kinds = {"options", "pairs of options", "sizes", "layouts", "limits of rules"}
    assert kinds <= result.coverage.keys()
    assert [goal for reach in result.coverage.values() for goal in reach.missed] == []


def test_a_goal_that_no_judged_case_met_is_reported_as_missed(backend):
    path = backend("""
        def conv1d(x, w, groups):
            if groups > 1 or x.shape[1] == 64:
                raise NotImplementedError
            return right.conv1d(x, w)
    """)
    coverage = check(path).results[0].coverage
    assert coverage["options"].missed == ["groups != 1"] and "C == 64" in coverage["sizes"].missed


def test_a_diagnosis_names_the_condition_and_the_place_and_its_entry_covers_it(
    backend, cli, tmp_path
):
    path = backend("""
        def conv2d(x, w, groups, stride):
            y = right.conv2d(x, w, groups=groups, stride=stride)
            if groups > 1 and stride[1] > 1:
                y[..., -1] += 1
            return y
    """)
    output = cli("check", path).stdout
    assert "Only when stride[1] > 1 and groups > 1\n" in output and "last column only" in output
    entries = output.partition("--known:\n")[2].rpartition("Does not conform")[0]
    assert [entry["op"] for entry in yaml.safe_load(entries)] == ["conv2d"]
    (tmp_path / "known.yaml").write_text(entries)
    assert (
        check(path, cases=100, seed=2, known=tmp_path / "known.yaml").results[0].status == "known"
    )


def test_distinct_faults_are_reported_apart(backend):
    path = backend("""
        def conv1d(x, w, dilation, stride):
            y = right.conv1d(x, w, dilation=dilation, stride=stride)
            return y + (dilation[0] > 1) + (stride[0] > 1)
    """)
    assert {finding.when for finding in check(path, cases=60).results[0].findings} == {
        "dilation > 1",
        "stride > 1",
    }


def test_rounded_operands_are_named(backend):
    path = backend(
        "def conv1d(x, w): return right.conv1d(((x.copy().view('i4') + 4096) & -8192).view('f4'), "
        "w)"
    )
    assert "TF32" in " ".join(check(path, cases=60).results[0].findings[0].hints)


def test_unwritten_output_shows(backend):
    path = backend("""
        def max_unpool1d(x, indices, output_size):
            y = np.empty(x.shape[:2] + output_size, x.dtype)
            np.put_along_axis(y, indices, x, 2)
            return y
    """)
    assert "never have been written" in " ".join(check(path, cases=20).results[0].findings[0].hints)


STALE = """
    cache = {}
    def conv1d(x, w):
        return right.conv1d(x, cache.setdefault(w.shape, w.copy()))
"""


def test_a_stale_cache_is_shown_with_the_call_before_it(backend, run_script):
    report = check(backend(STALE), cases=30)
    finding = only_finding(report)
    assert [call.tensors["weight"].shape for call in finding.earlier] == [
        finding.case.tensors["weight"].shape
    ]
    assert "AssertionError" in run_script(finding).stderr
    assert replay(report).exit_code == 1


def test_a_failure_that_does_not_repeat_still_fails(backend, tmp_path):
    path = backend(f"""
        def conv1d(x, w):
            is_first = not os.path.exists({str(tmp_path / "called")!r})
            open({str(tmp_path / "called")!r}, "w").close()
            return right.conv1d(x, w) + is_first
    """)
    report = check(path, cases=5)
    assert report.exit_code == 1 and not only_finding(report).repeats


@pytest.mark.parametrize(
    ("source", "kind"),
    [
        (
            "def conv1d(x, w, stride): return right.conv1d(x, w, stride=max(stride[0], 1))",
            "accepted",
        ),
        ("def conv1d(x, w): return right.conv1d(x, w) if len(x) else x[0]", "exception"),
        (
            "def conv1d(x, w): return os.abort() if np.isnan(x).any() else right.conv1d(x, w)",
            "crash",
        ),
        (
            "def max_pool1d(x, kernel_size): return right.max_pool1d(x.clip(-3.4e38), "
            "kernel_size=kernel_size)",
            "value",
        ),
    ],
)
def test_only_strict_asks_for_more(backend, kind, source):
    assert check(backend(source), cases=10).ok
    assert {
        finding.kind
        for finding in check(backend(source), cases=10, strict=True).results[0].findings
    } == {kind}
