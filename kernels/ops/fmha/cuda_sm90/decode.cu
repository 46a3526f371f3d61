// Attention for a few queries, whose time is that of reading K and V.
//
// A block has a tile of 16 rows, which go through a group's heads before they move on to later queries, and is one of
// its splits. Each of its warps has steps of keys of its own, and they share nothing until they merge their results.
#include "decode_merge.cuh"
#include "decode_warp.cuh"

extern "C" __global__ void __launch_bounds__(THREADS, 1)
    decode(Divisor tiles, Divisor tiles_a_stream, Divisor kv_heads, Divisor group, Divisor splits, int seqlen_q,
           int seqlen_k, int head_dim, int v_dim, int diagonal, const OutputBits *q, const OutputBits *k,
           const OutputBits *v, OutputBits *o, i64 q_batch, i64 q_head, i64 q_row, i64 k_batch, i64 k_head, i64 k_row,
           i64 v_batch, i64 v_head, i64 v_row, i64 o_batch, i64 o_head, i64 o_row, const int *ranges, i64 ranges_batch,
           i64 ranges_row, u64 policy, float *partials, u32 *arrivals, float exact_scale, float coarse_scale,
           float huge, float headroom) {
    extern __shared__ __align__(128) float memory[];
    const u32 split = tiles.divide(blockIdx.x).quotient, tile = blockIdx.x - split * tiles.value;
    const auto [stream, tile_of_stream] = tiles_a_stream.divide(tile);
    const auto [sequence, kv_head] = kv_heads.divide(stream);
    const int top = tile_of_stream * TILE_ROWS, warp = warp_uniform(threadIdx.x / 32);
    const int count = min(int(seqlen_q * group.value) - top, TILE_ROWS);
    const Rows rows{int(sequence), kv_head * group.value, group, top, count};
    const Problem p{seqlen_q, seqlen_k, diagonal, ranges, ranges_batch, ranges_row};
    float *const own_memory = memory + warp * WARP_FLOATS;
    Warp own{{k + sequence * k_batch + kv_head * k_head, u32(k_row), head_dim, seqlen_k, policy},
             {v + sequence * v_batch + kv_head * v_head, u32(v_row), v_dim, seqlen_k, policy},
             u32(__cvta_generic_to_shared(own_memory))};

    if (RANGES) griddep_wait();
    const Steps steps = own_steps(seen_steps(p, rows), split, splits, warp);
    if (!RANGES) own.prefetch(steps), griddep_wait();
    own.load_queries(q + sequence * q_batch, q_head, q_row, rows);
    own.attend(p, rows, {exact_scale, coarse_scale, huge, headroom}, steps);
    griddep_launch_dependents();
    leave_partial(own.accum, own.softmax, own_memory);
    __syncthreads();

    const auto store = [&](int row, int column, const Partial &whole) {
        if (column < v_dim) whole.store(o + rows.sequence * o_batch + rows.offset(row, o_head, o_row) + column);
    };
    if (splits.value == 1) return merge<WARPS, false>(memory, WARP_FLOATS, WARPS, rows.count, store);
    float *const of_tile = partials + tile * splits.value * PARTIAL_FLOATS;
    merge<WARPS, false>(memory, WARP_FLOATS, WARPS, rows.count, [&](int row, int column, const Partial &own) {
        own.leave(of_tile + split * PARTIAL_FLOATS + row * PARTIAL_LINE, column);
    });
    __syncthreads();
    if (__syncthreads_or(threadIdx.x == 0 && arrives_last(arrivals + tile, splits.value)))
        merge<SPLITS_AT_ONCE, true>(of_tile, PARTIAL_FLOATS, splits.value, rows.count, store);
}
