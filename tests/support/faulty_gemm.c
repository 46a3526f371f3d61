/* A plain rcr GEMM with the arguments of the real one, and one fault chosen by FAULT. */
#include <signal.h>
#include <stdint.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#define ARGUMENT(type, index) (*(type *)arguments[index])

enum { CORRECT, HALF, PAST_THE_END, SLIGHTLY_WRONG, LAST_TERM_LOST, ADDS_TO_OUTPUT, UNCOMPILABLE,
       SEGFAULT, ABORTS, ENDLESS, KILLED, FAULTS_WHEN_TIMED, POISONS, SENSITIVE, TALKS, SLOWS_DOWN, FLAKY };

static int launches;

static void misbehave(void) {
    launches++;
    if (FAULT == SEGFAULT || (FAULT == FAULTS_WHEN_TIMED && launches > 2)) *(volatile int *)0 = 0;
    if (FAULT == ABORTS || FAULT == TALKS) dprintf(1, "the kernel says hello\n");
    if (FAULT == ABORTS || (FAULT == SENSITIVE && getenv("POISONED"))) abort();
    if (FAULT == POISONS) setenv("POISONED", "1", 1);
    if (FAULT == KILLED) raise(SIGKILL);
    if (FAULT == ENDLESS && getenv("SIGNAL_FILE")) fclose(fopen(getenv("SIGNAL_FILE"), "w"));
    while (FAULT == ENDLESS) sleep(1);
    if (FAULT == SLOWS_DOWN)
        for (volatile int turns = access(getenv("SIGNAL_FILE"), F_OK) ? 400000 : 12000000; turns; turns--) {}
}

static void multiply(const float *a, const float *b, float *c, int64_t m, int64_t n, int64_t k) {
    for (int64_t i = 0; i < (FAULT == HALF ? m * n / 2 : m * n); i++) {
        double sum = FAULT == ADDS_TO_OUTPUT ? c[i] : 0;
        for (int64_t d = 0; d < k - (FAULT == LAST_TERM_LOST); d++) sum += (double)a[i / n * k + d] * b[i % n * k + d];
        c[i] = (float)sum;
    }
    if (FAULT == SLIGHTLY_WRONG || (FAULT == FLAKY && launches % 4 == 0)) c[m * n / 3] += 0.001f;
    if (FAULT == PAST_THE_END) c[m * n] = 0; /* lands in the guard that the harness allocates */
}

void gemm(void **arguments) {
    misbehave();
    multiply(ARGUMENT(float *, 0), ARGUMENT(float *, 1), ARGUMENT(float *, 2), ARGUMENT(int64_t, 4),
             ARGUMENT(int64_t, 5), ARGUMENT(int64_t, 6));
}

void reference(void **arguments) {
    multiply(ARGUMENT(float *, 0), ARGUMENT(float *, 1), ARGUMENT(float *, 2), ARGUMENT(int64_t, 3),
             ARGUMENT(int64_t, 4), ARGUMENT(int64_t, 5));
}

#if FAULT == 6 || FAULT > 16
#error "no such fault"
#endif
