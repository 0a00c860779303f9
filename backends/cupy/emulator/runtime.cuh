// Just enough of CUDA to run the kernels' unmodified text on one CPU thread.
#include <link.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <ucontext.h>

#include <utility>

#define __global__ static
#define __device__
// Nothing else is thread-local, so this library's thread-local block is exactly the shared memory.
#define __shared__ static thread_local

static struct { unsigned x; } threadIdx, blockIdx;

struct __half { _Float16 value; };
static inline float __half2float(__half stored) { return float(stored.value); }
static inline __half __float2half(float value) { return {_Float16(value)}; }

struct __nv_bfloat16 { unsigned short bits; };
static inline float __bfloat162float(__nv_bfloat16 stored) { return __builtin_bit_cast(float, unsigned(stored.bits) << 16); }
static inline __nv_bfloat16 __float2bfloat16(float value) {
    const unsigned bits = __builtin_bit_cast(unsigned, value), to_even = 0x7fff + ((bits >> 16) & 1);
    return {static_cast<unsigned short>(value != value ? 0x7fff : (bits + to_even) >> 16)};
}

namespace emulator {

constexpr unsigned MOST_THREADS = 1024, STACK_BYTES = 64 * 1024;

static bool used_atomics, on_fiber, finished[MOST_THREADS];
static ucontext_t scheduler, fibers[MOST_THREADS];
static void (*body)(void**);
static void** arguments;

[[noreturn]] static void fail(const char* message) {
    fprintf(stderr, "emulated kernel: %s\n", message);
    abort();
}

// All bits set is NaN in every float type, so a read before the write shows in the result.
static void poison_shared_memory() {
    static thread_local char marker;
    static char* start;
    static size_t bytes;
    marker = 0;
    if (&marker < start || &marker >= start + bytes) {
        dl_iterate_phdr(
            [](dl_phdr_info* library, size_t, void*) {
                start = static_cast<char*>(library->dlpi_tls_data);
                for (int segment = 0; start && segment < library->dlpi_phnum; ++segment) {
                    bytes = library->dlpi_phdr[segment].p_memsz;
                    if (library->dlpi_phdr[segment].p_type == PT_TLS && &marker >= start && &marker < start + bytes) return 1;
                }
                return 0;
            },
            nullptr);
    }
    memset(start, 0xff, bytes);
}

static void start_fiber(unsigned thread) {
    static char stacks[MOST_THREADS][STACK_BYTES];
    ucontext_t& fiber = fibers[thread];
    getcontext(&fiber);
    fiber.uc_stack = {stacks[thread], 0, STACK_BYTES};
    fiber.uc_link = &scheduler;
    finished[thread] = false;
    makecontext(&fiber, [] { body(arguments), finished[threadIdx.x] = true; }, 0);
}

// Every thread runs to its next barrier in turn, until all have finished.
static void run_block_on_fibers(unsigned threads, bool reversed) {
    for (unsigned thread = 0; thread < threads; ++thread) start_fiber(thread);
    for (unsigned done = 0; done < threads;) {
        for (unsigned turn = 0; turn < threads; ++turn) {
            threadIdx.x = reversed ? threads - 1 - turn : turn;
            swapcontext(&scheduler, &fibers[threadIdx.x]);
            done += finished[threadIdx.x];
        }
        if (done && done < threads) fail("some threads of a block skipped __syncthreads()");
    }
}

// Returns whether the kernel used atomics, whose results depend on the order of threads.
static bool run(void (*kernel)(void**), void** values, unsigned blocks, unsigned threads, bool barriers, bool reversed) {
    body = kernel, arguments = values, on_fiber = barriers, used_atomics = false;
    for (unsigned block = 0; block < blocks; ++block) {
        blockIdx.x = reversed ? blocks - 1 - block : block;
        poison_shared_memory();
        if (barriers) run_block_on_fibers(threads, reversed);
        for (unsigned turn = 0; !barriers && turn < threads; ++turn) {
            threadIdx.x = reversed ? threads - 1 - turn : turn;
            kernel(values);
        }
    }
    return used_atomics;
}

// Arguments arrive as they do in cuLaunchKernel: one pointer to each.
template <typename... Parameters> static void call(void (*kernel)(Parameters...), void** values) {
    [&]<size_t... N>(std::index_sequence<N...>) {
        kernel(*static_cast<Parameters*>(values[N])...);
    }(std::index_sequence_for<Parameters...>());
}

}  // namespace emulator

static inline void __syncthreads() {
    if (!emulator::on_fiber) emulator::fail("__syncthreads() must stand in the kernel's own body");
    swapcontext(&emulator::fibers[threadIdx.x], &emulator::scheduler);
}

template <typename S> static inline S atomicAdd(S* to, S amount) {
    emulator::used_atomics = true;
    return std::exchange(*to, *to + amount);
}

template <typename T> static inline T __ldg(const T* from) { return *from; }
static inline unsigned __umulhi(unsigned a, unsigned b) { return unsigned(static_cast<unsigned long long>(a) * b >> 32); }

static inline void any_order_will_do() { emulator::used_atomics = true; }

#define EMULATE(...)                                                                                           \
    extern "C" bool launch(void** values, unsigned blocks, unsigned threads, bool barriers, bool reversed) {   \
        const auto kernel = [](void** arguments) { emulator::call(__VA_ARGS__, arguments); };                  \
        return emulator::run(kernel, values, blocks, threads, barriers, reversed);                             \
    }
