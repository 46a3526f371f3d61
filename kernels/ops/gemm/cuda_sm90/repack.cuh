// TMA loads only rows that start on multiples of 16 bytes. An operand with other rows is first copied into scratch
// memory, by the same launch.
#pragma once
#include "parameters.cuh"
#include "ptx.cuh"

// One operand's way there. A line is a row or a column, whichever is contiguous, and is padded to whole chunks.
struct Repacking {
    static constexpr u32 CHUNK = 8, IN_FLIGHT = 4;

    const unsigned short *from;
    uint4 *to;
    i64 stride, batch_stride;
    u32 width, lines, chunks_a_line, chunks;

    void copy(u32 part, u32 parts) const {
        constexpr u32 AT_ONCE = IN_FLIGHT * THREADS;
        for (u32 first = part * AT_ONCE + threadIdx.x; first < chunks; first += parts * AT_ONCE) {
            uint4 values[IN_FLIGHT];
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++) values[i] = load(min(first + i * THREADS, chunks - 1));
#pragma unroll
            for (u32 i = 0; i < IN_FLIGHT; i++)
                if (first + i * THREADS < chunks) to[first + i * THREADS] = values[i];
        }
    }

    // TMA never reads the padding, so that repeats the line's last element.
    uint4 load(u32 chunk) const {
        const u32 line = chunk / chunks_a_line, start = chunk % chunks_a_line * CHUNK;
        const unsigned short *source = from + line / lines * batch_stride + line % lines * stride;
        const auto pair = [&](u32 at) { return source[min(at, width - 1)] | source[min(at + 1, width - 1)] << 16; };
        return make_uint4(pair(start), pair(start + 2), pair(start + 4), pair(start + 6));
    }
};

// They are zero before and after a launch.
struct RepackCounters {
    u32 claimed, copied, passed;
};

// Blocks claim parts until none is left, so nobody waits for a block that has not started. `part` is shared memory.
inline void repack(const Repacking &a, const Repacking &b, u32 parts, RepackCounters *counters, u32 &part) {
    griddep_wait();
    if (threadIdx.x == 0) part = atomicAdd(&counters->claimed, 1);
    __syncthreads();
    while (part < parts) {
        a.copy(part, parts), b.copy(part, parts);
        fence_proxy_async_global();
        __syncthreads();
        if (threadIdx.x == 0) add_release(&counters->copied, 1), part = atomicAdd(&counters->claimed, 1);
        __syncthreads();
    }
    if (threadIdx.x == 0) {
        while (load_acquire(&counters->copied) < parts) {}
        if (atomicAdd(&counters->passed, 1) == gridDim.x - 1) *counters = {};
    }
    __syncthreads();
    fence_proxy_async_global(), fence_proxy_async();
}
