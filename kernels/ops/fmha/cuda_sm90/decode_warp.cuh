// One warp of the decode kernel. It copies its own steps of K and V into its own ring, so it waits for no other.
#pragma once
#include "softmax.cuh"

constexpr int TILE_ROWS = 16, WARPS = THREADS / 32;
// Lines are padded so that the eight which ldmatrix reads together lie in different banks.
constexpr int K_LINE = 2 * (TILE_D + 8), V_LINE = 2 * (TILE_V + 8), STAGE_BYTES = TILE_N * (K_LINE + V_LINE);
constexpr int WARP_FLOATS = STAGES * STAGE_BYTES / sizeof(float);
static_assert(TILE_D % 16 == 0 && TILE_V % 16 == 0, "the tile does not suit mma.sync");
static_assert(STAGES > 1, "it takes two stages or more");
static_assert(WARPS * STAGES * STAGE_BYTES <= SHARED_BYTES, "too little shared memory");

// A tile's rows. Those from `count` on are padding.
struct Rows {
    int sequence;
    u32 first_head;
    const Divisor &group;
    int top, count;

    // Where a row is within its sequence, in Q or O.
    i64 offset(int row, i64 head_stride, i64 query_stride) const {
        const auto [query, head] = group.divide(top + row);
        return (first_head + head) * head_stride + query * query_stride;
    }
};

inline int own_query(const Rows &rows, int row) { return rows.group.divide(rows.top + lane() / 4 + 8 * row).quotient; }

struct Steps {
    int first, end;
};

// The steps in which some row sees a key.
inline Steps seen_steps(const Problem &p, const Rows &rows) {
    if (!RANGES) return {0, cdiv(p.keys_seen(rows.group.divide(rows.top + TILE_ROWS - 1).quotient), TILE_N)};
    int start = p.seqlen_k, stop = 0;
#pragma unroll
    for (int row = 0; row < 2; row++)
        if (const Mask::Row keys(p, rows, row); keys.start < keys.stop)
            start = min(start, keys.start), stop = max(stop, keys.stop);
    start = __reduce_min_sync(WHOLE_WARP, start), stop = __reduce_max_sync(WHOLE_WARP, stop);
    return {start / TILE_N, cdiv(stop, TILE_N)};
}

// A split gets one unbroken run of the steps, which memory delivers faster, and its warps take turns in it.
inline Steps own_steps(Steps seen, u32 split, const Divisor &splits, int warp) {
    const int run = splits.divide(max(seen.end - seen.first, 0) + splits.value - 1).quotient;
    const int first = seen.first + split * run;
    return {first + warp, min(first + run, seen.end)};
}

// One head of K or V, padded to WIDTH.
template <int WIDTH>
struct Cache {
    const OutputBits *base;
    u32 stride;
    int size, keys;
    u64 policy;

    // Gives `use` each of this lane's 16 bytes of a step: their place in a stage, their source, and whether they exist.
    template <typename Use>
    void for_each_chunk(int step, Use use) const {
        constexpr u32 CHUNKS = WIDTH / 8;
        const char *from = (const char *)(base + i64(step * TILE_N) * stride);
        const int lines = keys - step * TILE_N;
#pragma unroll
        for (u32 first = 0; first < TILE_N * CHUNKS; first += 32) {
            // The second forms let the compiler see that a lane keeps to one column.
            const int line = 32 % CHUNKS ? (first + lane()) / CHUNKS : first / CHUNKS + lane() / CHUNKS;
            const int column = (32 % CHUNKS ? first + lane() : lane()) % CHUNKS * 8;
            const bool exists = line < (column < size ? lines : 0);
            use(2 * (line * (WIDTH + 8) + column), from + 2 * (line * stride + column), exists);
        }
    }

    void copy(u32 to, int step) const {
        for_each_chunk(step, [&](u32 place, const char *from, bool exists) {
            cp_async_16(to + place, from, exists, policy);
        });
    }

    void prefetch(int step) const {
        for_each_chunk(step, [](u32, const char *from, bool exists) { exists ? prefetch_l2(from) : void(); });
    }
};

struct Warp {
    const Cache<TILE_D> k;
    const Cache<TILE_V> v;
    const u32 ring;

    u32 queries[TILE_D / 4];
    Accum accum = {};
    Softmax softmax;

    void load_queries(const OutputBits *q, i64 head_stride, i64 query_stride, const Rows &rows) {
#pragma unroll
        for (int half = 0; half < 2; half++) {
            const int row = lane() / 4 + 8 * half, size = row < rows.count ? k.size : 0;
            const u32 *pairs = (const u32 *)(q + rows.offset(row, head_stride, query_stride)) + lane() % 4;
#pragma unroll
            for (int chunk = 0; chunk < TILE_D / 8; chunk++)
                queries[2 * chunk + half] = 8 * chunk < size ? pairs[4 * chunk] : 0;
        }
    }

    // Unlike a copy, this is safe while the previous kernel may still be writing K and V.
    void prefetch(Steps steps) const {
        if (steps.first < steps.end) k.prefetch(steps.first), v.prefetch(steps.first);
    }

    void request(u32 stage, int step, int end) const {
        // Before CUDA 13.4, ptxas makes an illegal instruction of a copy with a cache policy whose destination is
        // partly in a uniform register. This shuffle changes nothing, and hides that all lanes have one value.
        stage = __shfl_sync(WHOLE_WARP, stage + lane(), lane()) - lane();
        if (step < end) k.copy(stage, step), v.copy(stage + TILE_N * K_LINE, step);
        cp_async_commit();
    }

    void attend(const Problem &p, const Rows &rows, const Scale &scale, Steps steps) {
        const auto [first, end] = steps;
#pragma unroll 1
        for (int index = 0; index < STAGES; index++) request(ring + index * STAGE_BYTES, first + index * WARPS, end);
        Mask mask;
        mask.begin(p, rows), softmax.begin(scale);
#pragma unroll 1
        for (int step = first, index = 0; step < end; step += WARPS, index = index + 1 == STAGES ? 0 : index + 1) {
            const u32 stage = ring + index * STAGE_BYTES;
            cp_async_wait<STAGES - 1>();
            __syncwarp();
            Scores scores = {};
            add_scores(scores, stage);
            mask.apply(scores, p, rows, step);
            if (softmax.raise_peaks<false>(scores, scale)) softmax.rescale(accum);
            softmax.exponentiate<0, TILE_N / 2>(scores);
            add_values(scores, stage + TILE_N * K_LINE);
            __syncwarp();
            request(stage, step + STAGES * WARPS, end);
        }
    }

    void add_scores(Scores &scores, u32 keys) const {
        const u32 own = keys + (lane() % 8 + lane() / 16 * 8) * K_LINE + lane() / 8 % 2 * 16;
#pragma unroll
        for (int depth = 0; depth < TILE_D; depth += 16)
#pragma unroll
            for (int key = 0; key < TILE_N; key += 16) {
                u32 pairs[4];
                load_fragment(pairs, own + key * K_LINE + 2 * depth);
                mma(scores + key / 2, queries + depth / 4, pairs);
                mma(scores + key / 2 + 4, queries + depth / 4, pairs + 2);
            }
    }

    void add_values(const Scores &weights, u32 values) {
        const u32 own = values + lane() % 16 * V_LINE + lane() / 16 * 16;
#pragma unroll
        for (int key = 0; key < TILE_N; key += 16) {
            u32 rounded[4], pairs[4];
#pragma unroll
            for (int i = 0; i < 4; i++) rounded[i] = pack(weights[key / 2 + 2 * i], weights[key / 2 + 2 * i + 1]);
#pragma unroll
            for (int column = 0; column < TILE_V; column += 16) {
                load_fragment_transposed(pairs, own + key * V_LINE + 2 * column);
                mma(accum + column / 2, rounded, pairs), mma(accum + column / 2 + 4, rounded, pairs + 2);
            }
        }
    }
};
