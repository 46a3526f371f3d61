/* The GEMM that the others are checked against: sums in double, a strip of one output row at a time. */
#include <math.h>
#include <stdint.h>

#define ARGUMENT(type, index) (*(type *)arguments[index])
#define STRIP 8

static double activated(double x) {
    if (GELU) return x * erfc(-x / sqrt(2)) / 2;
    if (GELU_TANH) return x / (1 + exp(-sqrt(8 / acos(-1)) * (x + 0.044715 * x * x * x)));
    return SWIGLU ? x / (1 + exp(-x)) : x;
}

void reference(void **arguments) {
    const float *a = ARGUMENT(const float *, 0), *b = ARGUMENT(const float *, 1);
    float *c = ARGUMENT(float *, 2);
    const int64_t m = ARGUMENT(int64_t, 3), n = ARGUMENT(int64_t, 4), k = ARGUMENT(int64_t, 5);
    const double alpha = ARGUMENT(float, 7);
    const float *bias = ARGUMENT(const float *, 8);
    const int64_t width = SWIGLU ? n / 2 : n;
    for (int64_t left = ARGUMENT(int64_t, 6); left > 0; left--, a += m * k, b += k * n, c += m * width)
        for (int64_t first = 0; first < width; first += STRIP)
            for (int64_t row = 0; row < m; row++) {
                double sums[STRIP] = {0}, ups[STRIP] = {0};
                for (int64_t depth = 0; depth < k; depth++) {
                    const double x = a[A_ROW_MAJOR ? row * k + depth : depth * m + row];
#pragma GCC unroll 8
                    for (int j = 0; j < STRIP; j++) {
                        const int64_t column = first + j < width ? first + j : first;
                        sums[j] += x * b[B_ROW_MAJOR ? depth * n + column : column * k + depth];
                        if (SWIGLU) ups[j] += x * b[(width + column) * k + depth];
                    }
                }
                for (int j = 0; j < STRIP && first + j < width; j++) {
                    const double x = activated(alpha * sums[j] + (bias ? bias[first + j] : 0));
                    c[row * width + first + j] = (float)(SWIGLU ? x * alpha * ups[j] : x);
                }
            }
}
