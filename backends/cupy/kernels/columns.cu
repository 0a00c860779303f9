// Sliding windows over (N, D, H, W, C) tensors. Windows are numbered through the whole batch, and the columns hold those
// from `first` on, as (group, window, tap, channel). A thread takes VEC channels, and a group has so many `vectors`.
#include "covering.cuh"

// variants: VEC = 1, 4, 8
template <typename T, int VEC>
__global__ void unfold(Index count, Packed<const T> x, Packed<T> columns, Index first, Length vectors, Axes windows,
                       Axes kernel, Axes stride, Axes padding, Axes dilation) {
    Index group = thread_index();
    if (group >= count) return;
    const Index channel = peel(group, vectors) * VEC;
    const Index tap = peel(group, columns.size[2]), window = peel(group, columns.size[1]);
    Index item = first + window, rest_of_tap = tap;
    const Point origin = peel(item, windows), step = peel(rest_of_tap, kernel);
    Point at;
    bool inside = true;
#pragma unroll
    for (int axis = 0; axis < 3; ++axis) {
        at.along[axis] = origin[axis] * stride[axis] - padding[axis] + step[axis] * dilation[axis];
        inside = inside && within(at[axis], x.size[1 + axis]);
    }
    using Stored = Vector<T, VEC>;
    Stored values = {};
    if (inside) values = *reinterpret_cast<const Stored*>(x.at(item, at[0], at[1], at[2]) + group * columns.size[3] + channel);
    *reinterpret_cast<Stored*>(columns.at(group, window, tap) + channel) = values;
}

// The adjoint of unfold, plus the bias or plus what x holds. Each thread gathers for its own elements, so there are no
// atomics. `first` counts from the first item of x.
// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void fold(Index count, Packed<const Sum<T>> columns, Tensor<const T> bias, Packed<T> x, bool adds,
                     Index first, Length vectors, Axes windows, Axes kernel, Axes stride, Axes padding, Axes dilation) {
    Index item = thread_index();
    if (item >= count) return;
    const Index channel = peel(item, vectors) * VEC, group = peel(item, columns.size[0]);
    const Point at = peel(item, Axes{{x.size[1], x.size[2], x.size[3]}});
    const Index first_channel = group * columns.size[3] + channel;
    T* to = x.at(item, at[0], at[1], at[2]) + first_channel;
    Vector<Sum<T>, VEC> total = {};
#pragma unroll
    for (int v = 0; v < VEC; ++v) {
        if (bias.data) total.part[v] = read(bias.at(first_channel + v));
        if (adds) total.part[v] = widen(to[v]);
    }
    covering(at, windows, kernel, stride, padding, dilation, [&](const Point& origin, const Point& step) {
        const Index window = ((item * windows[0] + origin[0]) * windows[1] + origin[1]) * windows[2] + origin[2] - first;
        const Index tap = (step[0] * kernel[1] + step[1]) * kernel[2] + step[2];
        if (within(window, columns.size[1])) total += load_vector<VEC>(columns.at(group, window, tap) + channel);
    });
    store_vector(to, total);
}
