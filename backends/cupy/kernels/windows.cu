// Sliding windows over (N, C, D, H, W) tensors. Windows are numbered through the whole batch, and a matrix of columns
// holds those from `first` on: one row for each channel and tap, one column for each window.
#include "common.cuh"

template <typename T>
__global__ void unfold(Index count, Tensor<const T> x, Tensor<Sum<T>> columns, Index first, Axes windows, Axes kernel,
                       Axes stride, Axes padding, Axes dilation) {
    Index channel = thread_index();
    if (channel >= count) return;
    const Index column = peel(channel, columns.size[1]);
    Index item = first + column;
    const Axes window = peel(item, windows);
    Sum<T>* to = columns.at(channel * kernel[0] * kernel[1] * kernel[2], column);
    for (Index a = 0, d = window[0] * stride[0] - padding[0]; a < kernel[0]; ++a, d += dilation[0]) {
        for (Index b = 0, h = window[1] * stride[1] - padding[1]; b < kernel[1]; ++b, h += dilation[1]) {
            const bool row_inside = within(d, x.size[2]) && within(h, x.size[3]);
            for (Index c = 0, w = window[2] * stride[2] - padding[2]; c < kernel[2]; ++c, w += dilation[2]) {
                *to = row_inside && within(w, x.size[4]) ? widen(*x.at(item, channel, d, h, w)) : 0;
                to += columns.stride[0];
            }
        }
    }
}

// Visits the windows along one axis that cover a position, with the tap of each that lands on it.
template <typename Visit>
__device__ void covering(Index position, Index windows, Index kernel, Index stride, Index dilation, Visit visit) {
    const Index reach = position - (kernel - 1) * dilation, last = lesser(position / stride, windows - 1);
    for (Index window = reach > 0 ? (reach + stride - 1) / stride : 0; window <= last; ++window) {
        Index tap = position - window * stride;
        if (dilation == 1 || peel(tap, dilation) == 0) visit(window, tap);
    }
}

// The adjoint of unfold, added to the canvas. Each thread gathers for one element, so there are no atomics.
// `first` counts from the canvas's first item.
template <typename T>
__global__ void fold(Index count, Tensor<const Sum<T>> columns, Tensor<Sum<T>> canvas, Index first, Axes windows,
                     Axes kernel, Axes stride, Axes padding, Axes dilation) {
    Index item = thread_index();
    if (item >= count) return;
    const Axes at = peel(item, spatial(canvas));
    const Index channel = peel(item, canvas.size[1]);
    const auto along = [&](int axis, auto visit) {
        covering(at[axis] + padding[axis], windows[axis], kernel[axis], stride[axis], dilation[axis], visit);
    };
    Sum<T> total = 0;
    along(0, [&](Index d, Index a) {
        along(1, [&](Index h, Index b) {
            const Index first_row = ((channel * kernel[0] + a) * kernel[1] + b) * kernel[2];
            const Index first_column = ((item * windows[0] + d) * windows[1] + h) * windows[2] - first;
            along(2, [&](Index w, Index c) {
                if (within(first_column + w, columns.size[1])) total += *columns.at(first_row + c, first_column + w);
            });
        });
    });
    *canvas.at(item, channel, at[0], at[1], at[2]) += total;
}

// Writes a matrix with one row for each channel into y, adding the bias.
template <typename T>
__global__ void store_columns(Index count, Tensor<const Sum<T>> columns, Tensor<const T> bias, Tensor<T> y,
                              Index first) {
    Index channel = thread_index();
    if (channel >= count) return;
    const Index column = peel(channel, columns.size[1]);
    Index item = first + column;
    const Axes at = peel(item, spatial(y));
    const Sum<T> shift = bias.data ? widen(*bias.at(channel)) : 0;
    store(y.at(item, channel, at[0], at[1], at[2]), *columns.at(channel, column) + shift);
}

enum Border : Index { REFLECT, REPLICATE, CIRCULAR };

// The element of x that element `flat` of the padded tensor copies.
template <typename T>
__device__ T* padding_source(Index flat, const Tensor<T>& x, const Axes& padded, const Axes& padding, Index border) {
    Axes at = peel(flat, padded);
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        const Index t = at[axis] - padding[axis], last = x.size[2 + axis] - 1;
        if (border == REFLECT) at.along[axis] = t < 0 ? -t : lesser(t, 2 * last - t);
        else at.along[axis] = border == CIRCULAR ? wrap(t, last + 1) : clamp_index(t, 0, last);
    }
    const Index channel = peel(flat, x.size[1]);
    return x.at(flat, channel, at[0], at[1], at[2]);
}

template <typename T>
__global__ void pad(Index count, Tensor<const T> x, Tensor<T> dense_padded, Axes padding, Index border) {
    const Index flat = thread_index();
    if (flat < count) dense_padded.data[flat] = *padding_source(flat, x, spatial(dense_padded), padding, border);
}

template <typename T>
__global__ void pad_backward(Index count, Tensor<const Sum<T>> dense_padded, Tensor<Sum<T>> dx, Axes padding,
                             Index border) {
    const Index flat = thread_index();
    if (flat < count) atomicAdd(padding_source(flat, dx, spatial(dense_padded), padding, border), dense_padded.data[flat]);
}
