// Sums over all axes but one.
#include "common.cuh"

// values is (outer, channel, inner). For each channel, `parts` split the outer axis and `lanes` the inner one.
// There is one lane, or whole warps of them.
template <typename T>
__global__ void channel_sums(Index count, Tensor<const T> values, Tensor<Sum<T>> sums, Length lanes, Index parts) {
    Index part = thread_index();
    if (part >= count) return;
    const Index lane = peel(part, lanes), channel = peel(part, values.size[1]);
    Sum<T> total = 0;
    for (Index inner = lane; inner < values.size[2]; inner += lanes) {
#pragma unroll 4
        for (Index outer = part; outer < values.size[0]; outer += parts) total += read(values.at(outer, channel, inner));
    }
    if (lanes == 1) atomicAdd(sums.at(channel), total);
    else atomic_add_warp(sums.at(channel), total);
}
