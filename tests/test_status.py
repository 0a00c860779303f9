"""The rules that turn counts into a status, as docs/verdict.md states them."""

import pytest

from convspec.conformance.runs.status import Totals, status_of, why_no_verdict


def totals(returned, **others):
    """Of a default run in which every case that returned was judged, and tells something."""
    plain = {"wanted": 300, "judged": returned, "returned": returned, "telling": returned}
    return Totals(**plain | others)


TABLE = {
    "all is well": (totals(300), "pass", None),
    "a new failure": (totals(300, has_new_failures=True), "fail", None),
    "a new failure beside known ones": (
        totals(300, has_new_failures=True, has_known_failures=True), "fail", None
    ),
    "a failure needs no other evidence": (totals(0, judged=1, has_new_failures=True), "fail", None),
    "known failures": (totals(300, has_known_failures=True), "known", None),
    "a tenth of the cases": (totals(30, declined=2970), "pass", None),
    "declining more is the backend's choice": (totals(29, declined=2971), "unsupported", None),
    "known crashes leave a tenth": (totals(30, judged=300, has_known_failures=True), "known", None),
    "known crashes leave less": (
        totals(29, judged=300, has_known_failures=True), "unsupported", "too few cases"
    ),
    "five cases within the budget": (totals(5, ran_out_of_budget=True), "pass", None),
    "four cases within the budget": (totals(4, ran_out_of_budget=True), "unsupported", "--budget"),
    "the budget does not excuse declines": (
        totals(5, declined=100, ran_out_of_budget=True), "unsupported", "--budget"
    ),
    "large cases left out": (totals(5, too_large=295), "pass", None),
    "one case asked for": (totals(1, wanted=1), "pass", None),
    "one case before the time ran out": (totals(1, is_open_ended=True), "pass", None),
    "no turn before the time ran out": (totals(0, is_open_ended=True), "unsupported", None),
    "only empty calls are taken": (totals(40, telling=0, declined=560), "unsupported", None),
    "only empty calls return": (
        totals(40, telling=0, judged=300, has_known_failures=True), "unsupported", "to compute"
    ),
    "weak cases, with none declined": (totals(300, telling=0), "pass", None),
    "half is unjudged": (totals(300, unjudged={"y": 0.55}), "pass", None),
    "most is unjudged": (totals(300, unjudged={"dx": 0.6}), "unsupported", "60% of dx"),
    "a short run gets a margin": (totals(9, wanted=9, unjudged={"y": 0.8}), "pass", None),
    "low precision, and a tenth tells": (
        totals(300, telling=30, unjudged={"y": 0.9}, has_low_precision=True), "pass", None
    ),
    "low precision, and less tells": (
        totals(300, telling=29, unjudged={"y": 0.9}, has_low_precision=True), "unsupported", "90%"
    ),
}  # fmt: skip


@pytest.mark.parametrize(("counts", "status", "problem"), TABLE.values(), ids=TABLE)
def test_status(counts, status, problem):
    assert status_of(counts) == status
    reason = why_no_verdict(counts)
    assert reason is None if problem is None else problem in reason
