// Sums over the edges of a graph. `edges` is (2, E), sources then targets; features are (nodes, channels).
#include "common.cuh"

// An edge that names a node outside the graph is ignored, where it could otherwise write anywhere.
struct Edge {
    Index source, target;
    bool exists;

    __device__ Edge(const Tensor<const Index>& edges, Index number, Index nodes)
        : source(*edges.at(0, number)), target(*edges.at(1, number)),
          exists(within(source, nodes) && within(target, nodes)) {}
};

// Also clears the weight of the added self loop of each node that has one of its own.
template <typename T>
__global__ void count_degrees(Index count, Tensor<const Index> edges, Tensor<const Sum<T>> weights,
                              Tensor<Sum<T>> degrees, Tensor<Sum<T>> added) {
    const Index number = thread_index();
    if (number >= count) return;
    const Edge edge(edges, number, degrees.size[0]);
    if (!edge.exists) return;
    atomicAdd(degrees.at(edge.target), *weights.at(number));
    if (edge.source == edge.target) *added.at(edge.target) = 0;
}

// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void propagate(Index count, Tensor<const Index> edges, Tensor<const Sum<T>> weights,
                          Packed<const Sum<T>> sent, Packed<Sum<T>> received, bool is_reversed) {
    Index number = thread_index();
    if (number >= count) return;
    const Index channel = peel(number, sent.size[1] / VEC) * VEC;
    const Edge edge(edges, number, sent.size[0]);
    if (!edge.exists) return;
    const Index from = is_reversed ? edge.target : edge.source, to = is_reversed ? edge.source : edge.target;
    atomic_add_vector(received.at(to, channel), load_vector<VEC>(sent.at(from, channel)) * *weights.at(number));
}

// What each edge carries, weighed by the gradient at its target, plus the gradient of that target's degree.
template <typename T>
__global__ void edge_gradients(Index count, Tensor<const Index> edges, Tensor<const Sum<T>> sent,
                               Tensor<const Sum<T>> grad, Tensor<const Sum<T>> by_degree, Tensor<Sum<T>> by_weight) {
    const Index number = thread_index();
    if (number >= count) return;
    const Edge edge(edges, number, sent.size[0]);
    Sum<T> total = edge.exists ? *by_degree.at(edge.target) : 0;
    for (Index c = 0; edge.exists && c < sent.size[1]; ++c) total += *sent.at(edge.source, c) * *grad.at(edge.target, c);
    *by_weight.at(number) = total;
}
