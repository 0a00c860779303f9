"""Checks the contents of boxes, indices and edges."""

from math import prod
from typing import Any

import numpy as np

from convspec.backends import refusals
from convspec.spec.errors import ArgumentError
from convspec.spec.numerics.precision import Array


def check_contents(arguments: dict[str, Any]) -> None:
    """The shapes and attributes are valid already."""
    if "rois" in arguments:
        # Boxes that are sampled adaptively, with no lower limit on their size, must have their
        # corners in order.
        is_ordered = arguments.get("aligned", "sampling_ratio" in arguments)
        _check_boxes(_wide(arguments["rois"]), len(arguments["x"]), is_ordered)
    elif "indices" in arguments:
        area = prod(arguments["output_size"])
        _require(_within(arguments["indices"], area), refusals.stray_index(area))
    elif "edge_index" in arguments:
        _check_edges(arguments["edge_index"], len(arguments["x"]), arguments["add_self_loops"])
        if arguments["edge_weight"] is not None:
            _require(_wide(arguments["edge_weight"]) > 0, refusals.EDGE_WEIGHT)


def _wide(values: Array) -> Array:
    return values.astype("float32") if values.itemsize < 4 else values


def _within(values: Array, stop: int) -> Array:
    return (values >= 0) & (values < stop)


def _require(holds: Array, problem: str) -> None:
    if not holds.all():
        raise ArgumentError(problem)


def _check_boxes(rois: Array, batch: int, is_ordered: bool) -> None:
    images = rois[:, 0]
    is_valid = _within(images, batch) & (images == np.floor(images)) & np.isfinite(rois).all(axis=1)
    if is_ordered:
        is_valid &= (rois[:, 3:] >= rois[:, 1:3]).all(axis=1)
    _require(is_valid, refusals.invalid_box(batch, is_ordered))


def _check_edges(edge_index: Array, nodes: int, add_self_loops: bool) -> None:
    _require(_within(edge_index, nodes), refusals.stray_edge(nodes))
    if add_self_loops:
        loops = np.sort(edge_index[0][edge_index[0] == edge_index[1]])
        _require(loops[1:] != loops[:-1], refusals.SECOND_LOOP)
