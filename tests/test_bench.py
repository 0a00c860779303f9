import pytest

from convspec import bench, check
from convspec.conformance.timing.workloads import workload_data
from convspec.spec.model.catalog import built_in


@pytest.fixture(autouse=True)
def _with_few_samples(monkeypatch):
    """These tests are about what gets a figure, and not about how steady it is."""
    monkeypatch.setattr("convspec.conformance.timing.timer._SAMPLING_SECONDS", 0.01)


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
            dx = right.depth_to_space_backward(grad, x, **options)["x"]
            return {{"x": dx + {errors[1]} * (x.size > 5e6)}}
    """)
    report = bench(path, cases=2)
    assert (report.results[0].status, report.exit_code) == ("pass", 1)
    assert [timing.status for timing in report.timings] == ["wrong"]


@pytest.mark.parametrize(
    ("seconds", "status", "code"),
    [("x.size * 1e-6", "too slow", 0), ("600 * (x.size > 2e6)", "wrong", 1)],
)
def test_a_slow_kernel_is_cut_off_and_a_deadlock_fails(backend, seconds, status, code):
    path = backend(
        f"def depth_to_space(x, **options): "
        f"return time.sleep({seconds}) or right.depth_to_space(x, **options)"
    )
    report = check(path, cases=2, timeout=0.5, bench=True)
    assert report.exit_code == code and [(t.status, t.seconds) for t in report.timings] == [
        (status, None)
    ]


KEEPING = """
    kept = {{}}
    def max_pool2d(x, **options):
        key = {key}
        if x.size < 1e5 or key not in kept:
            time.sleep(0.02 * (x.size > 1e5))
            kept[key] = right.max_pool2d(x, **options)
        return kept[key]
"""


def test_a_kept_result_gets_no_figure(backend):
    by_shape, by_content = (
        backend(KEEPING.format(key=key)) for key in ("x.shape", "hash(x[0, 0].tobytes())")
    )
    assert [timing.status for timing in check(by_shape, cases=2, bench=True).timings] == ["wrong"]
    assert check(by_content, cases=2, bench=True).timings[0].seconds >= 0.02


@pytest.mark.parametrize(
    ("forward", "backward"),
    [
        ("y[2, 5, 7] = 0", ""),
        ("", "g['x'][2] *= 2"),
        (
            "",
            "g['weight'] -= right.conv1d_backward(grad[2:3], x[2:3], w, **options)['weight']",
        ),
    ],
)
def test_a_kernel_that_is_wrong_in_one_item_gets_no_figure(backend, forward, backward):
    path = backend(f"""
        def conv1d(x, w, **options):
            y = right.conv1d(x, w, **options)
            if x.size > 1e5 and len(x) > 3: {forward or "pass"}
            return y
        def conv1d_backward(grad, x, w, **options):
            g = right.conv1d_backward(grad, x, w, **options)
            if x.size > 1e5 and len(x) > 3: {backward or "pass"}
            return g
    """)
    report = bench(path, cases=2)
    assert report.exit_code == 1 and {timing.status for timing in report.timings} == {"wrong"}


@pytest.mark.parametrize("operator", built_in().values(), ids=built_in())
def test_all_workloads_but_one_can_be_checked(operator):
    for workload in operator.workloads:
        load = workload_data(operator.call(workload.values, workload.given), workload, "float32")
        assert load.sample or workload.about == "spherical MNIST", workload.about
        assert not (load.sample and load.sample.picks.keys() & {"L", "K"})
