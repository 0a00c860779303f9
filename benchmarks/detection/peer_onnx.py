"""ONNX's node tests, with their own expected values and tolerances."""

import warnings
from collections.abc import Iterator
from math import prod
from typing import Any

import numpy as np
import onnx
from onnx.backend.test.case.node import collect_testcases
from peer_cases import PeerCase

from convspec.spec.catalog import built_in
from convspec.spec.precision import Array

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
    """Options that the spec lacks are dropped, so some of these are another computation; the caller sifts them."""
    with warnings.catch_warnings(action="ignore"):
        tests: list[Any] = collect_testcases(None)
    for test in (test for test in tests if test.model and len(test.model.graph.node) == 1):
        node, (inputs, outputs) = test.model.graph.node[0], test.data_sets[0]
        family = _FAMILIES.get(node.op_type)
        if family is None or inputs[0].dtype != np.float32:
            continue
        operator = built_in().get(family) or built_in().get(f"{family}{outputs[0].ndim - 2}d")
        if operator is None:
            continue
        values = {_RENAMED.get(a.name, a.name): onnx.helper.get_attribute_value(a) for a in node.attribute}
        values = {name: value.decode().lower() if isinstance(value, bytes) else value for name, value in values.items()}
        supplied = iter(inputs)
        arrays = [next(supplied) if name else None for name in node.input]
        names = ["x", "weight", "offset", "bias", "mask"] if family == "deform_conv2d" else list(operator.spec.inputs)
        tensors = {name: array for name, array in zip(names, arrays) if array is not None}
        _translate(family, values, tensors, arrays, outputs[0])
        attributes = {name: value for name, value in values.items() if name in operator.spec.attributes}
        yield PeerCase(operator.name, tensors, attributes, outputs[0], test.rtol, test.atol)


def _translate(family: str, values: dict[str, Any], tensors: dict[str, Array], arrays: list[Any], y: Array) -> None:
    rank = y.ndim - 2
    if "pads" in values:
        values |= {"padding": values["pads"][:rank], "padding_end": values["pads"][rank:]}
    values["size"] = values["output_size"] = y.shape[1:-1] if family == "affine_grid" else y.shape[2:]
    if family == "causal_conv1d":
        values["groups"] = y.shape[1]
    elif family == "depth_to_space":
        values.setdefault("mode", "dcr")
    elif family == "grid_sample":
        values["mode"] = {"linear": "bilinear", "cubic": "bicubic"}.get(values.get("mode", ""), values.get("mode"))
    elif family == "resize":
        values.setdefault("mode", "nearest")
    elif family == "max_unpool":
        tensors["indices"] = tensors["indices"] % prod(y.shape[2:])
    elif family == "roi_align":
        tensors["rois"] = np.column_stack([arrays[2], arrays[1]]).astype(np.float32)
        values["aligned"] = values.get("coordinates", "half_pixel") == "half_pixel"
