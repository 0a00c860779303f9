// Sums over the edges of a graph. `edges` is (2, E), sources then targets; features are (nodes, channels). What an edge
// carries is multiplied by its weight, which is 1 if there are none, and by the `scale` of both its ends.
#include "common.cuh"

// An edge that names a node outside the graph is ignored, where it could otherwise write anywhere.
struct Edge {
    Index source, target;
    bool exists;

    __device__ Edge(const Tensor<const Long>& edges, Index number, Index nodes) {
        const Long from = *edges.at(0, number), to = *edges.at(1, number);
        exists = from >= 0 && from < nodes && to >= 0 && to < nodes;
        source = Index(from);
        target = Index(to);
    }
};

// Also counts each node's own loops, and checks the graph.
template <typename T>
__global__ void count_degrees(Index count, Tensor<const Long> edges, Tensor<const Sum<T>> weights,
                              Tensor<Sum<T>> degrees, Tensor<Sum<T>> loops, Tensor<Long> stray_edge,
                              Tensor<Long> second_loop, Tensor<Long> invalid_weight) {
    const Index number = thread_index();
    if (number >= count) return;
    const Edge edge(edges, number, degrees.size[0]);
    if (!edge.exists) return sound(stray_edge);
    const Sum<T> weight = weights.data ? *weights.at(number) : 1;
    if (!(weight > 0)) sound(invalid_weight);
    atomicAdd(degrees.at(edge.target), weight);
    if (edge.source != edge.target) return;
    const Sum<T> earlier_loops = atomicAdd(loops.at(edge.target), Sum<T>(1));
    if (earlier_loops > 0 && second_loop.data) sound(second_loop);
}

// A node gets an added loop only if it has none of its own.
template <typename T>
__global__ void normalise(Index count, Tensor<const Sum<T>> degrees, Tensor<const Sum<T>> loops, Tensor<Sum<T>> scale,
                          Tensor<Sum<T>> added, Sum<T> loop_weight) {
    const Index node = thread_index();
    if (node >= count) return;
    const Sum<T> weight = *loops.at(node) > 0 ? 0 : loop_weight, degree = *degrees.at(node) + weight;
    *scale.at(node) = degree > 0 ? 1 / sqrt(degree) : 0;
    *added.at(node) = degree > 0 ? weight / degree : 0;
}

// It starts the sums that the edges then add to.
template <typename T>
__global__ void send_along_loops(Index count, Tensor<const Sum<T>> sent, Tensor<const Sum<T>> added,
                                 Tensor<const T> bias, Tensor<Sum<T>> received) {
    Index node = thread_index();
    if (node >= count) return;
    const Index c = peel(node, sent.size[1]);
    *received.at(node, c) = *sent.at(node, c) * *added.at(node) + (bias.data ? read(bias.at(c)) : 0);
}

// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void send_along_edges(Index count, Tensor<const Long> edges, Tensor<const Sum<T>> weights,
                                 Tensor<const Sum<T>> scale, Packed<const Sum<T>> sent, Packed<Sum<T>> received,
                                 Length vectors, bool is_reversed) {
    Index number = thread_index();
    if (number >= count) return;
    const Index channel = peel(number, vectors) * VEC;
    const Edge edge(edges, number, sent.size[0]);
    if (!edge.exists) return;
    const Index from = is_reversed ? edge.target : edge.source, to = is_reversed ? edge.source : edge.target;
    const Sum<T> factor = *scale.at(from) * (weights.data ? *weights.at(number) : 1) * *scale.at(to);
    atomic_add_vector(received.at(to, channel), load_vector<VEC>(sent.at(from, channel)) * factor);
}

// A node's degree scales both what it receives and what it sends.
template <typename T>
__global__ void degree_gradients(Index count, Tensor<const Sum<T>> grad, Tensor<const Sum<T>> received,
                                 Tensor<const Sum<T>> sent, Tensor<const Sum<T>> by_sent, Tensor<const Sum<T>> scale,
                                 Tensor<Sum<T>> by_degree) {
    const Index node = thread_index();
    if (node >= count) return;
    Sum<T> flow = 0;
    for (Index c = 0; c < sent.size[1]; ++c) {
        flow += *grad.at(node, c) * *received.at(node, c) + *sent.at(node, c) * *by_sent.at(node, c);
    }
    *by_degree.at(node) = flow * *scale.at(node) * *scale.at(node) / -2;
}

// What each edge carries, weighed by the gradient at its target, plus the gradient of that target's degree.
template <typename T>
__global__ void edge_gradients(Index count, Tensor<const Long> edges, Tensor<const Sum<T>> scale,
                               Tensor<const Sum<T>> sent, Tensor<const Sum<T>> grad, Tensor<const Sum<T>> by_degree,
                               Tensor<Sum<T>> by_weight) {
    const Index number = thread_index();
    if (number >= count) return;
    const Edge edge(edges, number, sent.size[0]);
    if (!edge.exists) return;
    Sum<T> carried = 0;
    for (Index c = 0; c < sent.size[1]; ++c) carried += *sent.at(edge.source, c) * *grad.at(edge.target, c);
    *by_weight.at(number) = carried * *scale.at(edge.source) * *scale.at(edge.target) + *by_degree.at(edge.target);
}
