// Stream-K's fix-up. The worker that has a tile's first step owns it, and adds the others' sums in a fixed order.
// A worker's run starts within at most one tile, so each block has one slot of partial sums, and one flag.
#pragma once
#include "parameters.cuh"
#include "ptx.cuh"
#include "schedule.cuh"
#include "tiles.cuh"

struct StreamK {
    float4 *partials;
    u32 *flags;  // zero before and after a launch

    // Whether the sums are now those of the whole tile. If not, they have been handed to its owner.
    bool complete(Accum &accum, const Schedule &schedule, Work work) const {
        if (work.first_step) {
            hand_over(accum, slot(schedule.worker));
            return false;
        }
        if (work.end_step == schedule.steps) return true;
        const u32 first = schedule.worker + 1, end = schedule.worker_at(schedule.streamed_end(work.tile) - 1) + 1;
        for (u32 peer = first + threadIdx.x; peer < end; peer += CONSUMER_THREADS) {
            while (!load_acquire(flags + slot(peer))) {}
            flags[slot(peer)] = 0;
        }
        named_barrier_sync(EPILOGUE_BARRIER, CONSUMER_THREADS);
#pragma unroll(cdiv(16, FRAGMENTS))
        for (u32 peer = first; peer < end; peer++) add(accum, slot(peer));
        return true;
    }

    static u32 slot(u32 worker) { return worker * CLUSTER_TILES + ClusterPlace().tile; }

    float4 *partial(u32 slot, int fragment) const {
        return partials + (slot * FRAGMENTS * CONSUMER_THREADS + threadIdx.x) + fragment * CONSUMER_THREADS;
    }

    void hand_over(const Accum &accum, u32 slot) const {
#pragma unroll
        for (int fragment = 0; fragment < FRAGMENTS; fragment++)
            __stcg(partial(slot, fragment), fragment_of(accum, fragment));
        named_barrier_sync(EPILOGUE_BARRIER, CONSUMER_THREADS);
        if (threadIdx.x == 0) add_release(flags + slot, 1);
    }

    void add(Accum &accum, u32 slot) const {
#pragma unroll
        for (int fragment = 0; fragment < FRAGMENTS; fragment++) {
            const float4 theirs = __ldcg(partial(slot, fragment));
            float *sums = accum[4 * fragment / NUM_ACCUM] + 4 * fragment % NUM_ACCUM;
            sums[0] += theirs.x, sums[1] += theirs.y, sums[2] += theirs.z, sums[3] += theirs.w;
        }
    }
};
