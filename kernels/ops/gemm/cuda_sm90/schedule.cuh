// Which tiles a block works on, and over which steps of k. The tiles of a cluster count as one.
#pragma once
#include "cluster.cuh"
#include "parameters.cuh"
#include "ptx.cuh"

// Tiles are visited in groups of rows, so that neighbouring blocks share operands in the cache.
constexpr int GROUP_ROWS = 2048, GROUP_M = cdiv(GROUP_ROWS, TILE_M * CLUSTER_M);
// TMA is slow at lines beyond the edge, so a last tile is moved back to end there, and stores some of its neighbour's
// outputs again. So C must overlap no input. A load may start at any line but not at any place within one, stream-K
// would round those outputs differently, and B's block scales need the tile where it is.
constexpr bool MOVES_LAST_ROWS = A_K_MAJOR && !STREAM_K, MOVES_LAST_COLUMNS = B_K_MAJOR && !STREAM_K && !BLOCK_SCALES;

struct TileOrigin {
    int matrix, row, column;
};

struct Work {
    u32 tile;
    int first_step, end_step;

    int steps() const { return end_step - first_step; }
};

// Which worker a cluster is.
inline u32 worker_of(u32 cluster, u32 clusters) {
    // Stream-K waits for later workers. These are earlier blocks, and GPUs start blocks in order.
    if (STREAM_K) return clusters - 1 - cluster;
    if (CLUSTER_TILES != 2 || SPLIT_K > 1) return cluster;
    // Pairs are faster if every eighth is a neighbour, as if they were dealt out to the GPCs. Other sizes are slower.
    constexpr u32 GPCS = 8;
    return cluster % GPCS * (clusters / GPCS) + min(cluster % GPCS, clusters % GPCS) + cluster / GPCS;
}

// A worker is a cluster. Persistent workers take whole tiles in turn. With STREAM_K, the steps of the last, ragged
// wave and of the one before it are numbered in a row, and each worker takes an equal run of those.
struct Schedule {
    u32 last_row, last_column, down, across, tiles, steps, workers = gridDim.x / CLUSTER_SIZE;
    u32 worker = worker_of(blockIdx.x / CLUSTER_SIZE, workers);
    u32 whole_tiles = STREAM_K && tiles % workers ? (max(tiles / workers, 1u) - 1) * workers : tiles;
    u32 streamed_steps = (tiles - whole_tiles) * steps;

    Schedule(int m, int n, int k, int batch)
        : last_row(MOVES_LAST_ROWS ? max(m - TILE_M, 0) : ~0u),
          last_column(MOVES_LAST_COLUMNS ? max(n - TILE_N, 0) : ~0u),
          down(cdiv(m, TILE_M * CLUSTER_M)), across(cdiv(n, TILE_N * CLUSTER_N)), tiles(down * across * batch),
          steps(cdiv(k, TILE_K)) {}

    Work first() const {
        if (STREAM_K && !whole_tiles) return streamed_from(run_start(worker));
        const u32 split = ClusterPlace().split;
        return {worker, int(split * steps / SPLIT_K), int((split + 1) * steps / SPLIT_K)};
    }

    Work after(Work work) const {
        if (!STREAM_K || work.tile + workers < whole_tiles) return {work.tile + workers, 0, int(steps)};
        return streamed_from(work.tile < whole_tiles ? run_start(worker) : streamed_end(work.tile));
    }

    bool holds(Work work) const { return work.tile < tiles; }

    u32 run_start(u32 its_worker) const {
        return its_worker * (streamed_steps / workers) + min(its_worker, streamed_steps % workers);
    }

    u32 worker_at(u32 step) const {
        const u32 run = streamed_steps / workers, longer = streamed_steps % workers;
        return step < longer * (run + 1) ? step / (run + 1) : (step - longer) / run;
    }

    u32 streamed_end(u32 tile) const { return (tile + 1 - whole_tiles) * steps; }

    Work streamed_from(u32 step) const {
        const u32 end = run_start(worker + 1), first = step % steps;
        if (step >= end) return {tiles};
        return {whole_tiles + step / steps, int(first), int(min(steps, first + end - step))};
    }

    TileOrigin origin(u32 tile) const {
        const ClusterPlace place;
        u32 within = tile % (down * across), top = within / (GROUP_M * across) * GROUP_M;
        u32 in_group = within - top * across, height = min(down - top, (u32)GROUP_M);
        u32 row = (top + in_group % height) * CLUSTER_M + place.row;
        u32 column = in_group / height * CLUSTER_N + place.column;
        return {int(tile / (down * across)), int(min(row * TILE_M, last_row)), int(min(column * TILE_N, last_column))};
    }
};
