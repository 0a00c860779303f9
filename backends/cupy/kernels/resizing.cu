// Resizing (N, C, ...) data. y is (N, C / reduction, positions), and sums each run of `reduction` channels.
#include "sampling.cuh"

// Output i reads position (step * i + shift) / divisor. The division is in integers, so ties are exact.
template <typename S, int TAPS>
__device__ Taps<S, TAPS> resize_taps(Index output, Index length, Index step, Index shift, const Length& divisor) {
    // No position is below -1, so adding one pixel keeps the division off negative numbers.
    Index whole = output * step + shift + divisor;
    const S t = S(peel(whole, divisor)) / S(divisor.value);
    return taps_at<TAPS>(whole - 1, t, length, BORDER);
}

// variants: RANK, TAPS = (1, 1), (1, 2), (1, 4), (2, 1), (2, 2), (2, 4), (3, 1), (3, 2), (3, 4)
template <typename T, int RANK, int TAPS>
__global__ void resize(Index count, Tensor<const T> x, Tensor<T> y, Length runs, Index reduction, Axes size, Axes step,
                       Axes shift, Axes divisor) {
    if (thread_index() >= count) return;
    const ChannelRun at(y.size[1], y.size[2], runs);
    Footprint<Sum<T>, RANK, TAPS> footprint;
    Index rest = at.position;
#pragma unroll
    for (int axis = RANK - 1; axis >= 0; --axis) {
        const int of_three = 3 - RANK + axis;
        footprint.along[axis] = resize_taps<Sum<T>, TAPS>(peel(rest, size[of_three]), x.size[2 + axis], step[of_three],
                                                          shift[of_three], divisor[of_three]);
    }
    const auto sample = [&](Index c) { return footprint.template gather<1>(x.at(at.item, c), x.stride + 2); };
    if (reduction == 1) {
#pragma unroll CHANNELS_IN_FLIGHT<RANK, TAPS>
        for (Index c = at.first_channel; c < at.stop_channel; ++c) store_vector(y.at(at.item, c, at.position), sample(c));
        return;
    }
    for (Index o = at.first_channel; o < at.stop_channel; ++o) {
        Vector<Sum<T>, 1> total = {};
#pragma unroll CHANNELS_IN_FLIGHT<RANK, TAPS>
        for (Index k = 0; k < reduction; ++k) total += sample(o * reduction + k);
        store_vector(y.at(at.item, o, at.position), total);
    }
}

// A thread works out its weights once for this many lines.
constexpr int LINES = 8;

// The adjoint along the middle one of three axes. Each thread gathers for one pixel, so there are no atomics.
// variants: TAPS = 1, 2, 4
template <typename T, typename U, int TAPS>
__global__ void resize_adjoint(Index count, Tensor<const T> grad, Tensor<U> dx, Length step, Index shift,
                               Length divisor) {
    Index rest = thread_index();
    if (rest >= count) return;
    const Index inner = peel(rest, dx.size[2]), pixel = peel(rest, dx.size[1]), first_line = rest * LINES;
    const auto first_output_from = [&](Index whole) {
        return lesser(quotient(greater(whole * divisor - shift, 0) + step - 1, step), grad.size[1]);
    };
    // The outermost pixels also take all that lies beyond them.
    const Index start = pixel == 0 ? 0 : first_output_from(pixel - TAPS / 2);
    const Index stop = pixel == dx.size[1] - 1 ? grad.size[1].value : first_output_from(pixel + (TAPS + 1) / 2);
    Sum<T> totals[LINES] = {};
    for (Index output = start; output < stop; ++output) {
        const auto taps = resize_taps<Sum<T>, TAPS>(output, dx.size[1], step, shift, divisor);
        Sum<T> weight = 0;
#pragma unroll
        for (int k = 0; k < TAPS; ++k) weight += taps.pixel[k] == pixel ? taps.weight[k] : 0;
#pragma unroll
        for (int line = 0; line < LINES; ++line) {
            totals[line] += weight * read(grad.at(lesser(first_line + line, dx.size[0] - 1), output, inner));
        }
    }
#pragma unroll
    for (int line = 0; line < LINES; ++line) {
        if (first_line + line < dx.size[0]) store(dx.at(first_line + line, pixel, inner), totals[line]);
    }
}
