// Affine grids, and sampling at a grid. Positions are numbered row-major, and components run x first.
#include "sampling.cuh"

// The normalised centre of output position `flat`, followed by 1.
template <int RANK, typename S>
__device__ void homogeneous_point(Index flat, const Axes& size, bool align_corners, S (&point)[RANK + 1]) {
#pragma unroll
    for (int component = 0; component < RANK; ++component) {
        const Length& length = size[2 - component];
        point[component] = S(2 * peel(flat, length) + 1 - length) / S(greater(length - align_corners, 1));
    }
    point[RANK] = 1;
}

template <int RANK, typename T>
__device__ Sum<T> transform(const Tensor<const T>& theta, Index item, int component, const Sum<T> (&point)[RANK + 1]) {
    Sum<T> total = 0;
#pragma unroll
    for (int column = 0; column <= RANK; ++column) total += read(theta.at(item, component, column)) * point[column];
    return total;
}

// grid is (N, positions, RANK).
// variants: RANK = 2, 3
template <typename T, int RANK>
__global__ void affine_grid(Index count, Tensor<const T> theta, Tensor<T> grid, Axes size, bool align_corners) {
    Index item = thread_index();
    if (item >= count) return;
    const Index position = peel(item, grid.size[1]);
    Sum<T> point[RANK + 1];
    homogeneous_point<RANK>(position, size, align_corners, point);
#pragma unroll
    for (int c = 0; c < RANK; ++c) store(grid.at(item, position, c), transform<RANK>(theta, item, c, point));
}

// Whole warps, `lanes` threads in all, share the positions of one item.
// variants: RANK = 2, 3
template <typename T, int RANK>
__global__ void affine_grid_backward(Index count, Tensor<const T> grad, Tensor<Sum<T>> dtheta, Length lanes, Axes size,
                                     bool align_corners) {
    Index item = thread_index();
    if (item >= count) return;
    Sum<T> totals[RANK][RANK + 1] = {};
    for (Index position = peel(item, lanes); position < grad.size[1]; position += lanes) {
        Sum<T> point[RANK + 1];
        homogeneous_point<RANK>(position, size, align_corners, point);
#pragma unroll
        for (int c = 0; c < RANK; ++c) {
            const Sum<T> incoming = read(grad.at(item, position, c));
#pragma unroll
            for (int column = 0; column <= RANK; ++column) totals[c][column] += incoming * point[column];
        }
    }
#pragma unroll
    for (int c = 0; c < RANK; ++c) {
#pragma unroll
        for (int column = 0; column <= RANK; ++column) atomic_add_warp(dtheta.at(item, c, column), totals[c][column]);
    }
}

// The positions come from `grid` or, if that is absent, straight from the affine map `theta`.
template <typename T, int RANK, int TAPS> struct GridSample : ChannelRun {
    using S = Sum<T>;
    S pixels_per_unit[RANK];
    Footprint<S, RANK, TAPS> footprint;

    __device__ GridSample(const Tensor<const T>& x, const Tensor<const T>& grid, const Tensor<const T>& theta,
                          const Length& positions, const Axes& size, const Length& runs, Index outside,
                          bool align_corners)
        : ChannelRun(x.size[1], positions, runs) {
        S point[RANK + 1] = {};
        if (!grid.data) homogeneous_point<RANK>(position, size, align_corners, point);
#pragma unroll
        for (int axis = 0; axis < RANK; ++axis) {
            const Index length = x.size[2 + axis];
            const S component = grid.data ? widen(*grid.at(item, position, RANK - 1 - axis))
                                          : transform<RANK>(theta, item, RANK - 1 - axis, point);
            pixels_per_unit[axis] = S(length - align_corners) / 2;
            footprint.along[axis] = make_taps<TAPS>(component * pixels_per_unit[axis] + S(length - 1) / 2, length, outside);
        }
    }
};

// y is (N, C, positions).
// variants: RANK, TAPS = (2, 1), (2, 2), (2, 4), (3, 1), (3, 2)
template <typename T, int RANK, int TAPS>
__global__ void grid_sample(Index count, Tensor<const T> x, Tensor<const T> grid, Tensor<const T> theta, Tensor<T> y,
                            Axes size, Length runs, Index outside, bool align_corners) {
    if (thread_index() >= count) return;
    const GridSample<T, RANK, TAPS> at(x, grid, theta, y.size[2], size, runs, outside, align_corners);
#pragma unroll CHANNELS_IN_FLIGHT<RANK, TAPS>
    for (Index c = at.first_channel; c < at.stop_channel; ++c) {
        store_vector(y.at(at.item, c, at.position), at.footprint.template gather<1>(x.at(at.item, c), x.stride + 2));
    }
}

// variants: RANK, TAPS = (2, 1), (2, 2), (2, 4), (3, 1), (3, 2)
template <typename T, int RANK, int TAPS>
__global__ void grid_sample_backward(Index count, Tensor<const T> grad, Tensor<const T> x, Tensor<const T> grid,
                                     Tensor<const T> theta, Tensor<Sum<T>> dx, Tensor<Sum<T>> dgrid, Axes size,
                                     Length runs, Index outside, bool align_corners) {
    if (thread_index() >= count) return;
    const GridSample<T, RANK, TAPS> at(x, grid, theta, grad.size[2], size, runs, outside, align_corners);
    Sum<T> slopes[RANK] = {};
    for (Index c = at.first_channel; c < at.stop_channel; ++c) {
        const auto incoming = load_vector<1>(grad.at(at.item, c, at.position));
        at.footprint.scatter(dx.at(at.item, c), dx.stride + 2, incoming);
        if (TAPS > 1) at.footprint.differentiate(x.at(at.item, c), x.stride + 2, incoming, slopes);
    }
#pragma unroll
    for (int axis = 0; TAPS > 1 && axis < RANK; ++axis) {
        atomicAdd(dgrid.at(at.item, at.position, RANK - 1 - axis), slopes[axis] * at.pixels_per_unit[axis]);
    }
}
