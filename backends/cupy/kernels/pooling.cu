// Max pooling over (N, C, D, H, W) tensors, and unpooling.
#include "common.cuh"

// The first maximum of a window, and its row-major position in the plane.
template <typename T>
__device__ Index find_maximum(const Tensor<const T>& x, Index item, Index channel, const Axes& window,
                              const Axes& kernel, const Axes& stride, const Axes& padding, const Axes& dilation,
                              Sum<T>& best) {
    Axes start, stop;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const Index origin = window[axis] * stride[axis] - padding[axis];
        start.along[axis] = origin < 0 ? wrap(origin, dilation[axis]) : origin;
        stop.along[axis] = lesser(origin + (kernel[axis] - 1) * dilation[axis] + 1, x.size[2 + axis]);
    }
    Index winner = -1;
    for (Index d = start[0]; d < stop[0]; d += dilation[0]) {
        for (Index h = start[1]; h < stop[1]; h += dilation[1]) {
            for (Index w = start[2]; w < stop[2]; w += dilation[2]) {
                const Sum<T> value = widen(*x.at(item, channel, d, h, w));
                if (winner < 0 || value > best) {
                    best = value;
                    winner = (d * x.size[3] + h) * x.size[4] + w;
                }
            }
        }
    }
    return winner;
}

template <typename T>
__global__ void max_pool(Index count, Tensor<const T> x, Tensor<T> dense_y, Tensor<Index> dense_indices, Axes kernel,
                         Axes stride, Axes padding, Axes dilation) {
    const Index flat = thread_index();
    if (flat >= count) return;
    Index item = flat;
    const Axes window = peel(item, spatial(dense_y));
    const Index channel = peel(item, x.size[1]);
    Sum<T> best = 0;
    dense_indices.data[flat] = find_maximum(x, item, channel, window, kernel, stride, padding, dilation, best);
    store(dense_y.data + flat, best);
}

template <typename T>
__global__ void max_pool_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<Sum<T>> dense_dx,
                                  Axes kernel, Axes stride, Axes padding, Axes dilation) {
    Index item = thread_index();
    if (item >= count) return;
    const Axes window = peel(item, spatial(grad));
    const Index channel = peel(item, x.size[1]);
    Sum<T> best = 0;
    const Index winner = find_maximum(x, item, channel, window, kernel, stride, padding, dilation, best);
    atomicAdd(dense_dx.at(item, channel) + winner, widen(*grad.at(item, channel, window[0], window[1], window[2])));
}

// The element of `planes` that entry `flat` of `indices` names; null if it is out of range.
template <typename T> __device__ T* named_element(const Tensor<T>& planes, const Tensor<const Index>& indices, Index flat) {
    const Index index = indices.data[flat];
    return within(index, planes.size[1]) ? planes.at(flat / indices.size[1], index) : nullptr;
}

// Each tensor has one row for each plane, and y starts as zeros.
template <typename T>
__global__ void max_unpool(Index count, Tensor<const T> dense_x, Tensor<const Index> dense_indices, Tensor<T> y) {
    const Index flat = thread_index();
    if (flat >= count) return;
    any_order_will_do();
    if (T* to = named_element(y, dense_indices, flat)) *to = dense_x.data[flat];
}

template <typename T>
__global__ void max_unpool_backward(Index count, Tensor<const T> grad, Tensor<const Index> dense_indices,
                                    Tensor<T> dense_dx) {
    const Index flat = thread_index();
    if (flat >= count) return;
    const T* from = named_element(grad, dense_indices, flat);
    store(dense_dx.data + flat, from ? widen(*from) : 0);
}
