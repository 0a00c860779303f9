// Padding (N, C, D, H, W) tensors with their own elements.
#include "common.cuh"

enum Border : Index { REFLECT, REPLICATE, CIRCULAR };

// The position in x that a position in the padded tensor copies.
__device__ inline Point padding_source(Point at, const Axes& size, const Axes& padding, Index border) {
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const Index t = at[axis] - padding[axis], last = size[axis] - 1;
        if (border == REFLECT) at.along[axis] = t < 0 ? -t : lesser(t, 2 * last - t);
        else at.along[axis] = border == CIRCULAR ? wrap(t, last + 1) : clamp_index(t, 0, last);
    }
    return at;
}

template <typename T>
__global__ void pad(Index count, Tensor<const T> x, Tensor<T> dense_padded, Axes padding, Index border) {
    Index item = thread_index();
    if (item >= count) return;
    const Point from = padding_source(peel(item, spatial(dense_padded)), spatial(x), padding, border);
    const Index channel = peel(item, x.size[1]);
    dense_padded.data[thread_index()] = *x.at(item, channel, from[0], from[1], from[2]);
}

template <typename T>
__global__ void pad_backward(Index count, Tensor<const T> padded, Tensor<Sum<T>> dx, Axes padding, Index border) {
    Index item = thread_index();
    if (item >= count) return;
    const Point at = peel(item, spatial(padded)), to = padding_source(at, spatial(dx), padding, border);
    const Index channel = peel(item, dx.size[1]);
    atomicAdd(dx.at(item, channel, to[0], to[1], to[2]), read(padded.at(item, channel, at[0], at[1], at[2])));
}
