// Max pooling over (N, C, D, H, W) tensors, and unpooling.
#include "common.cuh"

// A thread takes one window in this many channels.
constexpr int POOLED = 4;

// The first maximum of a window in each channel, and its row-major position in the plane.
template <typename T> struct Maxima {
    Index item, first_channel, winner[POOLED];
    Point window;
    Sum<T> best[POOLED];

    __device__ Maxima(const Tensor<const T>& x, const Axes& windows, const Length& runs, const Axes& kernel,
                      const Axes& stride, const Axes& padding, const Axes& dilation) {
        item = thread_index();
        window = peel(item, windows);
        first_channel = peel(item, runs) * POOLED;
        Point start, stop;
#pragma unroll
        for (int axis = 0; axis < 3; ++axis) {
            const Index origin = window[axis] * stride[axis] - padding[axis];
            const Index taps_in_padding = quotient(greater(-origin, 0) + dilation[axis] - 1, dilation[axis]);
            start.along[axis] = origin + taps_in_padding * dilation[axis];
            stop.along[axis] = lesser(origin + (kernel[axis] - 1) * dilation[axis] + 1, x.size[2 + axis]);
        }
        const T* planes[POOLED];
#pragma unroll
        for (int v = 0; v < POOLED; ++v) {
            planes[v] = x.at(item, lesser(first_channel + v, x.size[1] - 1));
            best[v] = 0;
            winner[v] = -1;
        }
#pragma unroll 1
        for (Index d = start[0]; d < stop[0]; d += dilation[0]) {
#pragma unroll 1
            for (Index h = start[1]; h < stop[1]; h += dilation[1]) {
#pragma unroll 1
                for (Index w = start[2]; w < stop[2]; w += dilation[2]) {
                    const Index offset = d * x.stride[2] + h * x.stride[3] + w * x.stride[4];
                    const bool is_first = winner[0] < 0;
#pragma unroll
                    for (int v = 0; v < POOLED; ++v) {
                        const Sum<T> value = read(planes[v] + offset);
                        if (is_first || value > best[v]) {
                            best[v] = value;
                            winner[v] = (d * x.size[3] + h) * x.size[4] + w;
                        }
                    }
                }
            }
        }
    }

    template <typename U> __device__ U* in(const Tensor<U>& y, int v) const {
        return y.at(item, first_channel + v, window[0], window[1], window[2]);
    }
};

template <typename T>
__global__ void max_pool(Index count, Tensor<const T> x, Tensor<T> y, Tensor<Long> indices, Length runs, Axes kernel,
                         Axes stride, Axes padding, Axes dilation) {
    if (thread_index() >= count) return;
    const Maxima<T> at(x, spatial(y), runs, kernel, stride, padding, dilation);
#pragma unroll
    for (int v = 0; v < POOLED; ++v) {
        if (at.first_channel + v >= x.size[1]) break;
        store(at.in(y, v), at.best[v]);
        *at.in(indices, v) = at.winner[v];
    }
}

template <typename T>
__global__ void max_pool_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<Sum<T>> dense_dx,
                                  Length runs, Axes kernel, Axes stride, Axes padding, Axes dilation) {
    if (thread_index() >= count) return;
    const Maxima<T> at(x, spatial(grad), runs, kernel, stride, padding, dilation);
#pragma unroll
    for (int v = 0; v < POOLED; ++v) {
        if (at.first_channel + v >= x.size[1]) break;
        atomicAdd(dense_dx.at(at.item, at.first_channel + v) + at.winner[v], read(at.in(grad, v)));
    }
}

// One element of `indices`, and the element of (N, C, positions) that it names.
struct Unpooled {
    Index item, channel;
    Point at;

    __device__ explicit Unpooled(const Tensor<const Long>& indices) {
        item = thread_index();
        at = peel(item, spatial(indices));
        channel = peel(item, indices.size[1]);
    }

    template <typename U> __device__ U* in(const Tensor<U>& x) const { return x.at(item, channel, at[0], at[1], at[2]); }

    // Null if the index is out of range.
    template <typename U>
    __device__ U* named(const Tensor<U>& planes, const Tensor<const Long>& indices, const Tensor<Long>& alarm) const {
        const Long index = *in(indices);
        if (index >= 0 && index < planes.size[2]) return planes.at(item, channel, Index(index));
        sound(alarm);
        return nullptr;
    }
};

// y starts as zeros.
template <typename T>
__global__ void max_unpool(Index count, Tensor<const T> x, Tensor<const Long> indices, Tensor<T> y, Tensor<Long> alarm) {
    if (thread_index() >= count) return;
    any_order_will_do();
    const Unpooled element(indices);
    const T value = *element.in(x);
    if (T* to = element.named(y, indices, alarm)) *to = value;
}

template <typename T>
__global__ void max_unpool_backward(Index count, Tensor<const T> grad, Tensor<const Long> indices, Tensor<T> dense_dx,
                                    Tensor<Long> alarm) {
    if (thread_index() >= count) return;
    const T* from = Unpooled(indices).named(grad, indices, alarm);
    store(dense_dx.data + thread_index(), from ? widen(*from) : 0);
}
