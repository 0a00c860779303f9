// Copies between any two layouts, converting between a storage type and its sum type.
#include "common.cuh"

// A thread copies this many elements, `spacing` apart along the outermost axis.
constexpr int COPIES = 4;

// The host merges axes. It puts the inner ones first, innermost first, and the outermost last.
template <typename T, typename U>
__global__ void copy(Index count, Tensor<const T> from, Tensor<U> to, Index inner_axes, Index spacing) {
    constexpr int OUTERMOST = MAX_AXES - 1;
    Index outer = thread_index(), source = 0, target = 0;
    if (outer >= count) return;
#pragma unroll
    for (int axis = 0; axis < OUTERMOST; ++axis) {
        if (axis == inner_axes) break;
        const Index position = peel(outer, to.size[axis]);
        source += position * from.stride[axis];
        target += position * to.stride[axis];
    }
    Sum<T> values[COPIES];
#pragma unroll
    for (int k = 0; k < COPIES; ++k) {
        const Index position = lesser(outer + k * spacing, to.size[OUTERMOST] - 1);
        values[k] = read(from.data + (source + position * from.stride[OUTERMOST]));
    }
#pragma unroll
    for (int k = 0; k < COPIES; ++k) {
        const Index position = outer + k * spacing;
        if (position < to.size[OUTERMOST]) store(to.data + (target + position * to.stride[OUTERMOST]), values[k]);
    }
}

constexpr int TILE = 32;

// For up to four axes, of which `to` is dense along the first and `from` along the second. One block moves one tile
// through shared memory, so that both sides are coalesced.
template <typename T, typename U>
__global__ void copy_transposed(Index count, Tensor<const T> from, Tensor<U> to, Length tiles_a, Length tiles_b) {
    __shared__ Sum<T> tile[TILE][TILE + 1];  // The spare column keeps a column's elements in different banks.
    constexpr int ROWS_AT_ONCE = BLOCK / TILE;
    Index item = Index(blockIdx.x);
    const Index first_a = peel(item, tiles_a) * TILE, first_b = peel(item, tiles_b) * TILE;
    const Index part = peel(item, to.size[2]);
    const int lane = int(threadIdx.x % TILE), first_row = int(threadIdx.x / TILE);
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; ++turn) {
        const int row = first_row + turn * ROWS_AT_ONCE;
        const Index a = first_a + row, b = first_b + lane;
        tile[row][lane] = read(from.at(lesser(a, to.size[0] - 1), lesser(b, to.size[1] - 1), part, item));
    }
    __syncthreads();
#pragma unroll
    for (int turn = 0; turn < TILE / ROWS_AT_ONCE; ++turn) {
        const int row = first_row + turn * ROWS_AT_ONCE;
        const Index a = first_a + lane, b = first_b + row;
        if (a < to.size[0] && b < to.size[1]) store(to.at(a, b, part, item), tile[lane][row]);
    }
}
