// The columns of a deformable convolution. x is (N, H, W, C), offset is (N, offset group, tap, 2, row, column), mask is
// the same without the 2, and columns are (group, window, tap, channel), holding the windows from `first` on.
#include "sampling.cuh"

// One thread's share: a few `lanes` of threads split the channels of one sample, VEC at a time.
template <typename T> struct DeformedTap {
    using S = Sum<T>;
    Index lane, group, tap, window, item, row, column, per_group;
    S scale;
    Footprint<S, 2, 2> footprint;

    __device__ DeformedTap(const Tensor<const T>& x, const Tensor<const T>& offset, const Tensor<const T>& mask,
                           Index first, const Length& lanes, const Axes& kernel, const Axes& stride,
                           const Axes& padding, const Axes& dilation) {
        window = thread_index();
        lane = peel(window, lanes);
        group = peel(window, offset.size[1]);
        tap = peel(window, offset.size[2]);
        item = first + window;
        column = peel(item, offset.size[5]);
        row = peel(item, offset.size[4]);
        const Index tap_row = quotient(tap, kernel[2]);
        const Index windows[2] = {row, column}, taps[2] = {tap_row, tap - tap_row * kernel[2]};
        per_group = quotient(x.size[3], offset.size[1]);
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            const Index regular = windows[axis] * stride[1 + axis] - padding[1 + axis] + taps[axis] * dilation[1 + axis];
            const S position = S(regular) + widen(*offset.at(item, group, tap, axis, row, column));
            footprint.along[axis] = make_taps<2>(position, x.size[1 + axis], ZEROS);
        }
        scale = mask.data ? widen(*mask.at(item, group, tap, row, column)) : 1;
    }

    // Calls visit(channel, its offset among the columns).
    template <int VEC, typename Visit>
    __device__ void each_channel(const Tensor<T>& columns, Index lanes, Visit visit) const {
        for (Index c = group * per_group + lane * VEC; c < (group + 1) * per_group; c += lanes * VEC) {
            Index weight_group = c;
            const Index within_group = peel(weight_group, columns.size[3]);
            visit(c, Index(columns.at(weight_group, window, tap, within_group) - columns.data));
        }
    }
};

// variants: VEC = 1, 4, 8
template <typename T, int VEC>
__global__ void deform_columns(Index count, Packed<const T> x, Tensor<const T> offset, Tensor<const T> mask,
                               Packed<T> columns, Index first, Length lanes, Axes kernel, Axes stride, Axes padding,
                               Axes dilation) {
    if (thread_index() >= count) return;
    const DeformedTap<T> at(x, offset, mask, first, lanes, kernel, stride, padding, dilation);
    at.template each_channel<VEC>(columns, lanes, [&](Index c, Index place) {
        const auto sample = at.footprint.template gather<VEC>(x.at(at.item) + c, x.stride + 1);
        store_vector(columns.data + place, sample * at.scale);
    });
}

// It also writes the columns, for the weight's gradient. `by_column` is their gradient, with the same strides.
// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void deform_columns_backward(Index count, Packed<const T> x, Tensor<const T> offset, Tensor<const T> mask,
                                        Packed<const Sum<T>> by_column, Packed<T> columns, Packed<Sum<T>> dx,
                                        Tensor<Sum<T>> doffset, Tensor<Sum<T>> dmask, Index first, Length lanes,
                                        Axes kernel, Axes stride, Axes padding, Axes dilation) {
    if (thread_index() >= count) return;
    const DeformedTap<T> at(x, offset, mask, first, lanes, kernel, stride, padding, dilation);
    Sum<T> slopes[2] = {}, by_scale = 0;
    at.template each_channel<VEC>(columns, lanes, [&](Index c, Index place) {
        const auto incoming = load_vector<VEC>(by_column.data + place);
        const auto sample = at.footprint.differentiate(x.at(at.item) + c, x.stride + 1, incoming, slopes);
        at.footprint.scatter(dx.at(at.item) + c, dx.stride + 1, incoming * at.scale);
        by_scale += dot(sample, incoming);
        store_vector(columns.data + place, sample * at.scale);
    });
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
        atomicAdd(doffset.at(at.item, at.group, at.tap, axis, at.row, at.column), slopes[axis] * at.scale);
    }
    if (dmask.data) atomicAdd(dmask.at(at.item, at.group, at.tap, at.row, at.column), by_scale);
}

// Resampling, in which each element of x, (N, C, H, W), has its own offset in (N, 2 C, H, W).
template <typename T> struct MovedPixel {
    Index item, channel, row, column;
    Footprint<Sum<T>, 2, 2> footprint;

    __device__ MovedPixel(const Tensor<const T>& x, const Tensor<const T>& offset) {
        item = thread_index();
        column = peel(item, x.size[3]);
        row = peel(item, x.size[2]);
        channel = peel(item, x.size[1]);
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            const Sum<T> position = Sum<T>(axis ? column : row) + widen(*offset.at(item, 2 * channel + axis, row, column));
            footprint.along[axis] = make_taps<2>(position, x.size[2 + axis], BORDER);
        }
    }
};

template <typename T>
__global__ void deform_resample(Index count, Tensor<const T> x, Tensor<const T> offset, Tensor<T> dense_y) {
    if (thread_index() >= count) return;
    const MovedPixel<T> at(x, offset);
    store_vector(dense_y.data + thread_index(), at.footprint.template gather<1>(x.at(at.item, at.channel), x.stride + 2));
}

template <typename T>
__global__ void deform_resample_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<const T> offset,
                                         Tensor<Sum<T>> dx, Tensor<T> doffset) {
    if (thread_index() >= count) return;
    const MovedPixel<T> at(x, offset);
    const auto incoming = load_vector<1>(grad.at(at.item, at.channel, at.row, at.column));
    Sum<T> slopes[2] = {};
    at.footprint.scatter(dx.at(at.item, at.channel), dx.stride + 2, incoming);
    at.footprint.differentiate(x.at(at.item, at.channel), x.stride + 2, incoming, slopes);
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) store(doffset.at(at.item, 2 * at.channel + axis, at.row, at.column), slopes[axis]);
}
