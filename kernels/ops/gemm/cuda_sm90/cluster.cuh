// A cluster is CLUSTER_M × CLUSTER_N neighbouring tiles, times SPLIT_K parts of k. Its ranks count in that order.
// Blocks in one row of tiles share A, and those in one column share B.
#pragma once
#include "parameters.cuh"
#include "ptx.cuh"

constexpr int CLUSTER_TILES = CLUSTER_M * CLUSTER_N;

struct ClusterPlace {
    u32 tile = blockIdx.x % CLUSTER_TILES, row = tile % CLUSTER_M, column = tile / CLUSTER_M;
    u32 split = blockIdx.x / CLUSTER_TILES % SPLIT_K;

    u32 rank(u32 its_row, u32 its_column) const { return split * CLUSTER_TILES + its_column * CLUSTER_M + its_row; }
    u32 rank_of_split(u32 its_split) const { return its_split * CLUSTER_TILES + tile; }

    // Multicast masks, with a bit for each rank.
    u32 same_row() const { return ((1 << CLUSTER_TILES) - 1) / ((1 << CLUSTER_M) - 1) << rank(row, 0); }
    u32 same_column() const { return ((1 << CLUSTER_M) - 1) << rank(0, column); }
};
