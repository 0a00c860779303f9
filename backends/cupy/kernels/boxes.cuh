// What the operators that pool over boxes share. rois is (R, 5): batch index, x1, y1, x2, y2.
#pragma once
#include "sampling.cuh"

// A box whose batch index is not one of x's images is left empty, where it could otherwise read anywhere.
template <typename T> __device__ Index image_of(const Tensor<const T>& rois, Index box, Index images) {
    const Sum<T> image = widen(*rois.at(box));
    return image >= 0 && image < Sum<T>(images) ? Index(image) : -1;
}

// Visits the samples of a regular grid that lie within `margin` of the outermost pixel centres, and counts them.
template <typename S, typename Visit>
__device__ Long each_kept_sample(const S (&first)[2], const S (&pitch)[2], const Index (&samples)[2], const Length* size,
                                  S margin, Visit visit) {
    Footprint<S, 2, 2> footprint;
    const auto place = [&](int axis, Index k) {
        const S position = first[axis] + S(k) * pitch[axis];
        footprint.along[axis] = make_taps<2>(position, size[axis], BORDER);
        return position >= -margin && position <= S(size[axis] - 1) + margin;
    };
    Long kept = 0;
    for (Index a = 0; a < samples[0]; ++a) {
        if (!place(0, a)) continue;
        for (Index b = 0; b < samples[1]; ++b) {
            if (!place(1, b)) continue;
            visit(footprint);
            ++kept;
        }
    }
    return kept;
}
