// The fp32 factors that 8-bit inputs come with.
#pragma once
#include "parameters.cuh"
#include "ptx.cuh"
#include "schedule.cuh"
#include "tiles.cuh"

// Strides are in elements, and 0 repeats a factor along that axis.
struct Scales {
    const float *a, *b;
    int a_row, a_depth, b_column, b_depth;
    int m, n, k;

    // What lies beyond an edge is zero or is never stored, so it takes the edge's factor.
    const float *of_a(int row) const { return a + i64(min(row, m - 1)) * a_row; }
    const float *of_b(int column) const {
        return b + i64(min(column, n - 1) / (BLOCK_SCALES ? SCALE_BLOCK : 1)) * b_column;
    }
};

// --- A factor for each row of A and each column of B. They are applied once, to the finished sums.

inline void prefetch_row_scales(const Scales &scales, TileOrigin at) {
    prefetch(scales.of_a(at.row + threadIdx.x % 128 * TILE_M / 128));
    prefetch(scales.of_b(at.column + threadIdx.x % 128 * TILE_N / 128));
}

inline void apply_row_scales(Accum &accum, const Scales &scales, TileOrigin at, int m_offset) {
#pragma unroll
    for (int sum = 0; sum < NUM_ACCUM; sum++)
#pragma unroll
        for (int m_iter = 0; m_iter < M_ITERS; m_iter++) {
            const AccumCoord p(m_offset, m_iter, sum);
            accum[m_iter][sum] *= *scales.of_a(at.row + p.row) * *scales.of_b(at.column + p.column);
        }
}

// --- A factor for each 1 × 128 of A and each 128 × 128 of B. A slice is one such block deep, so they travel
// through the ring with it: the tile's TILE_M factors of A, and then its B_BLOCKS factors of B.

constexpr int B_BLOCKS = cdiv(TILE_N, SCALE_BLOCK);
static_assert(!BLOCK_SCALES || (SLICE_K == SCALE_BLOCK && (SCALE_BLOCK % TILE_N == 0 || TILE_N % SCALE_BLOCK == 0)),
              "a tile must lie within one block of B, or cover whole ones");

inline void load_block_scales(PipelineState &stage, const Scales &scales, TileOrigin at, Work work) {
    constexpr int FACTORS = TILE_M + B_BLOCKS, EACH = cdiv(FACTORS, BLOCK_SCALES ? SCALE_THREADS : FACTORS);
    const int thread = threadIdx.x - (THREADS - SCALE_THREADS), last_block = (scales.k - 1) / SCALE_BLOCK;
    const float *sources[EACH];
#pragma unroll
    for (int i = 0, factor = thread; i < EACH; i++, factor += SCALE_THREADS)
        sources[i] = factor < TILE_M ? scales.of_a(at.row + factor)
                                     : scales.of_b(at.column + (factor - TILE_M) * SCALE_BLOCK);
#pragma unroll 1
    for (int step = work.first_step; step < work.end_step; step++, stage.advance()) {
        mbarrier_wait(stage.empty(), stage.parity ^ 1);
#pragma unroll
        for (int slice = 0; slice < SLICES; slice++)
#pragma unroll
            for (int i = 0, factor = thread; i < EACH; i++, factor += SCALE_THREADS) {
                const i64 block = min(step * SLICES + slice, last_block);
                const float *source = sources[i] + block * (factor < TILE_M ? scales.a_depth : scales.b_depth);
                if (factor < FACTORS) cp_async_4(stage.scales(slice) + 4 * factor, source);
            }
        cp_async_mbarrier_arrive(stage.full());
    }
}

// The products of the two factors that a thread's sums of one WGMMA need.
struct BlockFactors {
    static constexpr int COUNT = SWAP_AB ? NUM_ACCUM / 2 : 2 * B_BLOCKS;
    float values[COUNT];

    BlockFactors(u32 scales, int m_offset, int m_iter) {
        if (!BLOCK_SCALES) return;
        const u32 of_b = scales + 4 * TILE_M;
        const float shared = SWAP_AB ? load_shared(of_b + 4 * ((m_offset + 64 * m_iter) / SCALE_BLOCK)) : 0;
#pragma unroll
        for (int i = 0; i < COUNT; i++) {
            const AccumCoord p(m_offset, m_iter, SWAP_AB ? i / 2 * 4 + i % 2 : i % 2 * 2);
            values[i] = load_shared(scales + 4 * p.row) * (SWAP_AB ? shared : load_shared(of_b + 4 * (i / 2)));
        }
    }
    float of(int sum) const {
        return BLOCK_SCALES ? values[SWAP_AB ? sum / 4 * 2 + sum % 2 : sum / 64 * 2 + sum / 2 % 2] : 1;
    }
};
