"""ONNX's node tests, with their own expected values and tolerances."""

import pkgutil
import warnings
from collections.abc import Iterator
from importlib import import_module
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case import node as node_tests
from peer_cases import PeerCase

from convspec.spec.model.catalog import built_in
from convspec.spec.numerics.precision import Array

_FAMILIES = {
    "AffineGrid": "affine_grid",
    "CausalConvWithState": "causal_conv1d",
    "Conv": "conv",
    "ConvTranspose": "conv_transpose",
    "DeformConv": "deform_conv2d",
    "DepthToSpace": "depth_to_space",
    "GridSample": "grid_sample",
    "MaxPool": "max_pool",
    "MaxUnpool": "max_unpool",
    "Resize": "resize",
    "RoiAlign": "roi_align",
}
_RENAMED = {
    "strides": "stride",
    "dilations": "dilation",
    "group": "groups",
    "offset_group": "offset_groups",
    "kernel_shape": "kernel_size",
    "blocksize": "block_size",
    "coordinate_transformation_mode": "coordinates",
}


def onnx_cases() -> Iterator[PeerCase]:
    """Every single-node test of an operator that has a spec, in float32."""
    with warnings.catch_warnings(action="ignore"):
        # ONNX's own collector builds the data of every operator, which takes a minute and 5 GB.
        for module in pkgutil.iter_modules(node_tests.__path__):
            if module.name.replace("_", "") in map(str.lower, _FAMILIES):
                import_module(f"{node_tests.__name__}.{module.name}")
    tests: list[Any] = node_tests._NodeTestCases
    for test in (test for test in tests if test.model and len(test.model.graph.node) == 1):
        node, (inputs, outputs) = test.model.graph.node[0], test.data_sets[0]
        if (family := _FAMILIES.get(node.op_type)) is None:
            continue
        y = outputs[0].astype(np.float32)
        if (operator := built_in().get(family) or built_in().get(f"{family}{y.ndim - 2}d")) is None:
            yield PeerCase(
                test.name, family, {}, {}, y, 0, 0, lacking="more than three spatial axes"
            )
            continue
        values = {
            _RENAMED.get(a.name, a.name): onnx.helper.get_attribute_value(a) for a in node.attribute
        }
        values = {
            name: value.decode().lower() if isinstance(value, bytes) else value
            for name, value in values.items()
        }
        supplied = (
            array if array.dtype == np.int64 else array.astype(np.float32) for array in inputs
        )
        arrays = [next(supplied) if name else None for name in node.input]
        names = (
            ["x", "weight", "offset", "bias", "mask"]
            if family == "deform_conv2d"
            else list(operator.spec.inputs)
        )
        tensors = {name: array for name, array in zip(names, arrays) if array is not None}
        _translate(family, values, tensors, arrays, y)
        attributes = {
            name: value for name, value in values.items() if name in operator.spec.attributes
        }
        lacking = next(_lacking(family, values, arrays, y), "")
        yield PeerCase(
            test.name, operator.name, tensors, attributes, y, test.rtol, test.atol, lacking=lacking
        )


def _lacking(family: str, values: dict[str, Any], arrays: list[Any], y: Array) -> Iterator[str]:
    """Told from the node's attributes, never from its results."""
    for name, ours in {
        "activation": "none",
        "antialias": 0,
        "cubic_coeff_a": -0.75,
        "exclude_outside": 0,
    }.items():
        yield from [name] * (values.get(name, ours) != ours)
    if family == "roi_align" and values.get("mode") == "max":
        yield "max mode"
    if family == "max_pool" and values.get("padding") != values.get("padding_end"):
        yield "unequal padding"
    if family == "resize":
        coordinates, pairs = (
            values.get("coordinates", "half_pixel"),
            list(zip(arrays[0].shape[2:], y.shape[2:])),
        )
        if len(arrays) == 3 and coordinates != "align_corners":
            axes = values.get("axes", range(y.ndim))
            if any(arrays[0].shape[axis] * scale % 1 for axis, scale in zip(axes, arrays[2])):
                yield "a scale that is not the ratio of the sizes"
        rounding = values.get("nearest_mode", "round_prefer_floor")
        has_ties = any(
            (2 * i + 1) * length % (2 * size) == 0 for length, size in pairs for i in range(size)
        )
        is_ours = rounding == ("floor" if coordinates == "asymmetric" else "round_prefer_ceil")
        is_same = (rounding, coordinates) == ("round_prefer_floor", "half_pixel") and not has_ties
        yield from ["nearest_mode"] * (values["mode"] == "nearest" and not (is_ours or is_same))


def _padding_for_the_output(
    family: str, values: dict[str, Any], tensors: dict[str, Array], y: Array
) -> None:
    """auto_pad and output_shape, as explicit padding."""
    kernel = np.array(tensors["weight"].shape[2:] if "weight" in tensors else values["kernel_size"])
    wide, narrow = (
        np.array(t.shape[2:])
        for t in ((y, tensors["x"]) if "transpose" in family else (tensors["x"], y))
    )
    total = (
        (narrow - 1) * values.get("stride", 1) + (kernel - 1) * values.get("dilation", 1) + 1 - wide
    )
    values["output_padding"], total = np.maximum(-total, 0).tolist(), np.maximum(total, 0)
    before = total // 2 if values.get("auto_pad") == "same_upper" else total - total // 2
    values |= {"padding": before.tolist(), "padding_end": (total - before).tolist()}


def _translate(
    family: str, values: dict[str, Any], tensors: dict[str, Array], arrays: list[Any], y: Array
) -> None:
    rank = y.ndim - 2
    if "pads" in values:
        values |= {"padding": values["pads"][:rank], "padding_end": values["pads"][rank:]}
    elif "output_shape" in values or values.get("auto_pad", "").startswith("same"):
        _padding_for_the_output(family, values, tensors, y)
    values["size"] = values["output_size"] = (
        y.shape[1:-1] if family == "affine_grid" else y.shape[2:]
    )
    if family == "causal_conv1d":
        values["groups"] = y.shape[1]
    elif family == "depth_to_space":
        values.setdefault("mode", "dcr")
    elif family == "grid_sample":
        values["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(
            values.get("mode", ""), values.get("mode")
        )
    elif family == "resize":
        values.setdefault("mode", "nearest")
    elif family == "max_unpool":
        tensors["indices"] = tensors["indices"] % prod(y.shape[2:])
    elif family == "roi_align":
        tensors["rois"] = np.column_stack([arrays[2], arrays[1]]).astype(np.float32)
        values["aligned"] = values.get("coordinates", "half_pixel") == "half_pixel"
