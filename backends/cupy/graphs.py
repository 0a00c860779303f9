"""Graph convolution: cuBLAS mixes the features, and a kernel sends them along the edges."""

from convspec.backends.cupy.launch import Device, DeviceArray
from convspec.backends.cupy.moving import dense, vector_width, widened, zero_sums


class GraphConv:
    def __init__(
        self,
        device: Device,
        x: DeviceArray,
        edge_index: DeviceArray,
        weight: DeviceArray,
        bias: DeviceArray,
        edge_weight: DeviceArray,
        add_self_loops: bool,
        improved: bool,
    ) -> None:
        self.device, self.edges, self.bias, self.dtype = device, edge_index, bias, x.dtype
        self.x, self.weight, self.is_weighted = (
            widened(device, x),
            widened(device, weight),
            edge_weight is not None,
        )
        xp, edges = device.xp, edge_index.shape[1]
        self.weights = (
            widened(device, edge_weight) if self.is_weighted else xp.ones(edges, self.x.dtype)
        )
        degrees = zero_sums(device, (len(x), 1), x.dtype)
        self.added = degrees + add_self_loops * (1 + improved)
        device.launch("count_degrees", edges, edge_index, self.weights, degrees, self.added)
        degrees += self.added
        self.scale = (degrees > 0) / xp.sqrt(degrees + (degrees == 0))

    def _propagate(self, sent: DeviceArray, is_reversed: bool) -> DeviceArray:
        """Sums over each node's edges and added loop. The caller scales both ends."""
        received, width = sent * self.added, vector_width(sent.shape[1])
        threads = self.edges.shape[1] * sent.shape[1] // width
        self.device.launch(
            "propagate", threads, self.edges, self.weights, sent, received, is_reversed, VEC=width
        )
        return received

    def forward(self) -> DeviceArray:
        y = self._propagate(self.x @ self.weight * self.scale, is_reversed=False) * self.scale
        return dense(
            self.device, y if self.bias is None else y + widened(self.device, self.bias), self.dtype
        )

    def backward(self, grad: DeviceArray) -> dict[str, DeviceArray]:
        grad = widened(self.device, grad)
        scaled = grad * self.scale
        by_sent = self._propagate(scaled, is_reversed=True)
        by_mixed = by_sent * self.scale
        gradients = {"x": by_mixed @ self.weight.T, "weight": self.x.T @ by_mixed}
        if self.bias is not None:
            gradients["bias"] = grad.sum(axis=0)
        if self.is_weighted:
            sent = self.x @ self.weight * self.scale
            flow = (scaled * self._propagate(sent, is_reversed=False) + sent * by_sent).sum(
                axis=1, keepdims=True
            )
            by_weight = gradients["edge_weight"] = self.device.empty(self.weights.shape, grad.dtype)
            self.device.launch(
                "edge_gradients",
                by_weight.size,
                self.edges,
                sent,
                scaled,
                flow * self.scale**2 / -2,
                by_weight,
            )
        return gradients
