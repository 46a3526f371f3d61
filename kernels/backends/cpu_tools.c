/* Helper kernels for measuring on a CPU. */
#include <math.h>
#include <stdint.h>
#if defined(__x86_64__)
#include <immintrin.h>
#endif

#define ARGUMENT(type, index) (*(type *)arguments[index])

void compare(void **arguments) {
    const float *output = ARGUMENT(const float *, 0), *reference = ARGUMENT(const float *, 1);
    const int64_t count = ARGUMENT(int64_t, 3), guard = ARGUMENT(int64_t, 4);
    const float typical = ARGUMENT(float, 5);
    float *result = ARGUMENT(float *, 2), worst = *result;
    for (int64_t i = 0; i < count; i++) {
        const float error = fabsf(output[i] - reference[i]) / (fabsf(reference[i]) + typical);
        if (!(error <= worst)) worst = isnan(error) ? INFINITY : error;
    }
    for (int64_t i = count; i < count + guard; i++)
        if (!isnan(output[i])) worst = INFINITY;
    *result = worst;
}

void evict(void **arguments) {
    char *start = ARGUMENT(char *, 0);
    const int64_t size = ARGUMENT(int64_t, 1);
    if (size == 0) return;
#if defined(__CLFLUSHOPT__)
    for (int64_t i = 0; i < size; i += 64) _mm_clflushopt(start + i);
    _mm_mfence();
#elif defined(__x86_64__)
    for (int64_t i = 0; i < size; i += 64) _mm_clflush(start + i);
    _mm_mfence();
#elif defined(__aarch64__)
    for (int64_t i = 0; i < size; i += 64) __asm__ volatile("dc civac, %0" : : "r"(start + i) : "memory");
    __asm__ volatile("dsb ish" : : : "memory");
#else
    /* No flush instruction: crowd the range out instead. */
    static volatile char flush_buffer[64 << 20];
    (void)start;
    for (int64_t i = 0; i < (int64_t)sizeof flush_buffer; i += 64) flush_buffer[i]++;
#endif
}
