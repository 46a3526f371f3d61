/* A plain rcr GEMM with the arguments of the real one, and one fault chosen by FAULT. */
#include <stdint.h>

#define ARGUMENT(type, index) (*(type *)arguments[index])

enum { CORRECT, HALF, PAST_THE_END, SLIGHTLY_WRONG, LAST_TERM_LOST, ADDS_TO_OUTPUT };

static void multiply(const float *a, const float *b, float *c, int64_t m, int64_t n, int64_t k) {
    for (int64_t i = 0; i < (FAULT == HALF ? m * n / 2 : m * n); i++) {
        double sum = FAULT == ADDS_TO_OUTPUT ? c[i] : 0;
        for (int64_t d = 0; d < k - (FAULT == LAST_TERM_LOST); d++) sum += (double)a[i / n * k + d] * b[i % n * k + d];
        c[i] = (float)sum;
    }
    if (FAULT == SLIGHTLY_WRONG) c[m * n / 3] += 0.001f;
    if (FAULT == PAST_THE_END) c[m * n] = 0; /* lands in the guard that the harness allocates */
}

void gemm(void **arguments) {
    multiply(ARGUMENT(float *, 0), ARGUMENT(float *, 1), ARGUMENT(float *, 2), ARGUMENT(int64_t, 4),
             ARGUMENT(int64_t, 5), ARGUMENT(int64_t, 6));
}

void reference(void **arguments) {
    multiply(ARGUMENT(float *, 0), ARGUMENT(float *, 1), ARGUMENT(float *, 2), ARGUMENT(int64_t, 3),
             ARGUMENT(int64_t, 4), ARGUMENT(int64_t, 5));
}

#if FAULT > 5
#error "no such fault"
#endif
