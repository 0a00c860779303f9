"""Graph convolution, with the normalised adjacency as a sparse matrix."""

from typing import Any

import numpy as np
import scipy

from convspec.backends.numpy.convolution import add_bias
from convspec.spec.numerics.precision import Array


class _Graph:
    def __init__(
        self,
        x: Array,
        edge_index: Array,
        edge_weight: Array | None,
        add_self_loops: bool,
        improved: bool,
    ):
        nodes, edges = len(x), edge_index.shape[1]
        weights = np.ones(edges, x.dtype) if edge_weight is None else edge_weight
        if add_self_loops:
            loops = np.bincount(edge_index[0, edge_index[0] == edge_index[1]], minlength=nodes)
            missing = np.flatnonzero(loops == 0)
            edge_index = np.concatenate([edge_index, [missing, missing]], axis=1)
            weights = np.concatenate([weights, np.full(len(missing), 1 + improved, x.dtype)])
        (self.sources, self.targets), self.weights = edge_index, weights
        degree = np.bincount(self.targets, weights, nodes)
        self.scale = (np.where(degree > 0, degree, np.inf) ** -0.5).astype(x.dtype)
        values = self.scale[self.targets] * weights * self.scale[self.sources]
        self.matrix: Any = scipy.sparse.coo_array(
            (values, (self.targets, self.sources)), shape=(nodes, nodes)
        ).tocsr()

    def weight_gradient(self, grad: Array, mixed: Array) -> Array:
        by_weight = (
            np.vecdot(grad[self.targets], mixed[self.sources])
            * self.scale[self.targets]
            * self.scale[self.sources]
        )
        flow = by_weight * self.weights
        through_node = np.bincount(self.targets, flow, len(grad)) + np.bincount(
            self.sources, flow, len(grad)
        )
        return np.asarray(by_weight - (through_node * self.scale**2 / 2)[self.targets], grad.dtype)


def conv(
    x: Array,
    edge_index: Array,
    weight: Array,
    bias: Array | None,
    edge_weight: Array | None,
    **loops: bool,
) -> Array:
    return add_bias(_Graph(x, edge_index, edge_weight, **loops).matrix @ (x @ weight), bias)


def conv_backward(
    grad: Array,
    x: Array,
    edge_index: Array,
    weight: Array,
    bias: Array | None,
    edge_weight: Array | None,
    **loops: bool,
) -> dict[str, Array]:
    graph = _Graph(x, edge_index, edge_weight, **loops)
    grad_mixed = graph.matrix.T @ grad
    gradients = {"x": grad_mixed @ weight.T, "weight": x.T @ grad_mixed, "bias": grad.sum(axis=0)}
    if edge_weight is not None:
        gradients["edge_weight"] = graph.weight_gradient(grad, x @ weight)[: len(edge_weight)]
    return gradients
