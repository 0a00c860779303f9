// Copies between any two layouts, converting between a storage type and its sum type.
#include "common.cuh"

// The host merges axes and puts the innermost first, so most copies peel only one or two.
template <typename T, typename U>
__global__ void copy(Index count, Tensor<const T> from, Tensor<U> to) {
    Index flat = thread_index(), source = 0, target = 0;
    if (flat >= count) return;
#pragma unroll
    for (int axis = 0; axis < MAX_AXES; ++axis) {
        if (flat == 0) break;
        const Index position = peel(flat, to.size[axis]);
        source += position * from.stride[axis];
        target += position * to.stride[axis];
    }
    store(to.data + target, widen(from.data[source]));
}

constexpr int TILE = 32;

// For three axes of which `to` is dense along the first and `from` along the second. One block moves one tile through
// shared memory, so that both sides are coalesced.
template <typename T, typename U>
__global__ void copy_transposed(Index count, Tensor<const T> from, Tensor<U> to) {
    __shared__ Sum<T> tile[TILE][TILE + 1];  // The spare column keeps a column's elements in different banks.
    Index item = blockIdx.x;
    const Index first_a = peel(item, (to.size[0] + TILE - 1) / TILE) * TILE;
    const Index first_b = peel(item, (to.size[1] + TILE - 1) / TILE) * TILE;
    const unsigned lane = threadIdx.x % TILE, first_row = threadIdx.x / TILE;
    for (unsigned row = first_row; row < TILE; row += BLOCK / TILE) {
        const Index a = first_a + row, b = first_b + lane;
        if (a < to.size[0] && b < to.size[1]) tile[row][lane] = widen(*from.at(a, b, item));
    }
    __syncthreads();
    for (unsigned row = first_row; row < TILE; row += BLOCK / TILE) {
        const Index a = first_a + lane, b = first_b + row;
        if (a < to.size[0] && b < to.size[1]) store(to.at(a, b, item), tile[lane][row]);
    }
}
