// Resizing (N, C, ...) data. y is (N, C / reduction, positions), and sums each run of `reduction` channels.
#include "sampling.cuh"

// Output i reads position (step * i + shift) / divisor. The division is in integers, so ties are exact.
template <typename S, int RANK, int TAPS>
__device__ Footprint<S, RANK, TAPS> resize_footprint(Index position, const Index* length, const Axes& size,
                                                     const Axes& step, const Axes& shift, const Axes& divisor) {
    Footprint<S, RANK, TAPS> footprint;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
        const int of_three = 3 - RANK + axis;
        // No position is below -1, so adding one pixel keeps the division off negative numbers.
        Index whole = peel(position, size[of_three]) * step[of_three] + shift[of_three] + divisor[of_three];
        const S t = S(peel(whole, divisor[of_three])) / S(divisor[of_three]);
        footprint.along[axis] = taps_at<TAPS>(whole - 1, t, length[axis], BORDER);
    }
    return footprint;
}

// variants: RANK, TAPS = (1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (3, 1), (3, 2), (3, 4)
template <typename T, int RANK, int TAPS>
__global__ void resize(Index count, Tensor<const T> x, Tensor<T> y, Index run, Index reduction, Axes size, Axes step,
                       Axes shift, Axes divisor) {
    if (thread_index() >= count) return;
    const ChannelRun at(y.size[1], y.size[2], run);
    const auto footprint = resize_footprint<Sum<T>, RANK, TAPS>(at.position, x.size + 2, size, step, shift, divisor);
    for (Index o = at.first_channel; o < at.stop_channel; ++o) {
        Vector<Sum<T>, 1> total = {};
        for (Index k = 0; k < reduction; ++k) {
            total += footprint.template gather<1>(x.at(at.item, o * reduction + k), x.stride + 2);
        }
        store_vector(y.at(at.item, o, at.position), total);
    }
}

// dx has grad's channels; the host repeats them.
// variants: RANK, TAPS = (1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (3, 1), (3, 2), (3, 4)
template <typename T, int RANK, int TAPS>
__global__ void resize_backward(Index count, Tensor<const T> grad, Tensor<Sum<T>> dx, Index run, Axes size, Axes step,
                                Axes shift, Axes divisor) {
    if (thread_index() >= count) return;
    const ChannelRun at(grad.size[1], grad.size[2], run);
    const auto footprint = resize_footprint<Sum<T>, RANK, TAPS>(at.position, dx.size + 2, size, step, shift, divisor);
    for (Index c = at.first_channel; c < at.stop_channel; ++c) {
        footprint.scatter(dx.at(at.item, c), dx.stride + 2, load_vector<1>(grad.at(at.item, c, at.position)));
    }
}
