// Convolutions with few channels in a group. Tensors are (N, C, D, H, W), and weights (group, output, channel, D, H, W).
// A thread takes a strip of outputs along the last axis. Their windows overlap, so it loads each input once for all.
#include "covering.cuh"

constexpr int STRIP = 8;

// Where the inputs lie that a strip's windows read with TAPS of their taps. STEP is the stride, for a dilation of 1.
// A STEP of 0 stands for any stride and dilation, and goes with one tap at a time.
template <int TAPS, int STEP> struct Strip {
    static constexpr int SPACING = STEP ? STEP : 1;
    static constexpr int VALUES = (STRIP - 1) * SPACING + TAPS;
    Index start, pitch, stop, taps;

    __device__ Strip(Index first_output, Index first_tap, Index kernel, Index length, Index stride, Index padding,
                     Index dilation)
        : start(first_output * stride - padding + first_tap * dilation), pitch(STEP ? 1 : stride),
          taps(lesser(kernel - first_tap, TAPS)) {
        stop = greater(lesser(length, start + (VALUES - TAPS) * pitch + taps), 0);
    }

    template <typename T> __device__ void load(const T* line, Index stride, Sum<T> (&values)[VALUES]) const {
#pragma unroll
        for (int j = 0; j < VALUES; ++j) {
            const Index position = start + j * pitch;
            values[j] = within(position, stop) ? read(line + position * stride) : 0;
        }
    }

    template <typename T>
    __device__ void load_past(const Tensor<const T>& state, Index item, Index channel, Sum<T> (&values)[VALUES]) const {
#pragma unroll
        for (int j = 0; j < VALUES; ++j) {
            const Index position = start + j * pitch;
            if (position < 0) values[j] = read(state.at(item, channel, state.size[2] + position));
        }
    }
};

// The first output of strip `flat`, and what is left of `flat` beyond one plane.
template <typename T> __device__ Point strip_origin(Index& flat, const Tensor<T>& y, const Length& per_line) {
    const Index row = peel(flat, y.size[3]), first = peel(flat, per_line) * STRIP;
    return {{peel(flat, y.size[2]), row, first}};
}

// If `state` is present, it holds what comes before x along the last axis, in place of the padding's zeros.
// variants: TAPS, STEP = (1, 0), (4, 1), (8, 1), (4, 2)
template <typename T, int TAPS, int STEP>
__global__ void direct_conv(Index count, Tensor<const T> x, Tensor<const T> weight, Tensor<T> y, Tensor<const T> bias,
                            Tensor<const T> state, Length per_line, Axes stride, Axes padding, Axes dilation) {
    using Inputs = Strip<TAPS, STEP>;
    Index item = thread_index();
    if (item >= count) return;
    const Point at = strip_origin(item, y, per_line);
    const Index output = peel(item, y.size[1]);
    Index group = output;
    const Index in_group = peel(group, weight.size[1]);
    Vector<Sum<T>, STRIP> totals;
#pragma unroll
    for (int r = 0; r < STRIP; ++r) totals.part[r] = bias.data ? read(bias.at(output)) : 0;
#pragma unroll 1
    for (Index first_tap = 0; first_tap < weight.size[5]; first_tap += TAPS) {
        const Inputs strip(at[2], first_tap, weight.size[5], x.size[4], stride[2], padding[2], dilation[2]);
#pragma unroll 1
        for (Index c = 0; c < weight.size[2]; ++c) {
#pragma unroll 1
            for (Index a = 0; a < weight.size[3]; ++a) {
#pragma unroll 1
                for (Index b = 0; b < weight.size[4]; ++b) {
                    const Index d = at[0] * stride[0] - padding[0] + a * dilation[0];
                    const Index h = at[1] * stride[1] - padding[1] + b * dilation[1];
                    if (!within(d, x.size[2]) || !within(h, x.size[3])) continue;
                    Sum<T> values[Inputs::VALUES];
                    const Index channel = group * weight.size[2] + c;
                    strip.load(x.at(item, channel, d, h), x.stride[4], values);
                    if (state.data && strip.start < 0) strip.load_past(state, item, channel, values);
#pragma unroll
                    for (int k = 0; k < TAPS; ++k) {
                        if (k >= strip.taps) break;
                        const Sum<T> factor = read(weight.at(group, in_group, c, a, b, first_tap + k));
#pragma unroll
                        for (int r = 0; r < STRIP; ++r) totals.part[r] += factor * values[r * Inputs::SPACING + k];
                    }
                }
            }
        }
    }
    T* to = y.at(item, output, at[0], at[1], at[2]);
    const bool is_aligned = reinterpret_cast<unsigned long long>(to) % alignof(Vector<T, STRIP>) == 0;
    if (y.stride[4] == 1 && is_aligned && at[2] + STRIP <= y.size[4]) return store_vector(to, totals);
#pragma unroll
    for (int r = 0; r < STRIP; ++r) {
        if (at[2] + r < y.size[4]) store(to + r * y.stride[4], totals.part[r]);
    }
}

// A warp sums over `per_warp` strips, for one piece of TAPS taps. Neighbouring warps read the same strips for other taps.
// variants: TAPS, STEP = (1, 0), (4, 1), (8, 1), (4, 2)
template <typename T, int TAPS, int STEP>
__global__ void direct_weight_gradient(Index count, Tensor<const T> x, Tensor<const T> grad, Tensor<Sum<T>> dweight,
                                       Length pieces, Index per_warp, Length per_line, Axes stride, Axes padding,
                                       Axes dilation) {
    using Inputs = Strip<TAPS, STEP>;
    if (thread_index() >= count) return;
    Index share = thread_index() / WARP;
    const Index first_tap = peel(share, pieces) * TAPS;
    const Index b = peel(share, dweight.size[4]), a = peel(share, dweight.size[3]), c = peel(share, dweight.size[2]);
    const Index in_group = peel(share, dweight.size[1]), group = peel(share, dweight.size[0]);
    const Index stop = lesser((share + 1) * per_warp, grad.size[0] * grad.size[2] * grad.size[3] * per_line);
    Sum<T> totals[TAPS] = {};
#pragma unroll 1
    for (Index flat = share * per_warp + thread_index() % WARP; flat < stop; flat += WARP) {
        Index item = flat;
        const Point at = strip_origin(item, grad, per_line);
        const Index d = at[0] * stride[0] - padding[0] + a * dilation[0];
        const Index h = at[1] * stride[1] - padding[1] + b * dilation[1];
        if (!within(d, x.size[2]) || !within(h, x.size[3])) continue;
        const Inputs strip(at[2], first_tap, dweight.size[5], x.size[4], stride[2], padding[2], dilation[2]);
        Sum<T> values[Inputs::VALUES], incoming[STRIP];
        strip.load(x.at(item, group * dweight.size[2] + c, d, h), x.stride[4], values);
        const T* line = grad.at(item, group * dweight.size[1] + in_group, at[0], at[1], at[2]);
#pragma unroll
        for (int r = 0; r < STRIP; ++r) incoming[r] = at[2] + r < grad.size[4] ? read(line + r * grad.stride[4]) : 0;
#pragma unroll
        for (int k = 0; k < TAPS; ++k) {
#pragma unroll
            for (int r = 0; r < STRIP; ++r) totals[k] += incoming[r] * values[r * Inputs::SPACING + k];
        }
    }
#pragma unroll
    for (int k = 0; k < TAPS; ++k) {
        if (first_tap + k < dweight.size[5]) atomic_add_warp(dweight.at(group, in_group, c, a, b, first_tap + k), totals[k]);
    }
}

// The adjoint of a strided convolution. A thread finds the windows over one position once, for a strip of batch items.
template <typename T>
__global__ void direct_adjoint(Index count, Tensor<const T> narrow, Tensor<const T> weight, Tensor<T> wide,
                               Tensor<const T> bias, Axes stride, Axes padding, Axes dilation) {
    Index rest = thread_index();
    if (rest >= count) return;
    const Point at = peel(rest, spatial(wide));
    const Index channel = peel(rest, wide.size[1]), first_item = rest * STRIP;
    Index group = channel;
    const Index c = peel(group, weight.size[2]);
    Sum<T> totals[STRIP];
    Index item_offsets[STRIP];
#pragma unroll
    for (int r = 0; r < STRIP; ++r) {
        totals[r] = bias.data ? read(bias.at(channel)) : 0;
        item_offsets[r] = lesser(first_item + r, wide.size[0] - 1) * narrow.stride[0];
    }
    const Axes kernel = {{weight.size[3], weight.size[4], weight.size[5]}};
#pragma unroll 1
    for (Index o = 0; o < weight.size[1]; ++o) {
        covering(at, spatial(narrow), kernel, stride, padding, dilation, [&](const Point& window, const Point& tap) {
            const Sum<T> factor = read(weight.at(group, o, c, tap[0], tap[1], tap[2]));
            const T* from = narrow.at(0, group * weight.size[1] + o, window[0], window[1], window[2]);
#pragma unroll
            for (int r = 0; r < STRIP; ++r) totals[r] += factor * read(from + item_offsets[r]);
        });
    }
#pragma unroll
    for (int r = 0; r < STRIP; ++r) {
        if (first_item + r < wide.size[0]) store(wide.at(first_item + r, channel, at[0], at[1], at[2]), totals[r]);
    }
}
