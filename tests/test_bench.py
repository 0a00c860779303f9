import pytest

from convspec import bench, check
from convspec.conformance.timing import load_of
from convspec.spec.catalog import built_in


def test_backends_are_timed_side_by_side(backend):
    slow = backend("""
        def affine_grid2d(theta, **options):
            time.sleep(0.02 * (len(theta) == 64))
            return right.affine_grid2d(theta, **options)
    """)
    report = bench("numpy", slow, ops="affine_grid2d", cases=2)
    assert (report.ok, report.baseline, len(report.peaks)) == (True, "numpy", 1)
    assert {timing.status for timing in report.timings if timing.backend == "numpy"} == {"timed"}
    forward, both = (t for t in report.timings if t.backend == slow and "digits" in t.workload)
    assert forward.seconds >= 0.02 and forward.speedup > 0 and forward.roofline_share > 0
    assert forward.gflops * forward.seconds == pytest.approx(2 * 64 * 28 * 28 * 2 * 3 / 1e9)
    assert (both.status, both.note) == ("declined", "forward only")


@pytest.mark.parametrize("errors", [(1, 0), (0, 1)])
def test_a_kernel_that_is_wrong_only_at_full_size_gets_no_figure(backend, errors):
    path = backend(f"""
        def depth_to_space(x, **options):
            return right.depth_to_space(x, **options) + {errors[0]} * (x.size > 5e6)
        def depth_to_space_backward(grad, x, **options):
            return {{"x": right.depth_to_space_backward(grad, x, **options)["x"] + {errors[1]} * (x.size > 5e6)}}
    """)
    report = bench(path, cases=2)
    assert (report.results[0].status, report.exit_code) == ("pass", 1)
    assert [timing.status for timing in report.timings] == ["wrong"]


def test_a_very_slow_kernel_is_cut_off(backend):
    path = backend(
        "def conv1d(x, w, stride): return time.sleep(600 * (x.size > 4e5)) or right.conv1d(x, w, stride=stride)"
    )
    report = check(path, cases=2, timeout=2, bench=True)
    assert report.ok and [(timing.status, timing.seconds) for timing in report.timings] == [("too slow", None)]


@pytest.mark.parametrize("operator", built_in().values(), ids=built_in())
def test_all_workloads_but_one_can_be_checked(operator):
    for workload in operator.workloads:
        load = load_of(operator.call(workload.values, workload.given), workload, "float32")
        assert load.sample or workload.about == "spherical MNIST", workload.about
        assert not (load.sample and load.sample.picks.keys() & {"L", "K"})
