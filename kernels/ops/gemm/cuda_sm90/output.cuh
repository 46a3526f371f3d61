// What becomes of a finished sum: alpha, the bias and the activation.
#pragma once
#include "parameters.cuh"
#include "ptx.cuh"
#include "schedule.cuh"
#include "tiles.cuh"

// The columns of B that make one of C.
constexpr int N_PER_OUTPUT = SWIGLU ? 2 : 1;

inline float times_sigmoid(float x, float argument) { return __fdividef(x, 1 + __expf(-argument)); }
inline float swiglu(float gate, float up) { return times_sigmoid(gate, gate) * up; }

inline float activate(float x) {
    // (1 + tanh u) / 2 is the sigmoid of 2u, which keeps its precision where x is negative.
    if (GELU_TANH) return times_sigmoid(x, x * (1.5957691216f + 0.0713548163f * x * x));
    return GELU ? 0.5f * x * (1 + erff(x * 0.7071067812f)) : x;
}

struct Output {
    OutputBits *c;
    int m, n;
    i64 stride, batch_stride;
    float alpha, beta;
    const OutputBits *bias;
    int bias_m, bias_n;
    i64 bias_batch;

    bool has_bias() const { return BIAS && bias; }

    // For a row and column within the tile. Those beyond the edge are never stored, so they read the edge's bias.
    const OutputBits *bias_at(TileOrigin at, int row, int column) const {
        const int top = min(at.row, m - 1), left = min(at.column, n - 1);
        const OutputBits *origin = bias + at.matrix * bias_batch + i64(top) * bias_m + i64(left) * bias_n;
        return origin + u32(min(row, m - 1 - top) * bias_m + min(column, n - 1 - left) * bias_n);
    }

    // A bias is most often one row, which can arrive while the tile is multiplied.
    void fetch_bias(TileOrigin at) const {
        if (has_bias()) prefetch(bias_at(at, 0, threadIdx.x % 128 * TILE_N / 128));
    }

    // The previous kernel may have written the bias, so it is not read through the read-only cache.
    // The FMA is spelled out so that two tiles that store one output round it alike.
    float with_bias(float sum, TileOrigin at, int row, int column) const {
        return fmaf(alpha, sum, beta * widen(*bias_at(at, row, column)));
    }
};
