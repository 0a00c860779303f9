import pytest

from convspec import ConvspecError, check

WRONG_WHEN_GROUPED = (
    "def conv1d(x, w, groups, stride): return right.conv1d(x, w, groups=groups, stride=stride) + {}"
)


@pytest.fixture
def run(backend, tmp_path):
    def run(entries, error="(groups > 1)", **writing):
        (tmp_path / "known.yaml").write_text(entries, **writing)
        return check(
            backend(WRONG_WHEN_GROUPED.format(error)), known=tmp_path / "known.yaml", cases=40
        )

    return run


def test_a_known_failure_is_shown_but_does_not_fail(run):
    report = run(
        "- op: Conv1D\n  when: groups > 1\n  reason: no groups yet\n",
        encoding="utf-8-sig",
        newline="\r\n",
    )
    assert (report.exit_code, report.results[0].status) == (0, "known")
    assert [finding.known for finding in report.results[0].findings] == ["no groups yet"]
    assert not report.stale_known_failures


def test_the_rest_of_the_operator_is_still_tested(run):
    report = run(
        "- {op: conv1d, when: groups > 1, reason: r}", error="(groups > 1 or stride[0] > 1)"
    )
    (new,) = (finding for finding in report.results[0].findings if finding.known is None)
    assert (report.exit_code, new.case.variables["groups"], new.case.variables["stride"]) == (
        1,
        1,
        (2,),
    )


@pytest.mark.parametrize(
    "narrowing",
    [
        "dtype: float16",
        "kind: crash",
        "tensor: dx",
        "observed: nan",
        "demand: exact",
        "backend: torch",
    ],
)
def test_an_entry_excuses_only_what_it_names(backend, exit_code_of, tmp_path, narrowing):
    (known := tmp_path / "known.yaml").write_text(f"- {{op: conv1d, reason: r, {narrowing}}}")
    path = backend(WRONG_WHEN_GROUPED.format("(groups > 1)"))
    assert exit_code_of(path, known=known, cases=40) == 1


def test_an_entry_that_no_longer_fails_is_pointed_out(run):
    report = run("# fixed?\n- {op: conv1d, when: groups > 1, reason: old}", error="0")
    (stale,) = report.stale_known_failures
    assert report.ok and stale.place.endswith("known.yaml:2") and stale.cases > 0


def test_an_empty_file_excuses_nothing(run):
    assert run("").exit_code == 1


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("op: conv1d\nreason: r", ":1: expected a list"),
        ("- op: conv1d\n  when: groups > 1", ":1: reason: Field required"),
        ("- op: conv1d\n  reasons: r", ":2: reasons: unknown key. Did you mean 'reason'?"),
        ("- reason: r\n  op: conv4d", ":2: unknown operator 'conv4d'"),
        ("- op: conv1d\n  reason: r\n  when: grups > 1", ":3: unknown name 'grups'"),
        ("- op: conv1d\n  reason: r\n  when: K[1] > 1", ":3: tuple index out of range"),
        (
            "- op: conv1d\n  reason: r\n  tensor: dweights",
            ":3: no result is named 'dweights'. Did you mean 'dweight'?",
        ),
        (
            "- op: conv1d\n  reason: r\n  when: layout(x) == 'channel_last'",
            ":3: that can never be 'channel_last'",
        ),
        ("- op: conv1d\n  reason: r\n  when: dtype in ('fp32',)", ":3: that can never be 'fp32'"),
        ("- op: conv1d\n  reason: r\n  dtype: fp23", ":3: unknown dtype 'fp23'"),
        ("- op: conv1d\n  reason: r\n  cases: all", ":3: 'all' is not a case"),
        ("- op: conv1d\n  reason: r\n  elements: wrong[m] += 1", ":3: unknown name 'm'"),
    ],
)
def test_a_mistake_names_its_line(run, text, message):
    with pytest.raises(ConvspecError) as error:
        run(text)
    assert f"known.yaml{message}" in str(error.value)


CRASHING = """
    def conv1d(x, w, stride):
        if {crashes}:
            os.abort()
        return right.conv1d(x, w, stride=stride) + ({wrong})
"""


@pytest.fixture
def with_known_crash(backend, tmp_path):
    (tmp_path / "known.yaml").write_text("- {op: conv1d, kind: crash, reason: r}")
    return lambda source: check(backend(source), known=tmp_path / "known.yaml", cases=30)


def test_the_cases_that_a_known_crash_covers_are_still_judged(with_known_crash):
    assert with_known_crash(CRASHING.format(crashes="x.size < 9", wrong=0)).ok
    assert (
        with_known_crash(CRASHING.format(crashes="x.size < 9", wrong="stride[0] > 1")).exit_code
        == 1
    )


def test_a_known_crash_does_not_waive_the_fewest_cases(with_known_crash):
    assert with_known_crash(CRASHING.format(crashes=True, wrong=0)).exit_code == 2


def test_a_known_crash_does_not_clear_a_stale_cache(with_known_crash):
    source = (
        "cache = {}\ndef conv1d(x, w): return right.conv1d(x, cache.setdefault(w.shape, w.copy()))"
    )
    assert with_known_crash(source).exit_code == 1


def test_gradients_are_judged_behind_a_known_wrong_output(backend, tmp_path):
    (tmp_path / "known.yaml").write_text("- {op: conv1d, tensor: y, reason: r}")
    path = backend(
        "def conv1d(x, w): return right.conv1d(x, w) + 1\ndef conv1d_backward(g, x, w): "
        "return {'x': -x}"
    )
    findings = check(path, known=tmp_path / "known.yaml", cases=5).results[0].findings
    assert [finding.tensor for finding in findings if finding.known is None] == ["dx"]


@pytest.mark.parametrize(
    ("narrowing", "covered", "other"),
    [
        ("elements: 'wrong[n, g*Co + o, *i] += i[0] == 0'", "y[..., 0] += 1", "y[..., :2] += 1"),
        ("observed: poison", "y += 0 * np.empty_like(y)", "y *= np.nan"),
        ("observed: nan", "y[..., 0] = np.nan", "y += 1; y[..., 0] = np.nan"),
        ("raises: KeyError", "len(x) > 2 and {}[0]", "len(x) > 2 and [][0]"),
    ],
)
def test_an_entry_covers_only_the_fault_that_it_describes(
    backend, tmp_path, narrowing, covered, other
):
    (tmp_path / "known.yaml").write_text(f"- {{op: conv1d, reason: r, {narrowing}}}")
    paths = [
        backend(f"def conv1d(x, w):\n y = right.conv1d(x, w)\n {fault}\n return y")
        for fault in (covered, other)
    ]
    assert [
        check(path, known=tmp_path / "known.yaml", cases=12).results[0].status for path in paths
    ] == [
        "known",
        "fail",
    ]
