"""Graph convolution: cuBLAS mixes the features, and a kernel sends them along the edges."""

from convspec.backends import refusals
from convspec.backends.cupy.moving import channels_last, converted, vector_width, widened, zero_sums
from convspec.backends.cupy.planning.plan import Plan
from convspec.backends.cupy.planning.sources import sum_type
from convspec.backends.cupy.planning.views import View
from convspec.backends.cupy.products import bias_gradient, multiply


class GraphConv:
    def __init__(
        self,
        plan: Plan,
        x: View,
        edge_index: View,
        weight: View,
        bias: View | None,
        edge_weight: View | None,
        add_self_loops: bool,
        improved: bool,
    ) -> None:
        self.plan = plan
        self.x = x
        self.weight = weight
        self.bias = bias
        self.edges = edge_index
        self.edge_weight = None if edge_weight is None else widened(plan, edge_weight)
        nodes = len(x)
        degrees, loops = (zero_sums(plan, (nodes,), x.dtype) for _ in range(2))
        stray_edge = plan.alarm(refusals.stray_edge(nodes))
        second_loop = plan.alarm(refusals.SECOND_LOOP) if add_self_loops else None
        alarms = stray_edge, second_loop, plan.alarm(refusals.EDGE_WEIGHT)
        graph = edge_index, self.edge_weight
        plan.launch("count_degrees", edge_index.shape[1], *graph, degrees, loops, *alarms)
        # One over the root of each node's degree, and the scaled weight of its added loop.
        self.scale, self.added = (self._new_sums(nodes) for _ in range(2))
        loop_weight = float(add_self_loops * (1 + improved))
        plan.launch("normalise", nodes, degrees, loops, self.scale, self.added, loop_weight)

    def _new_sums(self, *shape: int) -> View:
        return self.plan.empty(shape, sum_type(self.x.dtype))

    def _mixed(self) -> View:
        mixed = self._new_sums(len(self.x), self.weight.shape[1])
        return multiply(self.plan, self.x, self.weight, mixed)

    def _propagate(self, sent: View, bias: View | None = None, is_reversed: bool = False) -> View:
        """Sums over each node's edges and added loop."""
        received = self._new_sums(*sent.shape)
        self.plan.launch("send_along_loops", sent.size, sent, self.added, bias, received)
        width = vector_width(sent.dtype, sent.shape[1])
        vectors = sent.shape[1] // width
        tensors = self.edges, self.edge_weight, self.scale, sent, received
        threads = self.edges.shape[1] * vectors
        self.plan.launch("send_along_edges", threads, *tensors, vectors, is_reversed, VEC=width)
        return received

    def forward(self) -> View:
        return converted(self.plan, self._propagate(self._mixed(), self.bias), self.x.dtype)

    def backward(self, grad: View) -> dict[str, View]:
        plan = self.plan
        # A copy if need be, as the edges read it a vector at a time.
        grad = channels_last(
            plan, widened(plan, grad), vector_width(self.scale.dtype, grad.shape[1])
        )
        by_mixed = self._propagate(grad, is_reversed=True)
        dx = self._new_sums(*self.x.shape)
        multiply(plan, by_mixed, widened(plan, self.weight).transpose(), dx)
        dweight = zero_sums(plan, self.weight.shape, grad.dtype)
        multiply(plan, widened(plan, self.x).transpose(), by_mixed, dweight, adds=True)
        gradients = {"x": dx, "weight": dweight} | bias_gradient(plan, grad, self.bias)
        if self.edge_weight is not None:
            gradients["edge_weight"] = self._edge_gradients(grad, by_mixed)
        return gradients

    def _edge_gradients(self, grad: View, by_mixed: View) -> View:
        mixed = self._mixed()
        by_degree = self._new_sums(len(grad))
        tensors = grad, self._propagate(mixed), mixed, by_mixed, self.scale, by_degree
        self.plan.launch("degree_gradients", len(grad), *tensors)
        by_weight = self._new_sums(self.edges.shape[1])
        tensors = self.edges, self.scale, mixed, grad, by_degree, by_weight
        self.plan.launch("edge_gradients", by_weight.size, *tensors)
        return by_weight
