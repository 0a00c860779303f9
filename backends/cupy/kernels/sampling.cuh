// Interpolation. A kernel turns a position into taps once, then gathers, scatters or takes slopes for many channels.
#pragma once
#include "common.cuh"

// What a tap outside the input reads. The two reflections mirror about the outer edge and about the last centre.
enum Outside : Index { ZEROS, BORDER, REFLECT_AT_EDGE, REFLECT_AT_CENTRE };

// The pixels that a sample reads along one axis: 1 for nearest, 2 for linear, 4 for cubic.
template <typename S, int TAPS> struct Taps {
    Index pixel[TAPS];  // -1 for a tap that reads 0
    S weight[TAPS];
    S slope[TAPS];
};

// NaN gives `low`, so that no position can become a wild index.
template <typename S> __device__ S clamp(S value, S low, S high) { return fmin(fmax(value, low), high); }

__device__ inline Index reflection_period(Index length, Index outside) {
    return greater(2 * (outside == REFLECT_AT_EDGE ? length : length - 1), 1);
}

__device__ inline Index pad_tap(Index tap, Index length, Index outside) {
    if (within(tap, length)) return tap;
    if (outside == ZEROS) return -1;
    if (outside == BORDER) return clamp_index(tap, 0, length - 1);
    const Index period = reflection_period(length, outside), phase = wrap(tap, period);
    return phase < length ? phase : period - phase - (outside == REFLECT_AT_EDGE);
}

// The taps of the position whole + t, where 0 <= t < 1.
template <int TAPS, typename S> __device__ Taps<S, TAPS> taps_at(Index whole, S t, Index length, Index outside) {
    Taps<S, TAPS> taps;
    if constexpr (TAPS == 1) {
        taps = {{}, {1}, {0}};
    } else if constexpr (TAPS == 2) {
        taps = {{}, {1 - t, t}, {-1, 1}};
    } else {
        const S u = 1 - t, A = S(-0.75);
        taps = {{},
                {A * t * u * u, 1 + t * t * ((A + 2) * t - A - 3), 1 + u * u * ((A + 2) * u - A - 3), A * u * t * t},
                {A * u * (1 - 3 * t), t * (3 * (A + 2) * t - 2 * (A + 3)), -u * (3 * (A + 2) * u - 2 * (A + 3)),
                 -A * t * (1 - 3 * u)}};
    }
#pragma unroll
    for (int k = 0; k < TAPS; ++k) taps.pixel[k] = pad_tap(whole + k - (TAPS - 1) / 2, length, outside);
    return taps;
}

template <int TAPS, typename S> __device__ Taps<S, TAPS> make_taps(S position, Index length, Index outside) {
    S low = -3, high = S(length + 2);
    if (outside >= REFLECT_AT_EDGE) {
        high = S(reflection_period(length, outside));
        low = -high;
        if (!(fabs(position) < high)) position = fmod(position, high);
        if constexpr (TAPS == 1) {
            // Ties go to even after reflecting, not before.
            const S mirror = outside == REFLECT_AT_EDGE ? S(-0.5) : S(0), phase = fabs(position - mirror);
            position = mirror + fmin(phase, fabs(high - phase));
            outside = BORDER;
        }
    }
    position = clamp(position, low, high);
    const S whole = TAPS == 1 ? rint(position) : floor(position);
    return taps_at<TAPS>(Index(whole), position - whole, length, outside);
}

// The taps of one sample along every axis.
template <typename S, int RANK, int TAPS> struct Footprint {
    Taps<S, TAPS> along[RANK];

    // Calls visit(offset, weight, slopes) for each pixel that is read; `stride` has one entry for each axis.
    template <typename Visit> __device__ void each(const Index* stride, Visit visit) const {
        constexpr int CORNERS = TAPS * (RANK > 1 ? TAPS : 1) * (RANK > 2 ? TAPS : 1);
// Tricubic's 64 corners, all unrolled, would not fit in registers.
#pragma unroll 16
        for (int corner = 0; corner < CORNERS; ++corner) {
            Index offset = 0;
            bool inside = true;
            S weight = 1, slopes[RANK];
#pragma unroll
            for (int axis = RANK - 1, rest = corner; axis >= 0; --axis, rest /= TAPS) {
                const int k = rest % TAPS;
                inside = inside && along[axis].pixel[k] >= 0;
                offset += along[axis].pixel[k] * stride[axis];
                slopes[axis] = weight * along[axis].slope[k];
#pragma unroll
                for (int later = axis + 1; later < RANK; ++later) slopes[later] *= along[axis].weight[k];
                weight *= along[axis].weight[k];
            }
            if (inside) visit(offset, weight, slopes);
        }
    }

    template <int VEC, typename T> __device__ Vector<S, VEC> gather(const T* plane, const Index* stride) const {
        Vector<S, VEC> total = {};
        each(stride, [&](Index offset, S weight, const S*) { total += load_vector<VEC>(plane + offset) * weight; });
        return total;
    }

    template <int VEC> __device__ void scatter(S* plane, const Index* stride, const Vector<S, VEC>& grad) const {
        each(stride, [&](Index offset, S weight, const S*) {
            if (weight != 0) atomic_add_vector(plane + offset, grad * weight);
        });
    }

    // Adds the gradient by the position to `totals`, and returns the sample, which it has had to read anyway.
    template <int VEC, typename T>
    __device__ Vector<S, VEC> differentiate(const T* plane, const Index* stride, const Vector<S, VEC>& grad,
                                            S (&totals)[RANK]) const {
        Vector<S, VEC> sample = {};
        each(stride, [&](Index offset, S weight, const S* slopes) {
            const Vector<S, VEC> values = load_vector<VEC>(plane + offset);
            const S along_grad = dot(values, grad);
            sample += values * weight;
#pragma unroll
            for (int axis = 0; axis < RANK; ++axis) totals[axis] += along_grad * slopes[axis];
        });
        return sample;
    }
};

// The channels that a thread samples together, so that their loads overlap. Large footprints have loads enough.
template <int RANK, int TAPS> constexpr int CHANNELS_IN_FLIGHT = RANK * TAPS <= 4 ? 4 : 1;

// One thread's share of sampling (N, C, ...) data: one position, and a run of channels. Neighbouring threads take
// neighbouring positions, which coalesces without a change of layout.
struct ChannelRun {
    Index item, position, first_channel, stop_channel;

    __device__ ChannelRun(Index channels, const Length& positions, const Length& runs) {
        const Index length = quotient(channels + runs - 1, runs);
        item = thread_index();
        position = peel(item, positions);
        first_channel = peel(item, runs) * length;
        stop_channel = lesser(first_channel + length, channels);
    }
};
