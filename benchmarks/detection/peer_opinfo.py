"""PyTorch's OpInfo samples in float32, contiguous and not, with PyTorch's results and gradients as
the reference."""

from collections.abc import Iterator
from dataclasses import replace
from typing import Any

import torch
from peer_cases import PeerCase
from torch.testing._internal.common_methods_invocations import op_db

from convspec.spec.model.catalog import built_in

_FAMILIES = {
    **{
        f"{family}{rank}d": family
        for family in ("conv", "conv_transpose", "max_pool", "max_unpool")
        for rank in (1, 2, 3)
    },
    **dict.fromkeys(("grid_sample", "grid_sampler_2d", "grid_sampler_3d"), "grid_sample"),
    "interpolate": "resize",
    "pixel_shuffle": "depth_to_space",
}
# Variants that share a name with one of those, but compute something else.
_OTHER_OPERATORS = ("area", "inter-area", "grad")
# Those of torch.testing.assert_close, which an OpInfo may loosen.
_RTOL, _ATOL = 1.3e-6, 1e-5


def opinfo_cases() -> Iterator[PeerCase]:
    for info in op_db:
        name = info.name.removeprefix("nn.functional.")
        if name in _FAMILIES and info.variant_test_name not in _OTHER_OPERATORS:
            torch.manual_seed(0)
            for sample in info.sample_inputs("cpu", torch.float32):
                for case in _translated(info, name, sample):
                    yield from (case, replace(case, layout="sliced"))


def _tolerances(info: Any) -> tuple[float, float]:
    """The first override for float32 that applies on the CPU."""
    for entry in info.decorators:
        for decorator in getattr(entry, "decorators", ()):
            override: Any = getattr(decorator, "d", {}).get(torch.float32)
            if hasattr(override, "rtol") and entry.device_type in (None, "cpu"):
                return override.rtol, override.atol
    return _RTOL, _ATOL


def _translated(info: Any, name: str, sample: Any) -> Iterator[PeerCase]:
    family, values = _FAMILIES[name], dict(sample.kwargs)
    rank = (
        int(name[-2])
        if name[-1] == "d" and name[-2].isdigit()
        else 2
        if family == "depth_to_space"
        else sample.input.ndim - 2
    )
    operator = built_in().get(family) or built_in()[f"{family}{rank}d"]
    tensors = {
        key: t
        for key, t in zip(operator.spec.inputs, (sample.input, *sample.args))
        if torch.is_tensor(t)
    }
    leaves = {
        key: tensor.requires_grad_()
        for key, tensor in tensors.items()
        if tensor.is_floating_point()
    }
    y = info(sample.input, *sample.args, **sample.kwargs)
    y = y[0] if isinstance(y, tuple) else y
    if not y.numel() or y.ndim not in (rank + 1, rank + 2):
        yield PeerCase(
            name,
            operator.name,
            {},
            {},
            y.detach().numpy(),
            0,
            0,
            lacking="an empty tensor or more batch axes",
        )
        return
    grad = torch.randn_like(y)
    gradients = dict(zip(leaves, torch.autograd.grad(y, list(leaves.values()), grad)))

    def as_arrays(named: dict[str, Any]) -> dict[str, Any]:
        is_unbatched = y.ndim == rank + 1
        batched = {
            k: t[None] if is_unbatched and k not in ("weight", "bias") else t
            for k, t in named.items()
        }
        return {key: tensor.detach().numpy() for key, tensor in batched.items()}

    values["size"] = values["output_size"] = tuple(y.shape[-rank:])
    _translate(name, values, sample, rank)
    attributes = {key: value for key, value in values.items() if key in operator.spec.attributes}
    output, scale = as_arrays({"y": y})["y"], values.get("scale_factor")
    is_rescaled = scale and not (
        values.get("recompute_scale_factor") or values.get("align_corners")
    )
    is_inexact = is_rescaled and any(length * scale % 1 for length in sample.input.shape[2:])
    yield PeerCase(
        name,
        operator.name,
        as_arrays(tensors | {"grad": grad}),
        attributes,
        output,
        *_tolerances(info),
        as_arrays(gradients),
        lacking="a scale that is not the ratio of the sizes" * bool(is_inexact),
    )


def _translate(name: str, values: dict[str, Any], sample: Any, rank: int) -> None:
    if name.startswith("grid_sampler"):
        mode, padding, values["align_corners"] = sample.args[1:]
        values["mode"], values["padding_mode"] = (
            ("bilinear", "nearest", "bicubic")[mode],
            ("zeros", "border", "reflection")[padding],
        )
    elif name == "interpolate":
        is_aligned, mode = values.get("align_corners"), values["mode"]
        values["coordinates"] = (
            "align_corners" if is_aligned else "asymmetric" if mode == "nearest" else "half_pixel"
        )
        values["mode"] = next(kind for kind in ("nearest", "linear", "cubic") if kind in mode)
    elif name == "pixel_shuffle":
        values["block_size"] = values["upscale_factor"]
    elif name.startswith("max_pool"):
        values["stride"] = values.get("stride") or values["kernel_size"]
    elif isinstance(values.get("padding"), str):
        dilation = torch.tensor(values.get("dilation", 1)).expand(rank)
        total = (
            dilation * (torch.tensor(sample.args[0].shape[2:]) - 1) * (values["padding"] == "same")
        )
        values["padding"], values["padding_end"] = (
            (total // 2).tolist(),
            (total - total // 2).tolist(),
        )
