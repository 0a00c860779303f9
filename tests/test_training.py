"""What training runs is judged: the forward call that records gradients, and every way of asking
for them."""

import pytest

from convspec import check, replay
from convspec.conformance.reproducers.testing import plain_script

TORCH = """
import torch, torch.nn.functional as F
ARRAYS = "torch"
def convolve(x, w, stride=1): return F.conv1d(x.contiguous(), w.contiguous(), None, stride)
class Global(torch.autograd.Function):
    @staticmethod
    def forward(ctx, x, w, stride):
        Global.w = w
        ctx.x, ctx.stride = x, stride
        return convolve(x, w, stride)
    @staticmethod
    def backward(ctx, grad):
        x, w, grad = ctx.x.contiguous(), Global.w.contiguous(), grad.contiguous()
        dx = F.grad.conv1d_input(x.shape, w, grad, ctx.stride)
        return dx, F.grad.conv1d_weight(x, w.shape, grad, ctx.stride), None
"""


def findings(report):
    return [finding for result in report.results for finding in result.findings]


@pytest.mark.parametrize(
    ("body", "kind", "tensor", "words"),
    [
        ("return convolve(x, w, stride) + 3 * w.requires_grad", "value", "y", "records gradients"),
        ("return convolve(x, w, [s // (s < 3 or not x.requires_grad) for s in stride])",
         "exception", "gradients",
         "ZeroDivisionError"),
        ("return convolve(x, w, stride).detach() if stride[0] == 1 else convolve(x, w, "
            "stride)", "missing", "gradients",
         "other cases"),
        ("return convolve(x, w * x.requires_grad + w.detach() * (not x.requires_grad), "
            "stride)", "value", "dweight",
         "only for weight"),
        ("return convolve(x, w, stride) + (not torch.is_grad_enabled())", "value", "y", "no_grad"),
        ("return Global.apply(x, w, stride)", "value", "dx", "second call"),
    ],
    ids=["wrong output", "exception", "leaves autodiff", "frozen input", "inference",
    "shared layer"],
)  # fmt: skip
def test_a_fault_on_the_training_path_fails(backend, monkeypatch, body, kind, tensor, words):
    report = check(backend(f"{TORCH}def conv1d(x, w, stride): {body}"), cases=30)
    (finding,) = findings(report)
    assert (finding.kind, finding.tensor, finding.reproduced) == (
        kind,
        tensor,
        True,
    ) and words in finding.message
    assert not any("forward only" in gap for gap in report.results[0].not_exercised)
    # The replay's own script would only cost another import of PyTorch.
    monkeypatch.setattr(
        "convspec.conformance.commands.replay.tested_script",
        lambda runner, reproduction, seconds: plain_script(runner, reproduction),
    )
    assert replay(report).exit_code == 1


@pytest.mark.parametrize(
    "body",
    [
        "convolve(x, w) + (not torch.is_grad_enabled())",
        "convolve(x, w if x.requires_grad else w.detach())",
    ],
    ids=["inference", "frozen input"],
)
def test_a_known_wrong_gradient_hides_no_fault_in_a_later_call(
    backend, exit_code_of, tmp_path, body
):
    (known := tmp_path / "known.yaml").write_text("- {op: conv1d, tensor: dx, reason: r}")
    doubled_dx = "x = x + (x - x.detach())"
    for result, code in (("convolve(x, w)", 0), (body, 1)):
        path = backend(f"{TORCH}def conv1d(x, w): {doubled_dx}; return {result}")
        assert exit_code_of(path, known=known, cases=30) == code


def test_a_kernel_that_goes_wrong_once_it_is_warm_fails(backend):
    path = backend("""
        calls = {}
        def conv1d(x, w):
            key = x.tobytes(), w.tobytes()
            calls[key] = calls.get(key, 0) + 1
            return right.conv1d(x, w) + (calls[key] > 9)
    """)
    (finding,) = findings(check(path))
    assert finding.reproduced and "again and again" in finding.message


def test_a_wrong_output_under_a_custom_vjp_fails(backend):
    path = backend("""
        import jax
        ARRAYS, SUPPORTS = "jax", {"depth_to_space": "block_size == 1"}
        same = jax.custom_vjp(lambda x: x)
        same.defvjp(lambda x: (-x, None), lambda _, grad: (grad,))
        def depth_to_space(x, block_size): return same(x)
    """)
    (finding,) = findings(check(path, cases=3))
    assert (finding.tensor, finding.reproduced) == ("y", True)


def test_a_kernel_that_says_it_has_no_gradients_is_forward_only(backend):
    report = check(
        backend(
            f"{TORCH}def conv1d(x, w):\n    assert not x.requires_grad\n    return convolve(x, w)"
        ),
        cases=9,
    )
    assert report.ok and ("results", "gradients (forward only)") in report.results[0].left_out


def test_adding_the_bias_in_torch_leaves_a_kernel_forward_only(backend):
    body = "convolve(x.detach(), w.detach()) + (0 if bias is None else bias[:, None])"
    report = check(backend(f"{TORCH}def conv1d(x, w, bias): return {body}"), cases=12)
    assert report.ok and ("results", "gradients (forward only)") in report.results[0].left_out


def test_an_empty_result_need_not_be_connected(backend):
    path = backend("""
        import torch, torchvision
        ARRAYS, GRADIENTS = "torch", True
        def roi_align(x, rois, output_size):
            if not len(rois):
                return torch.zeros(0, x.shape[1], *output_size)
            return torchvision.ops.roi_align(x, rois, output_size)
    """)
    assert check(path, cases=60).ok


@pytest.mark.parametrize(
    ("body", "tensor"),
    [
        ("raise NotImplementedError", "gradients"),
        ("return {}", "dx"),
        (
            "return right.conv1d_backward(grad, x, w) | ({'weight': None} if len(x) > 2 else {})",
            "dweight",
        ),
    ],
)
def test_promised_gradients_must_all_be_there(backend, body, tensor):
    source = f"def conv1d(x, w): return right.conv1d(x, w)\ndef conv1d_backward(grad, x, w): {body}"
    (result,) = check(backend(source), cases=20).results
    assert result.status == "pass" and any(text.startswith(tensor) for _, text in result.left_out)
    first = findings(check(backend(f"GRADIENTS = True\n{source}"), cases=20))[0]
    assert (first.kind, first.tensor) == ("missing", tensor)


def test_torch_compile_compiles_every_case(backend, tmp_path):
    path = backend(f"""
        import torch
        ARRAYS, runs = "torch", []
        def compiler(graph, _): return lambda *inputs: runs.append(1) or graph(*inputs)
        compiled = torch.compile(torch.nn.functional.pixel_shuffle, backend=compiler, dynamic=False)
        def depth_to_space(x, block_size):
            runs.clear()
            y = compiled(x, block_size)
            print(len(runs), file=open({str(tmp_path / "runs")!r}, "a"))
            return y
    """)
    assert check(path, cases=12).ok
    runs = (tmp_path / "runs").read_text().split()
    assert len(runs) >= 24 and set(runs) == {"1"}
