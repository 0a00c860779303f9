// Pooling over bins of whole pixels. y is (R, bin row, bin column, channels).
#include "boxes.cuh"

template <typename T> struct WholeBin {
    Index lane, bin[2], box, image, start[2], stop[2];

    // So many `lanes` of threads share a bin. `size` is the height and width of x.
    __device__ WholeBin(Index images, const Length* size, const Length* y_size, const Length& lanes,
                        const Tensor<const T>& rois, Sum<T> spatial_scale, bool is_inclusive) {
        box = thread_index();
        lane = peel(box, lanes);
        bin[1] = peel(box, y_size[2]);
        bin[0] = peel(box, y_size[1]);
        image = image_of(rois, box, images);
        const auto corner = [&](int column) {
            constexpr Sum<T> FARTHEST = Long(1) << 40;
            return Long(clamp(round(widen(*rois.at(box, column)) * spatial_scale), -FARTHEST, FARTHEST));
        };
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            const Long low = corner(2 - axis), span = corner(4 - axis) - low + is_inclusive, extent = span > 1 ? span : 1;
            const Length& bins = y_size[1 + axis];
            const Index length = image < 0 ? 0 : size[axis].value;
            const auto edge = [&](Long numerator) {
                // Only a box far larger than any image needs the slow division.
                const Long position = low + (numerator >> 31 ? numerator / bins.value : quotient(Index(numerator), bins));
                return position < 0 ? 0 : position > length ? length : Index(position);
            };
            start[axis] = edge(bin[axis] * extent);
            stop[axis] = edge((bin[axis] + 1) * extent + bins - 1);
        }
    }

    template <typename Visit> __device__ void each_pixel(Visit visit) const {
#pragma unroll 1
        for (Index h = start[0]; h < stop[0]; ++h) {
#pragma unroll 1
            for (Index w = start[1]; w < stop[1]; ++w) visit(h, w);
        }
    }

    // The first maximum of each channel of x, (N, H, W, C), and its row-major position. An empty bin gives 0 and -1.
    template <int VEC> __device__ Vector<Sum<T>, VEC> maxima(const Tensor<const T>& x, Index (&winner)[VEC]) const {
        Vector<Sum<T>, VEC> best = {};
#pragma unroll
        for (int v = 0; v < VEC; ++v) winner[v] = -1;
        each_pixel([&](Index h, Index w) {
            const auto values = load_vector<VEC>(x.at(image, h, w) + lane * VEC);
            const bool is_first = winner[0] < 0;
#pragma unroll
            for (int v = 0; v < VEC; ++v) {
                if (is_first || values.part[v] > best.part[v]) {
                    best.part[v] = values.part[v];
                    winner[v] = h * x.size[2] + w;
                }
            }
        });
        return best;
    }

    __device__ Sum<T> area() const { return Sum<T>(greater((stop[0] - start[0]) * (stop[1] - start[1]), 1)); }
};

// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void roi_pool(Index count, Packed<const T> x, Tensor<const T> rois, Packed<T> y, Length vectors,
                         Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size[0], x.size + 1, y.size, vectors, rois, spatial_scale, true);
    Index winner[VEC];
    store_vector(y.at(at.box, at.bin[0], at.bin[1], at.lane * VEC), at.maxima(x, winner));
}

// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void roi_pool_backward(Index count, Packed<const T> x, Tensor<const T> rois, Tensor<const T> grad,
                                  Tensor<Sum<T>> dense_dx, Length vectors, Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size[0], x.size + 1, grad.size, vectors, rois, spatial_scale, true);
    Index winner[VEC];
    at.maxima(x, winner);
#pragma unroll
    for (int v = 0; v < VEC; ++v) {
        const Index c = at.lane * VEC + v;
        const Sum<T> incoming = read(grad.at(at.box, at.bin[0], at.bin[1], c));
        if (winner[v] >= 0) atomicAdd(dense_dx.at(at.image) + (winner[v] * x.size[3] + c), incoming);
    }
}

// x is (N, bin row, bin column, H, W, channels).
template <typename T>
__global__ void ps_roi_pool(Index count, Tensor<const T> x, Tensor<const T> rois, Tensor<T> y, Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(x.size[0], x.size + 3, y.size, y.size[3], rois, spatial_scale, false);
    Sum<T> total = 0;
    at.each_pixel([&](Index h, Index w) { total += read(x.at(at.image, at.bin[0], at.bin[1], h, w, at.lane)); });
    store(y.at(at.box, at.bin[0], at.bin[1], at.lane), total / at.area());
}

template <typename T>
__global__ void ps_roi_pool_backward(Index count, Tensor<const T> grad, Tensor<const T> rois, Tensor<Sum<T>> dx,
                                     Sum<T> spatial_scale) {
    if (thread_index() >= count) return;
    const WholeBin<T> at(dx.size[0], dx.size + 3, grad.size, grad.size[3], rois, spatial_scale, false);
    const Sum<T> share = read(grad.at(at.box, at.bin[0], at.bin[1], at.lane)) / at.area();
    at.each_pixel([&](Index h, Index w) { atomicAdd(dx.at(at.image, at.bin[0], at.bin[1], h, w, at.lane), share); });
}
