// Pooling over boxes. x is (N, H, W, C) and y is (R, bin row, bin column, C); a thread takes VEC channels of one bin.
#include "sampling.cuh"

// A box whose batch index is not one of x's images is left empty, where it could otherwise read anywhere.
template <typename T> __device__ Index image_of(const Tensor<const T>& rois, Index box, Index images) {
    const Sum<T> image = widen(*rois.at(box));
    return image >= 0 && image < Sum<T>(images) ? Index(image) : -1;
}

template <typename T, int VEC> struct AlignedBin {
    using S = Sum<T>;
    // A finite limit, so that a box of infinite size still ends.
    static constexpr Index MOST_SAMPLES = 1 << 24;
    Index channel, bin[2], box, image, samples[2];
    S start[2], pitch[2], per_sample;

    __device__ AlignedBin(const Index* x_size, const Index* y_size, const Tensor<const T>& rois, S spatial_scale,
                          Index sampling_ratio, bool aligned) {
        box = thread_index();
        channel = peel(box, y_size[3] / VEC) * VEC;
        bin[1] = peel(box, y_size[2]);
        bin[0] = peel(box, y_size[1]);
        image = image_of(rois, box, x_size[0]);
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            const S low = widen(*rois.at(box, 2 - axis)), extent = (widen(*rois.at(box, 4 - axis)) - low) * spatial_scale;
            const S length = (aligned ? extent : fmax(extent, S(1))) / S(y_size[1 + axis]);
            samples[axis] = sampling_ratio ? sampling_ratio : Index(clamp(ceil(length), S(0), S(MOST_SAMPLES)));
            pitch[axis] = length / S(greater(samples[axis], 1));
            start[axis] = low * spatial_scale - S(aligned) / 2 + S(bin[axis]) * length;
        }
        per_sample = 1 / S(greater(samples[0] * samples[1], 1));
    }

    template <typename Visit> __device__ void each_sample(const Index* x_size, Visit visit) const {
        Footprint<S, 2, 2> footprint;
        const auto place = [&](int axis, Index k) {
            const S position = start[axis] + (S(k) + S(0.5)) * pitch[axis];
            footprint.along[axis] = make_taps<2>(position, x_size[1 + axis], BORDER);
            return position >= -1 && position <= S(x_size[1 + axis]);
        };
        for (Index a = 0; image >= 0 && a < samples[0]; ++a) {
            if (!place(0, a)) continue;
            for (Index b = 0; b < samples[1]; ++b) {
                if (place(1, b)) visit(footprint);
            }
        }
    }
};

// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void roi_align(Index count, Packed<const T> x, Tensor<const T> rois, Packed<T> y, Sum<T> spatial_scale,
                          Index sampling_ratio, bool aligned) {
    if (thread_index() >= count) return;
    const AlignedBin<T, VEC> at(x.size, y.size, rois, spatial_scale, sampling_ratio, aligned);
    Vector<Sum<T>, VEC> total = {};
    at.each_sample(x.size, [&](const auto& footprint) {
        total += footprint.template gather<VEC>(x.at(at.image) + at.channel, x.stride + 1);
    });
    store_vector(y.at(at.box, at.bin[0], at.bin[1], at.channel), total * at.per_sample);
}

// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void roi_align_backward(Index count, Packed<const T> grad, Tensor<const T> rois, Packed<Sum<T>> dx,
                                   Sum<T> spatial_scale, Index sampling_ratio, bool aligned) {
    if (thread_index() >= count) return;
    const AlignedBin<T, VEC> at(dx.size, grad.size, rois, spatial_scale, sampling_ratio, aligned);
    const auto incoming = load_vector<VEC>(grad.at(at.box, at.bin[0], at.bin[1], at.channel)) * at.per_sample;
    at.each_sample(dx.size, [&](const auto& footprint) {
        footprint.scatter(dx.at(at.image) + at.channel, dx.stride + 1, incoming);
    });
}
