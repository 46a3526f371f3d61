/* The C GEMM. Each configuration is this one file with other constants.
 *
 * TILE_M x TILE_N sums stay in vector registers while TILE_K terms are added to them. BLOCK_M and
 * BLOCK_N order the tiles so that operands stay in cache. One of PACKED, DOT and AXPY is defined.
 */
#include <math.h>
#include <stdint.h>
#include <string.h>

#define ARGUMENT(type, index) (*(type *)arguments[index])
#define MIN(x, y) ((x) < (y) ? (x) : (y))
#define UNROLLED _Pragma("GCC unroll 32") for
#define VECTORS (TILE_N / VECTOR_WIDTH)

typedef float vector __attribute__((vector_size(4 * VECTOR_WIDTH), aligned(4), may_alias));

typedef struct {
    const float *a, *b, *bias;
    float *c, *scratch;
    int64_t m, n, k, c_stride, bias_m, bias_n;
    float alpha, beta;
} Problem;

static inline const float *a_at(const Problem *p, int64_t row, int64_t depth) {
    return p->a + (A_ROW_MAJOR ? row * p->k + depth : depth * p->m + row);
}

static inline const float *b_at(const Problem *p, int64_t depth, int64_t column) {
    return p->b + (B_ROW_MAJOR ? depth * p->n + column : column * p->k + depth);
}

/* Adds a tile of sums to C. The first pass along k replaces C and brings in the bias. */
static inline void accumulate(const Problem *p, float sums[TILE_M][TILE_N], int64_t row, int64_t column,
                              int first) {
    const int64_t rows = MIN(TILE_M, p->m - row), columns = MIN(TILE_N, p->n - column);
    const float alpha = p->alpha;
    for (int64_t i = 0; i < rows; i++) {
        float *c = p->c + (row + i) * p->c_stride + column;
        int64_t j = 0;
        for (; j + VECTOR_WIDTH <= columns; j += VECTOR_WIDTH)
            *(vector *)(c + j) = alpha * *(vector *)&sums[i][j] + (first ? (vector){0} : *(vector *)(c + j));
        for (; j < columns; j++) c[j] = alpha * sums[i][j] + (first ? 0 : c[j]);
        if (first && p->bias)
            for (j = 0; j < columns; j++) c[j] += p->beta * p->bias[(row + i) * p->bias_m + (column + j) * p->bias_n];
    }
}

#ifndef DOT
/* Outer products of a column of A and a row of B. Row i of A starts at a[i]. */
static inline void outer_products(float sums[TILE_M][TILE_N], const float *a[TILE_M], int64_t a_step,
                                  const float *b, int64_t b_step, int64_t depth) {
    vector held[TILE_M][VECTORS];
    UNROLLED (int i = 0; i < TILE_M; i++)
        UNROLLED (int j = 0; j < VECTORS; j++) held[i][j] = (vector){0};
    for (int64_t d = 0; d < depth; d++, b += b_step)
        UNROLLED (int i = 0; i < TILE_M; i++)
            UNROLLED (int j = 0; j < VECTORS; j++) held[i][j] += a[i][d * a_step] * ((const vector *)b)[j];
    UNROLLED (int i = 0; i < TILE_M; i++)
        UNROLLED (int j = 0; j < VECTORS; j++) ((vector *)sums[i])[j] = held[i][j];
}

/* Copies `depth` rows of TILE_N columns of B into a contiguous panel, with zeros past column n. */
static void pack_b(const Problem *p, float *panel, int64_t start, int64_t depth, int64_t column) {
    const int64_t columns = MIN(TILE_N, p->n - column);
    if (columns < TILE_N) memset(panel, 0, depth * TILE_N * sizeof *panel);
    if (B_ROW_MAJOR)
        for (int64_t d = 0; d < depth; d++) memcpy(panel + d * TILE_N, b_at(p, start + d, column), columns * sizeof *panel);
    else
        for (int64_t j = 0; j < columns; j++)
            for (int64_t d = 0; d < depth; d++) panel[d * TILE_N + j] = *b_at(p, start + d, column + j);
}
#endif

#ifdef PACKED
static void multiply(const Problem *p) {
    float *a_panels = p->scratch + TILE_K * BLOCK_N, sums[TILE_M][TILE_N];
    for (int64_t left = 0; left < p->n; left += BLOCK_N)
        for (int64_t start = 0; start < p->k; start += TILE_K) {
            const int64_t depth = MIN(TILE_K, p->k - start), columns = MIN(BLOCK_N, p->n - left);
            for (int64_t j = 0; j < columns; j += TILE_N) pack_b(p, p->scratch + j * depth, start, depth, left + j);
            for (int64_t top = 0; top < p->m; top += BLOCK_M) {
                const int64_t rows = MIN(BLOCK_M, p->m - top);
                /* Rows past m repeat the last one; their sums are never stored. */
                for (int64_t i = 0; i < rows; i += TILE_M)
                    for (int64_t d = 0; d < depth; d++)
                        UNROLLED (int r = 0; r < TILE_M; r++)
                            a_panels[i * depth + d * TILE_M + r] = *a_at(p, MIN(top + i + r, p->m - 1), start + d);
                for (int64_t j = 0; j < columns; j += TILE_N)
                    for (int64_t i = 0; i < rows; i += TILE_M) {
                        const float *a[TILE_M];
                        UNROLLED (int r = 0; r < TILE_M; r++) a[r] = a_panels + i * depth + r;
                        outer_products(sums, a, TILE_M, p->scratch + j * depth, TILE_N, depth);
                        accumulate(p, sums, top + i, left + j, start == 0);
                    }
            }
        }
}
#else
#ifdef AXPY
/* B is row-major and is read in place, except for a ragged last tile. */
static inline void tile(const Problem *p, float sums[TILE_M][TILE_N], const float *a[TILE_M], int64_t start,
                        int64_t depth, int64_t column) {
    const int ragged = column + TILE_N > p->n;
    if (ragged) pack_b(p, p->scratch, start, depth, column);
    const float *b = ragged ? p->scratch : b_at(p, start, column);
    outer_products(sums, a, A_ROW_MAJOR ? 1 : p->m, b, ragged ? TILE_N : p->n, depth);
}
#else
/* A and B both run along k, so each sum is a vectorised dot product. */
static inline void tile(const Problem *p, float sums[TILE_M][TILE_N], const float *a[TILE_M], int64_t start,
                        int64_t depth, int64_t column) {
    const int64_t whole = depth - depth % VECTOR_WIDTH;
    const float *b[TILE_N];
    vector held[TILE_M][TILE_N];
    float lanes[TILE_M][TILE_N][VECTOR_WIDTH];
    UNROLLED (int j = 0; j < TILE_N; j++) {
        b[j] = b_at(p, start, MIN(column + j, p->n - 1));
        UNROLLED (int i = 0; i < TILE_M; i++) held[i][j] = (vector){0};
    }
    for (int64_t d = 0; d < whole; d += VECTOR_WIDTH)
        UNROLLED (int i = 0; i < TILE_M; i++)
            UNROLLED (int j = 0; j < TILE_N; j++) held[i][j] += *(const vector *)(a[i] + d) * *(const vector *)(b[j] + d);
    UNROLLED (int i = 0; i < TILE_M; i++)
        UNROLLED (int j = 0; j < TILE_N; j++) *(vector *)lanes[i][j] = held[i][j];
    for (int i = 0; i < TILE_M; i++)
        for (int j = 0; j < TILE_N; j++) {
            float sum = 0;
            UNROLLED (int lane = 0; lane < VECTOR_WIDTH; lane++) sum += lanes[i][j][lane];
            for (int64_t d = whole; d < depth; d++) sum += a[i][d] * b[j][d];
            sums[i][j] = sum;
        }
}
#endif

static void multiply(const Problem *p) {
    float sums[TILE_M][TILE_N];
    for (int64_t top = 0; top < p->m; top += BLOCK_M)
        for (int64_t start = 0; start < p->k; start += TILE_K)
            for (int64_t column = 0; column < p->n; column += BLOCK_N)
                for (int64_t row = top; row < MIN(top + BLOCK_M, p->m); row += TILE_M) {
                    const float *a[TILE_M];
                    UNROLLED (int r = 0; r < TILE_M; r++) a[r] = a_at(p, MIN(row + r, p->m - 1), start);
                    tile(p, sums, a, start, MIN(TILE_K, p->k - start), column);
                    accumulate(p, sums, row, column, start == 0);
                }
}
#endif

/* A and B both run along k, so a block of C is a problem of its own but for the stride between its rows. */
static void swiglu(const Problem *p) {
    const int64_t half = p->n / 2;
    for (int64_t top = 0; top < p->m; top += UP_SIDE)
        for (int64_t left = 0; left < half; left += UP_SIDE) {
            Problem gate = *p;
            gate.m = MIN(UP_SIDE, p->m - top), gate.n = MIN(UP_SIDE, half - left);
            gate.a += top * p->k, gate.b += left * p->k, gate.c += top * half + left;
            gate.scratch += UP_SIDE * UP_SIDE;
            Problem up = gate;
            up.b += half * p->k, up.c = p->scratch, up.c_stride = gate.n;
            multiply(&gate), multiply(&up);
            for (int64_t i = 0; i < gate.m; i++)
                for (int64_t j = 0; j < gate.n; j++) {
                    float *c = gate.c + i * half + j;
                    *c = *c / (1 + expf(-*c)) * up.c[i * gate.n + j];
                }
        }
}

static inline float gelu(float x) {
    return x / 2 * (1 + (GELU ? erff(0.70710678f * x) : tanhf(0.79788456f * (x + 0.044715f * x * x * x))));
}

void gemm(void **arguments) {
    Problem p = {
        .a = ARGUMENT(const float *, 0), .b = ARGUMENT(const float *, 1), .c = ARGUMENT(float *, 2),
        .scratch = ARGUMENT(float *, 3),
        .m = ARGUMENT(int64_t, 4), .n = ARGUMENT(int64_t, 5), .k = ARGUMENT(int64_t, 6),
        .alpha = ARGUMENT(float, 8), .beta = ARGUMENT(float, 9),
        .bias = ARGUMENT(const float *, 10), .bias_m = ARGUMENT(int64_t, 11), .bias_n = ARGUMENT(int64_t, 12),
    };
    p.c_stride = SWIGLU ? p.n / 2 : p.n;
    for (int64_t left = ARGUMENT(int64_t, 7); left > 0; left--) {
        SWIGLU ? swiglu(&p) : multiply(&p);
        if (GELU || GELU_TANH)
            for (int64_t i = 0; i < p.m * p.n; i++) p.c[i] = gelu(p.c[i]);
        p.a += p.m * p.k, p.b += p.k * p.n, p.c += p.m * p.c_stride;
        if (p.bias) p.bias += ARGUMENT(int64_t, 13);
    }
}
