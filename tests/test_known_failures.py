import pytest

from convspec import ConvspecError, check

WRONG_WHEN_GROUPED = "def conv1d(x, w, groups, stride): return right.conv1d(x, w, groups=groups, stride=stride) + {}"


@pytest.fixture
def run(backend, tmp_path):
    def run(entries, error="(groups > 1)", **writing):
        (tmp_path / "known.yaml").write_text(entries, **writing)
        return check(backend(WRONG_WHEN_GROUPED.format(error)), known=tmp_path / "known.yaml", cases=40)

    return run


def test_a_known_failure_is_shown_but_does_not_fail(run):
    report = run("- op: Conv1D\n  when: groups > 1\n  reason: no groups yet\n", encoding="utf-8-sig", newline="\r\n")
    assert (report.exit_code, report.results[0].status) == (0, "known")
    assert [finding.known for finding in report.results[0].findings] == ["no groups yet"]
    assert not report.stale_known_failures


def test_the_rest_of_the_operator_is_still_tested(run):
    report = run("- {op: conv1d, when: groups > 1, reason: r}", error="(groups > 1 or stride[0] > 1)")
    (new,) = (finding for finding in report.results[0].findings if finding.known is None)
    assert (report.exit_code, new.case.variables["groups"], new.case.variables["stride"]) == (1, 1, (2,))


@pytest.mark.parametrize(
    "narrowing", ["dtype: float16", "kind: crash", "tensor: dx", "observed: nan", "demand: exact", "backend: torch"]
)
def test_an_entry_excuses_only_what_it_names(run, narrowing):
    assert run(f"- {{op: conv1d, reason: r, {narrowing}}}").exit_code == 1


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
        ("- op: conv1d\n  reason: r\n  tensor: dweights", ":3: no result is named 'dweights'. Did you mean 'dweight'?"),
        ("- op: conv1d\n  reason: r\n  when: layout(x) == 'channel_last'", ":3: that can never be 'channel_last'"),
        ("- op: conv1d\n  reason: r\n  when: dtype in ('fp32',)", ":3: that can never be 'fp32'"),
        ("- op: conv1d\n  reason: r\n  dtype: fp32", ":3: unknown dtype 'fp32'"),
    ],
)
def test_a_mistake_names_its_line(run, text, message):
    with pytest.raises(ConvspecError) as error:
        run(text)
    assert f"known.yaml{message}" in str(error.value)
