// Types that every kernel shares. planning/launch.py builds the same structs on the host.
#pragma once
#ifdef __CUDACC__  // The emulator brings its own.
#include <cuda_bf16.h>
#include <cuda_fp16.h>
// Tells the emulator that threads may overwrite each other, and that any of their values will do.
__device__ inline void any_order_will_do() {}
#endif

using Long = long long;
// Sizes and offsets. Each kernel is compiled for both widths, and the host takes 32 bits where all of them are small.
#if INDEX_BITS == 32
using Index = int;
#else
using Index = Long;
#endif

constexpr int BLOCK = 256;
[[maybe_unused]] constexpr int WARP = 32;
constexpr int MAX_AXES = 6;

// A number that the host has prepared to be divided by, as a GPU has no instruction for that.
struct Length {
    Index value;
    unsigned multiplier, shift;

    __device__ operator Index() const { return value; }
};

// Of a number that is not negative.
__device__ inline Index quotient(Index number, const Length& divisor) {
#if INDEX_BITS == 32
    return Index((__umulhi(unsigned(number), divisor.multiplier) + unsigned(number)) >> divisor.shift);
#else
    return number / divisor.value;
#endif
}

template <typename T> struct SumType { using type = float; };
template <> struct SumType<double> { using type = double; };
// The type of sums and coordinates for data stored as T.
template <typename T> using Sum = typename SumType<T>::type;

template <typename T> struct Tensor {
    T* data;  // null for an absent tensor
    Length size[MAX_AXES];
    Index stride[MAX_AXES];

    // Axes that are left out are taken at 0.
    __device__ T* at(Index a = 0, Index b = 0, Index c = 0, Index d = 0, Index e = 0, Index f = 0) const {
        return data + (a * stride[0] + b * stride[1] + c * stride[2] + d * stride[3] + e * stride[4] + f * stride[5]);
    }
};

// A tensor whose last axis is accessed VEC elements at a time. The host checks that it is dense and aligned.
template <typename T> using Packed = Tensor<T>;

// One value for each of depth, height and width.
struct Axes {
    Length along[3];
    __device__ const Length& operator[](int axis) const { return along[axis]; }
};

struct Point {
    Index along[3];
    __device__ Index operator[](int axis) const { return along[axis]; }
};

__device__ inline float widen(__half value) { return __half2float(value); }
__device__ inline float widen(__nv_bfloat16 value) { return __bfloat162float(value); }
__device__ inline float widen(float value) { return value; }
__device__ inline double widen(double value) { return value; }

// For memory that the kernel does not write. The compiler may then start the load ahead of earlier stores.
template <typename T> __device__ Sum<T> read(const T* from) { return widen(__ldg(from)); }

__device__ inline void store(__half* to, float value) { *to = __float2half(value); }
__device__ inline void store(__nv_bfloat16* to, float value) { *to = __float2bfloat16(value); }
__device__ inline void store(float* to, float value) { *to = value; }
__device__ inline void store(double* to, double value) { *to = value; }

template <typename T, int VEC> struct alignas(sizeof(T) * VEC < 16 ? sizeof(T) * VEC : 16) Vector {
    T part[VEC];
};

template <int VEC, typename T> __device__ Vector<Sum<T>, VEC> load_vector(const T* from) {
    Vector<Sum<T>, VEC> wide;
    if constexpr (VEC == 1) {
        wide.part[0] = read(from);
    } else {
        const Vector<T, VEC> stored = *reinterpret_cast<const Vector<T, VEC>*>(from);
#pragma unroll
        for (int v = 0; v < VEC; ++v) wide.part[v] = widen(stored.part[v]);
    }
    return wide;
}

template <typename T, int VEC> __device__ void store_vector(T* to, const Vector<Sum<T>, VEC>& wide) {
    Vector<T, VEC> stored;
#pragma unroll
    for (int v = 0; v < VEC; ++v) store(&stored.part[v], wide.part[v]);
    *reinterpret_cast<Vector<T, VEC>*>(to) = stored;
}

template <typename S, int VEC> __device__ void atomic_add_vector(S* to, const Vector<S, VEC>& amount) {
#if __CUDA_ARCH__ >= 900 && __CUDACC_VER_MAJOR__ * 100 + __CUDACC_VER_MINOR__ >= 1201
    if constexpr (VEC == 4 && sizeof(S) == 4) {
        atomicAdd(reinterpret_cast<float4*>(to), *reinterpret_cast<const float4*>(&amount));
    } else
#endif
    {
#pragma unroll
        for (int v = 0; v < VEC; ++v) atomicAdd(to + v, amount.part[v]);
    }
}

// Every thread of the warp must call it, with the same address. The emulator has no warps, and adds one by one.
template <typename S> __device__ void atomic_add_warp(S* to, S amount) {
#ifdef __CUDACC__
#pragma unroll
    for (int distance = WARP / 2; distance; distance /= 2) amount += __shfl_down_sync(~0u, amount, distance);
    if (threadIdx.x % WARP) return;
#endif
    atomicAdd(to, amount);
}

// Tells the host that the data is invalid.
__device__ inline void sound(const Tensor<Long>& alarm) { *alarm.data = 1; }

template <typename S, int VEC> __device__ Vector<S, VEC> operator*(Vector<S, VEC> values, S factor) {
#pragma unroll
    for (int v = 0; v < VEC; ++v) values.part[v] *= factor;
    return values;
}

template <typename S, int VEC> __device__ void operator+=(Vector<S, VEC>& sums, const Vector<S, VEC>& values) {
#pragma unroll
    for (int v = 0; v < VEC; ++v) sums.part[v] += values.part[v];
}

template <typename S, int VEC> __device__ S dot(const Vector<S, VEC>& left, const Vector<S, VEC>& right) {
    S total = 0;
#pragma unroll
    for (int v = 0; v < VEC; ++v) total += left.part[v] * right.part[v];
    return total;
}

__device__ inline Index thread_index() { return Index(blockIdx.x) * BLOCK + Index(threadIdx.x); }

// Takes the innermost coordinate off a flat index.
__device__ inline Index peel(Index& flat, const Length& size) {
    const Index rest = quotient(flat, size), inner = flat - rest * size;
    flat = rest;
    return inner;
}

__device__ inline Point peel(Index& flat, const Axes& size) {
    Point position;
#pragma unroll
    for (int axis = 2; axis >= 0; --axis) position.along[axis] = peel(flat, size[axis]);
    return position;
}

// The spatial size of an (N, C, D, H, W) tensor.
template <typename T> __device__ Axes spatial(const Tensor<T>& x) { return {{x.size[2], x.size[3], x.size[4]}}; }

// As unsigned numbers, so that it is one comparison.
__device__ inline bool within(Index position, Index length) {
#if INDEX_BITS == 32
    return unsigned(position) < unsigned(length);
#else
    return static_cast<unsigned long long>(position) < static_cast<unsigned long long>(length);
#endif
}


__device__ inline Index lesser(Index a, Index b) { return a < b ? a : b; }
__device__ inline Index greater(Index a, Index b) { return a > b ? a : b; }
__device__ inline Index clamp_index(Index value, Index low, Index high) { return lesser(greater(value, low), high); }

__device__ inline Index wrap(Index value, Index period) {
    const Index rest = value % period;
    return rest < 0 ? rest + period : rest;
}
