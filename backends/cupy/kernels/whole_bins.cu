// Pooling over bins of whole pixels. x is (N, H, W, C) and y is (R, bin row, bin column, channels), in any layout.
#include "boxes.cuh"

template <typename T> struct WholeBin {
    Index channel, bin[2], box, image, start[2], stop[2];

    __device__ WholeBin(const Index* x_size, const Index* y_size, const Tensor<const T>& rois, Sum<T> spatial_scale,
                        bool is_inclusive) {
        box = thread_index();
        channel = peel(box, y_size[3]);
        bin[1] = peel(box, y_size[2]);
        bin[0] = peel(box, y_size[1]);
        image = image_of(rois, box, x_size[0]);
        const auto corner = [&](int column) {
            constexpr Sum<T> FARTHEST = Index(1) << 40;
            return Index(clamp(round(widen(*rois.at(box, column)) * spatial_scale), -FARTHEST, FARTHEST));
        };
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            const Index low = corner(2 - axis), extent = greater(corner(4 - axis) - low + is_inclusive, 1);
            const Index bins = y_size[1 + axis], length = image < 0 ? 0 : x_size[1 + axis];
            start[axis] = clamp_index(low + bin[axis] * extent / bins, 0, length);
            stop[axis] = clamp_index(low + ((bin[axis] + 1) * extent + bins - 1) / bins, 0, length);
        }
    }

    template <typename Visit> __device__ void each_pixel(Visit visit) const {
        for (Index h = start[0]; h < stop[0]; ++h) {
            for (Index w = start[1]; w < stop[1]; ++w) visit(h, w);
        }
    }

    template <typename U> __device__ U* in(const Tensor<U>& y) const { return y.at(box, bin[0], bin[1], channel); }

    // The first maximum, or 0 with row -1 if the bin is empty.
    __device__ Sum<T> maximum(const Tensor<const T>& x, Index& row, Index& column) const {
        Sum<T> best = 0;
        row = column = -1;
        each_pixel([&](Index h, Index w) {
            const Sum<T> value = widen(*x.at(image, h, w, channel));
            if (row < 0 || value > best) best = value, row = h, column = w;
        });
        return best;
    }

    __device__ Index own_channel(const Index* y_size) const { return (channel * y_size[1] + bin[0]) * y_size[2] + bin[1]; }
    __device__ Sum<T> area() const { return Sum<T>(greater((stop[0] - start[0]) * (stop[1] - start[1]), 1)); }
};

template <typename T>
__global__ void roi_pool(Index count, Tensor<const T> x, Tensor<const T> rois, Tensor<T> y, Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size, y.size, rois, spatial_scale, true);
    Index row, column;
    store(at.in(y), at.maximum(x, row, column));
}

template <typename T>
__global__ void roi_pool_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<const T> rois,
                                  Tensor<Sum<T>> dx, Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size, grad.size, rois, spatial_scale, true);
    Index row, column;
    at.maximum(x, row, column);
    if (row >= 0) atomicAdd(dx.at(at.image, row, column, at.channel), widen(*at.in(grad)));
}

template <typename T>
__global__ void ps_roi_pool(Index count, Tensor<const T> x, Tensor<const T> rois, Tensor<T> y, Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size, y.size, rois, spatial_scale, false);
    Sum<T> total = 0;
    at.each_pixel([&](Index h, Index w) { total += widen(*x.at(at.image, h, w, at.own_channel(y.size))); });
    store(at.in(y), total / at.area());
}

template <typename T>
__global__ void ps_roi_pool_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<const T> rois,
                                     Tensor<Sum<T>> dx, Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size, grad.size, rois, spatial_scale, false);
    const Sum<T> share = widen(*at.in(grad)) / at.area();
    at.each_pixel([&](Index h, Index w) { atomicAdd(dx.at(at.image, h, w, at.own_channel(grad.size)), share); });
}
