// The instructions that attention needs beyond those of ptx.cuh.
#pragma once
#include "parameters.cuh"
#include "ptx.cuh"

constexpr u32 WHOLE_WARP = ~0u;

// The shuffle shows the compiler that a whole warp has one value, which may then stay in a uniform register.
inline int warp_uniform(int value) { return __shfl_sync(WHOLE_WARP, value, 0); }

// Where a box starts in Q, K, V or O.
struct Corner {
    int sequence, head, row;
};

inline void tma_load_4d(u32 to, u32 barrier, const TensorMap &map, Corner at, int column) {
    asm volatile(
        "cp.async.bulk.tensor.4d.shared::cluster.global.mbarrier::complete_tx::bytes"
        " [%0], [%2, {%3, %4, %5, %6}], [%1];"
        ::"r"(to), "r"(barrier), "l"(&map), "r"(column), "r"(at.row), "r"(at.head), "r"(at.sequence) : "memory");
}

inline void tma_prefetch_4d(const TensorMap &map, Corner at, int column) {
    asm volatile("cp.async.bulk.prefetch.tensor.4d.L2.global [%0, {%1, %2, %3, %4}];"
                 ::"l"(&map), "r"(column), "r"(at.row), "r"(at.head), "r"(at.sequence) : "memory");
}

inline void tma_store_4d(u32 from, const TensorMap &map, Corner at, int column) {
    asm volatile(
        "cp.async.bulk.tensor.4d.global.shared::cta.bulk_group [%1, {%2, %3, %4, %5}], [%0];"
        "cp.async.bulk.commit_group;"
        ::"r"(from), "l"(&map), "r"(column), "r"(at.row), "r"(at.head), "r"(at.sequence) : "memory");
}

// Four 8 × 8 matrices. Each lane gives the address of one row.
inline void load_fragment(u32 *pairs, u32 row) {
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(pairs[0]), "=r"(pairs[1]), "=r"(pairs[2]), "=r"(pairs[3]) : "r"(row) : "memory");
}

// As `fence_operands`, for the registers that WGMMA takes as A.
template <int COUNT>
inline void fence_fragments(u32 (&pairs)[COUNT]) {
#pragma unroll
    for (int i = 0; i < COUNT; i++) asm volatile("" : "+r"(pairs[i])::"memory");
}

inline float exp2_approx(float x) {
    asm("ex2.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}

inline float reciprocal_approx(float x) {
    asm("rcp.approx.ftz.f32 %0, %0;" : "+f"(x));
    return x;
}
