// Averages of bilinear samples over the bins of boxes.
#include "boxes.cuh"

template <typename T>
__global__ void check_boxes(Index count, Tensor<const T> rois, Tensor<Long> alarm, Index images, bool is_ordered) {
    const Index box = thread_index();
    if (box >= count) return;
    const Index image = image_of(rois, box, images);
    bool is_valid = image >= 0 && Sum<T>(image) == read(rois.at(box));
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
        const Sum<T> low = read(rois.at(box, 1 + axis)), high = read(rois.at(box, 3 + axis));
        is_valid = is_valid && isfinite(low) && isfinite(high) && (high >= low || !is_ordered);
    }
    if (!is_valid) sound(alarm);
}

// x is (N, H, W, C) and y is (R, bin row, bin column, C); a thread takes VEC channels of one bin. If `offset` is
// present, it moves each bin.
template <typename T, int VEC> struct AlignedBin {
    using S = Sum<T>;
    // A finite limit, so that a vast box still ends.
    static constexpr Index MOST_SAMPLES = 1 << 24;
    Index channel, bin[2], box, image, samples[2];
    S start[2], pitch[2], reach[2], per_sample;

    __device__ AlignedBin(const Length* x_size, const Length* y_size, const Tensor<const T>& rois,
                          const Tensor<const T>& offset, const Length& vectors, S spatial_scale, Index sampling_ratio,
                          bool aligned, S gamma) {
        box = thread_index();
        channel = peel(box, vectors) * VEC;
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
            reach[axis] = gamma * extent;
            // The check of the boxes does not hold this kernel back, and such a box would take for ever.
            if (!isfinite(extent)) image = -1;
            if (offset.data) start[axis] += reach[axis] * widen(*offset.at(box, 1 - axis, bin[0], bin[1]));
        }
        per_sample = 1 / fmax(S(samples[0]) * S(samples[1]), S(1));
    }

    template <typename Visit> __device__ void each_sample(const Length* x_size, Visit visit) const {
        const S first[2] = {start[0] + pitch[0] / 2, start[1] + pitch[1] / 2};
        if (image >= 0) each_kept_sample(first, pitch, samples, x_size + 1, S(1), visit);
    }
};

// variants: VEC = 1, 4, 8
template <typename T, int VEC>
__global__ void roi_align(Index count, Packed<const T> x, Tensor<const T> rois, Tensor<const T> offset, Packed<T> y,
                          Length vectors, Sum<T> spatial_scale, Index sampling_ratio, bool aligned, Sum<T> gamma) {
    if (thread_index() >= count) return;
    const AlignedBin<T, VEC> at(x.size, y.size, rois, offset, vectors, spatial_scale, sampling_ratio, aligned, gamma);
    Vector<Sum<T>, VEC> total = {};
    at.each_sample(x.size, [&](const auto& footprint) {
        total += footprint.template gather<VEC>(x.at(at.image) + at.channel, x.stride + 1);
    });
    store_vector(y.at(at.box, at.bin[0], at.bin[1], at.channel), total * at.per_sample);
}

// x and doffset are needed only with an offset.
// variants: VEC = 1, 4
template <typename T, int VEC>
__global__ void roi_align_backward(Index count, Packed<const T> grad, Packed<const T> x, Tensor<const T> rois,
                                   Tensor<const T> offset, Packed<Sum<T>> dx, Tensor<Sum<T>> doffset,
                                   Length vectors, Sum<T> spatial_scale, Index sampling_ratio, bool aligned, Sum<T> gamma) {
    if (thread_index() >= count) return;
    const AlignedBin<T, VEC> at(dx.size, grad.size, rois, offset, vectors, spatial_scale, sampling_ratio, aligned, gamma);
    const auto incoming = load_vector<VEC>(grad.at(at.box, at.bin[0], at.bin[1], at.channel)) * at.per_sample;
    Sum<T> slopes[2] = {};
    at.each_sample(dx.size, [&](const auto& footprint) {
        footprint.scatter(dx.at(at.image) + at.channel, dx.stride + 1, incoming);
        if (offset.data) footprint.differentiate(x.at(at.image) + at.channel, x.stride + 1, incoming, slopes);
    });
#pragma unroll
    for (int axis = 0; offset.data && axis < 2; ++axis) {
        Sum<T>* to = doffset.at(at.box, 1 - axis, at.bin[0], at.bin[1]);
        if (vectors % WARP == 0) atomic_add_warp(to, slopes[axis] * at.reach[axis]);
        else atomicAdd(to, slopes[axis] * at.reach[axis]);
    }
}

// x is (N, C, H, W) and y is (R, O, bin row, bin column); a thread takes one element of y.
template <typename T> struct SensitiveBin {
    using S = Sum<T>;
    Index bin[2], output, box, image, channel, pair, part[2], samples[2];
    S start[2], pitch[2], reach[2];

    __device__ SensitiveBin(const Length* x_size, const Length* y_size, const Tensor<const T>& rois,
                            const Tensor<const T>& offset, const Axes& groups, S spatial_scale, Index per_part, S gamma) {
        box = thread_index();
        bin[1] = peel(box, y_size[3]);
        bin[0] = peel(box, y_size[2]);
        channel = output = peel(box, y_size[1]);
        image = image_of(rois, box, x_size[0]);
        pair = 2 * (output / (y_size[1] / (offset.size[1] / 2)));
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            channel = channel * groups[1 + axis] + Index(Long(bin[axis]) * groups[1 + axis] / y_size[2 + axis]);
            part[axis] = Index(Long(bin[axis]) * offset.size[2 + axis] / y_size[2 + axis]);
        }
#pragma unroll
        for (int axis = 0; axis < 2; ++axis) {
            const S low = round(widen(*rois.at(box, 2 - axis))), high = round(widen(*rois.at(box, 4 - axis)));
            const S extent = fmax((high + 1 - low) * spatial_scale, S(0.1)), length = extent / S(y_size[2 + axis]);
            const S move = widen(*offset.at(box, pair + 1 - axis, part[0], part[1]));
            samples[axis] = image < 0 ? 0 : per_part;
            pitch[axis] = length / S(per_part);
            reach[axis] = gamma * extent;
            start[axis] = low * spatial_scale - S(0.5) + reach[axis] * move + S(bin[axis]) * length;
        }
    }

    // Returns one over the number of samples that are kept.
    template <typename Visit> __device__ S each_sample(const Length* x_size, Visit visit) const {
        return 1 / fmax(S(each_kept_sample(start, pitch, samples, x_size + 2, S(0.5), visit)), S(1));
    }
};

template <typename T>
__global__ void deform_ps_roi_pool(Index count, Tensor<const T> x, Tensor<const T> rois, Tensor<const T> offset,
                                   Tensor<T> y, Axes groups, Sum<T> spatial_scale, Index per_part, Sum<T> gamma) {
    if (thread_index() >= count) return;
    const SensitiveBin<T> at(x.size, y.size, rois, offset, groups, spatial_scale, per_part, gamma);
    Vector<Sum<T>, 1> total = {};
    const Sum<T> per_sample = at.each_sample(x.size, [&](const auto& footprint) {
        total += footprint.template gather<1>(x.at(at.image, at.channel), x.stride + 2);
    });
    store_vector(y.at(at.box, at.output, at.bin[0], at.bin[1]), total * per_sample);
}

template <typename T>
__global__ void deform_ps_roi_pool_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<const T> rois,
                                            Tensor<const T> offset, Tensor<Sum<T>> dx, Tensor<Sum<T>> doffset,
                                            Axes groups, Sum<T> spatial_scale, Index per_part, Sum<T> gamma) {
    if (thread_index() >= count) return;
    const SensitiveBin<T> at(x.size, grad.size, rois, offset, groups, spatial_scale, per_part, gamma);
    const Sum<T> per_sample = at.each_sample(x.size, [](const auto&) {});
    const auto incoming = load_vector<1>(grad.at(at.box, at.output, at.bin[0], at.bin[1])) * per_sample;
    Sum<T> slopes[2] = {};
    at.each_sample(x.size, [&](const auto& footprint) {
        footprint.scatter(dx.at(at.image, at.channel), dx.stride + 2, incoming);
        footprint.differentiate(x.at(at.image, at.channel), x.stride + 2, incoming, slopes);
    });
#pragma unroll
    for (int axis = 0; axis < 2; ++axis) {
        atomicAdd(doffset.at(at.box, at.pair + 1 - axis, at.part[0], at.part[1]), slopes[axis] * at.reach[axis]);
    }
}
