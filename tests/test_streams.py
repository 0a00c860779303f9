"""What the checker does on CUDA, with NumPy arrays and a stand-in for their stream.

tests/test_on_a_card.py has the same with real streams.
"""

import ast

import pytest

from convspec import check
from convspec.conformance.cases.domain import Domain
from convspec.conformance.report import tables
from convspec.conformance.timing.workloads import filling_a_gpu
from convspec.spec.model.catalog import built_in

# The device takes 1 ms for a call, whatever the host does. `is_busy` lasts until the next wait.
WITH_A_STREAM = """
    from convspec.backends.arrays import NumpyArrays
    from convspec.backends.streams import Stream

    class StandIn(Stream):
        clock, is_busy = 0.0, False
        def _new_filler(self, size):
            def fill():
                self.clock, self.is_busy = self.clock + 1e-4, True
            return fill
        def mark(self): return self.clock
        def seconds_between(self, start, end): return end - start

    stream = NumpyArrays.stream = StandIn()
    NumpyArrays.wait = lambda *_: setattr(stream, "is_busy", False)

    def depth_to_space(x, *, block_size):
        stream.clock += 1e-3
        y = right.depth_to_space(x, block_size=block_size)
        return y * 0 if stream.is_busy and {is_unordered} else y
"""


@pytest.fixture(autouse=True)
def _with_a_small_card(monkeypatch):
    monkeypatch.setattr("convspec.conformance.timing.timer._SAMPLING_SECONDS", 0.01)
    monkeypatch.setattr("convspec.conformance.timing.workloads._GPU_FILLING_BYTES", 3e7)
    monkeypatch.setattr("convspec.conformance.timing.comparing._roofline_share", lambda *_: None)


def test_a_kernel_that_does_not_wait_for_a_busy_stream_fails(backend):
    (result,) = check(backend(WITH_A_STREAM.format(is_unordered=True)), cases=100).results
    (finding,) = result.findings
    assert "when its stream is busy" in finding.message
    assert "keeps the stream busy" in finding.script and ast.parse(finding.script)


def test_the_device_and_the_host_are_timed_apart_at_a_larger_batch(backend):
    report = check(backend(WITH_A_STREAM.format(is_unordered=False)), cases=100, bench=True)
    (timing,) = report.timings
    assert report.exit_code == 0 and timing.seconds == pytest.approx(1e-3) and timing.host_seconds
    assert (timing.scale, timing.shapes) == (2, {"x": (8, 256, 48, 48)})
    table = tables.timings(report)
    assert "host µs" in table.headings and "(8x256x48x48)" in table.rows[0][2].text


def test_work_that_is_left_on_another_stream_gets_no_figure(backend):
    report = check(backend(WITH_A_STREAM.format(is_unordered="x.size > 4e6")), cases=2, bench=True)
    assert report.exit_code == 1 and [timing.status for timing in report.timings] == ["wrong"]


@pytest.mark.parametrize(
    ("op", "supports", "grown"),
    [
        ("conv2d", "True", {"N": 64}),
        ("conv2d", "N <= 20", {"N": 16}),
        ("roi_align", "True", {"N": 2, "R": 512}),
        ("graph_conv", "True", {"V": 19717}),
    ],
)
def test_only_separate_items_are_added_to_fill_a_card(op, supports, grown):
    operator = built_in()[op]
    stated = operator.call(operator.workloads[0].values, operator.workloads[0].given)
    call, _ = filling_a_gpu(Domain.whole(operator).aimed_at(supports), stated, "float32")
    assert call.variables == stated.variables | grown
