// What the adjoints of sliding windows share.
#pragma once
#include "common.cuh"

// Visits the windows along one axis that cover a padded position, with the tap of each that lands on it.
template <typename Visit>
__device__ void covering(Index position, Index windows, Index kernel, const Length& stride, const Length& dilation,
                         Visit visit) {
    const Index reach = greater(position - (kernel - 1) * dilation, 0);
    const Index last = lesser(quotient(position, stride), windows - 1);
#pragma unroll 1
    for (Index window = quotient(reach + stride - 1, stride); window <= last; ++window) {
        Index tap = position - window * stride;
        if (peel(tap, dilation) == 0) visit(window, tap);
    }
}

// The same along all three axes.
template <typename Visit>
__device__ void covering(const Point& at, const Axes& windows, const Axes& kernel, const Axes& stride,
                         const Axes& padding, const Axes& dilation, Visit visit) {
    const auto along = [&](int axis, auto inner) {
        covering(at[axis] + padding[axis], windows[axis], kernel[axis], stride[axis], dilation[axis], inner);
    };
    along(0, [&](Index d, Index a) {
        along(1, [&](Index h, Index b) {
            along(2, [&](Index w, Index c) { visit(Point{{d, h, w}}, Point{{a, b, c}}); });
        });
    });
}
