/* Stands in for libamdhip64.so behind the real hip-python, on host memory and a made-up clock.
 *
 * It is compiled against HIP's own header, so its signatures and structures are HIP's. It cannot run a code
 * object: it knows the fp16 rcr GEMM and the harness's helper kernels by name, and computes what they would
 * from the arguments that it is given. Work waits in a queue until the stream is synchronised, so a caller
 * that forgets to wait sees stale memory, as it would on a GPU. */
#define __HIP_PLATFORM_AMD__
#include <hip/hip_runtime_api.h>
#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { MOST_ARGUMENTS = 32, MOST_QUEUED = 4096, MOST_CAPTURED = 64, LDS_BYTES = 65536 };
enum { EM_AMDGPU = 224, ELF_MACHINE_AT = 18, ELF_FLAGS_AT = 48, MACH_GFX90A = 0x3f };

typedef union { void *pointer; int64_t i64; int32_t i32; float f32; } Value;
typedef struct Work { void (*run)(const struct Work *); unsigned blocks, threads; Value v[MOST_ARGUMENTS]; } Work;
struct ihipModuleSymbol_t { const char *name, *sizes; void (*run)(const Work *); };
struct ihipEvent_t { double us; int pending, recorded; };
struct ihipStream_t { int device; };
struct ihipGraph { int count; Work work[MOST_CAPTURED]; };

static Work queue[MOST_QUEUED];
static int queued, live_objects;
static struct ihipGraph *capturing;
static int capture_is_invalid;
static _Thread_local int current_device;
static double clock_us;
static hipError_t last_error, sticky_error;

static hipError_t fail(hipError_t error) { return last_error = error; }
static void *create(size_t size) { live_objects++; return calloc(1, size); }
static hipError_t destroy(void *object) { live_objects--; free(object); return hipSuccess; }
int double_live_objects(void) { return live_objects; }

static void drain(void) {
    for (int i = 0; i < queued && !sticky_error; i++) queue[i].run(&queue[i]);
    queued = 0;
}

static hipError_t submit(Work work) {
    if (capturing) {
        if (capturing->count == MOST_CAPTURED) return fail(hipErrorOutOfMemory);
        capturing->work[capturing->count++] = work;
        return hipSuccess;
    }
    if (queued == MOST_QUEUED) drain();
    queue[queued++] = work;
    return hipSuccess;
}

/* The kernels. */

static float as_float(_Float16 half) {
    static float table[1 << 16];
    uint16_t bits;
    memcpy(&bits, &half, 2);
    return table[bits] ? table[bits] : (table[bits] = half);
}

static float dot(const _Float16 *a, int64_t a_step, const _Float16 *b, int64_t b_step, int64_t k) {
    float total = 0;
    for (int64_t i = 0; i < k; i++) total += as_float(a[i * a_step]) * as_float(b[i * b_step]);
    return total;
}

static void multiply(const Work *w, int wide) {
    const Value *v = w->v;
    const _Float16 *a = v[0].pointer, *b = v[1].pointer;
    _Float16 *c = v[2].pointer;
    int64_t s[7];
    for (int i = 0; i < 7; i++) s[i] = wide ? v[5 + i].i64 : v[5 + i].i32;
    int64_t m = s[0], n = s[1], k = s[2], batch = s[3];
    const char *faulty = getenv("HIP_DOUBLE_FAULTY_BLOCKS");
    if (faulty && w->blocks == atoi(faulty)) sticky_error = hipErrorIllegalAddress;
    float skew = getenv("HIP_DOUBLE_WRONG") ? 1.1f : 1;
    for (int64_t z = 0; z < batch; z++)
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = 0; j < n; j++)
                c[z * v[14].i64 + i * s[6] + j] = skew * v[15].f32 *
                    dot(a + z * v[12].i64 + i * s[4], 1, b + z * v[13].i64 + j * s[5], 1, k);
    /* More than 100 us, so that a sample is one launch; and different for each grid, so that one wins. */
    clock_us += 110 + w->blocks + 1e-3 * m * n * k * batch / w->blocks / w->threads;
}

static void gemm32(const Work *w) { multiply(w, 0); }
static void gemm64(const Work *w) { multiply(w, 1); }

static void reference(const Work *w) {
    const Value *v = w->v;
    const _Float16 *a = v[0].pointer, *b = v[1].pointer;
    float *c = v[2].pointer;
    int64_t m = v[3].i64, n = v[4].i64, k = v[5].i64, batch = w->blocks / ((m + 63) / 64 * ((n + 63) / 64));
    for (int64_t z = 0; z < batch; z++)
        for (int64_t i = 0; i < m; i++)
            for (int64_t j = 0; j < n; j++)
                c[(z * m + i) * n + j] =
                    dot(a + z * m * k + i * v[6].i64, v[7].i64, b + z * k * n + j * v[9].i64, v[8].i64, k);
}

static void compare(const Work *w) {
    const _Float16 *output = w->v[0].pointer;
    const float *wanted = w->v[1].pointer;
    float *worst = w->v[2].pointer;
    for (int64_t i = 0, count = w->v[3].i64; i < count + w->v[4].i32; i++) {
        float got = output[i];
        float error = i < count ? fabsf(got - wanted[i]) / (fabsf(wanted[i]) + w->v[5].f32) : isnan(got) ? 0 : NAN;
        *worst = fmaxf(*worst, isnan(error) ? INFINITY : error);
    }
    clock_us += 2;
}

static void read_through(const Work *w) { clock_us += 2; }
static void increment(const Work *w) { clock_us += 2; }

/* The size of each argument, the two scratch pointers included. */
static struct ihipModuleSymbol_t kernels[] = {
    {"gemm", "88888" "4444444" "888" "448" "448" "88", gemm32},
    {"gemm", "88888" "8888888" "888" "448" "888" "88", gemm64},
    {"reference", "888" "8888888" "48" "88", reference},
    {"compare", "888844" "88", compare},
    {"read_through", "84" "88", read_through},
    {"increment", "8" "88", increment},
};

/* The API. */

hipError_t hipGetLastError(void) { hipError_t error = last_error; last_error = hipSuccess; return error; }
hipError_t hipRuntimeGetVersion(int *version) { *version = 70100000; return hipSuccess; }

/* HIP_DOUBLE_GPUS has a digit for each GPU: its compute units. HIP_VISIBLE_DEVICES lists digits too. */
static const char *units(void) { return getenv("HIP_DOUBLE_GPUS") ?: "8"; }
static const char *visible(void) { return getenv("HIP_DOUBLE_GPUS") ? getenv("HIP_VISIBLE_DEVICES") : NULL; }

hipError_t hipGetDeviceCount(int *count) {
    *count = getenv("HIP_DOUBLE_NO_DEVICE") ? 0 : visible() ? (strlen(visible()) + 1) / 2 : strlen(units());
    return *count ? hipSuccess : fail(hipErrorNoDevice);
}

hipError_t hipSetDevice(int ordinal) {
    int count;
    if (hipGetDeviceCount(&count) || ordinal >= count) return fail(hipErrorInvalidDevice);
    current_device = ordinal;
    return hipSuccess;
}

hipError_t hipGetDeviceProperties(hipDeviceProp_t *properties, int ordinal) {
    int gpu = visible() ? visible()[2 * ordinal] - '0' : ordinal;
    *properties = (hipDeviceProp_t){
        .name = "Test double", .gcnArchName = "gfx90a:sramecc+:xnack-", .multiProcessorCount = units()[gpu] - '0',
        .pciBusID = 0x10 + gpu, .warpSize = 64, .sharedMemPerBlock = LDS_BYTES, .l2CacheSize = 1 << 20};
    if (getenv("HIP_DOUBLE_ARCH")) strcpy(properties->gcnArchName, getenv("HIP_DOUBLE_ARCH"));
    return hipSuccess;
}

hipError_t hipStreamCreateWithFlags(hipStream_t *stream, unsigned flags) {
    (*stream = create(sizeof **stream))->device = current_device;
    return hipSuccess;
}

hipError_t hipStreamDestroy(hipStream_t stream) { return destroy(stream); }

hipError_t hipStreamSynchronize(hipStream_t stream) {
    if (capturing) return fail(hipErrorStreamCaptureUnsupported);
    drain();
    return sticky_error ? fail(sticky_error) : hipSuccess;
}

hipError_t hipMalloc(void **address, size_t size) {
    *address = NULL;
    if (getenv("HIP_DOUBLE_STATUS")) return atoi(getenv("HIP_DOUBLE_STATUS"));
    if (!size) return hipSuccess;
    if (size > 1u << 30 || posix_memalign(address, 256, size)) return fail(hipErrorOutOfMemory);
    live_objects++;
    return hipSuccess;
}

hipError_t hipFree(void *address) { drain(); return destroy(address); }

static void copy(const Work *w) { memcpy(w->v[0].pointer, w->v[1].pointer, w->v[2].i64); }
static void fill(const Work *w) { memset(w->v[0].pointer, w->v[1].i32, w->v[2].i64); }

static hipError_t submit_copy(void *to, const void *from, size_t size) {
    return submit((Work){copy, .v = {{to}, {(void *)from}, {.i64 = size}}});
}

hipError_t hipMemcpyHtoDAsync(void *to, const void *from, size_t n, hipStream_t s) { return submit_copy(to, from, n); }
hipError_t hipMemcpyDtoHAsync(void *to, void *from, size_t n, hipStream_t s) { return submit_copy(to, from, n); }
hipError_t hipMemcpyDtoDAsync(void *to, void *from, size_t n, hipStream_t s) { return submit_copy(to, from, n); }

hipError_t hipMemsetD8Async(void *to, unsigned char byte, size_t size, hipStream_t stream) {
    return submit((Work){fill, .v = {{to}, {.i32 = byte}, {.i64 = size}}});
}

struct ihipModule_t { const unsigned char *image; };

hipError_t hipModuleLoadData(hipModule_t *module, const void *image) {
    const unsigned char *bytes = image;
    if (memcmp(bytes, "\177ELF", 4) || bytes[ELF_MACHINE_AT] != EM_AMDGPU) return fail(hipErrorInvalidImage);
    if (bytes[ELF_FLAGS_AT] != MACH_GFX90A) return fail(hipErrorNoBinaryForGpu);
    (*module = create(sizeof **module))->image = bytes;
    return hipSuccess;
}

hipError_t hipModuleUnload(hipModule_t module) { return destroy(module); }

/* Whether the metadata lists arguments of these sizes. In msgpack, each follows its key as one byte. */
static int has_arguments(const unsigned char *image, const char *sizes) {
    static const char key[] = "\xa5.size";
    uint64_t length;
    memcpy(&length, image + 40, 8); /* the section headers come last */
    for (const unsigned char *at = image; *sizes; sizes++) {
        at = memmem(at, image + length - at, key, sizeof key - 1);
        if (!at || *(at += sizeof key - 1) != *sizes - '0') return 0;
    }
    return 1;
}

hipError_t hipModuleGetFunction(hipFunction_t *function, hipModule_t module, const char *name) {
    for (size_t i = 0; i < sizeof kernels / sizeof *kernels; i++)
        if (!strcmp(kernels[i].name, name) && has_arguments(module->image, kernels[i].sizes)) {
            *function = &kernels[i];
            return hipSuccess;
        }
    return fail(hipErrorNotFound);
}

hipError_t hipModuleLaunchKernel(hipFunction_t function, unsigned x, unsigned y, unsigned z, unsigned threads,
                                 unsigned threads_y, unsigned threads_z, unsigned lds, hipStream_t stream,
                                 void **arguments, void **extra) {
    if (stream && stream->device != current_device) return fail(hipErrorInvalidHandle);
    if (!x || threads % 64 || threads > 1024 || lds > LDS_BYTES || extra || y * z * threads_y * threads_z != 1) {
        capture_is_invalid = capturing != NULL;
        return fail(hipErrorInvalidValue);
    }
    Work work = {function->run, x, threads};
    for (int i = 0; function->sizes[i]; i++) memcpy(&work.v[i], arguments[i], function->sizes[i] - '0');
    return submit(work);
}

hipError_t hipStreamBeginCapture(hipStream_t stream, hipStreamCaptureMode mode) {
    if (capturing) return fail(hipErrorIllegalState);
    capturing = create(sizeof *capturing);
    return hipSuccess;
}

hipError_t hipStreamEndCapture(hipStream_t stream, hipGraph_t *graph) {
    *graph = capturing;
    capturing = NULL;
    if (capture_is_invalid) {
        destroy(*graph);
        *graph = NULL;
        capture_is_invalid = 0;
        return fail(hipErrorStreamCaptureInvalidated);
    }
    return *graph ? hipSuccess : fail(hipErrorIllegalState);
}

hipError_t hipGraphInstantiateWithFlags(hipGraphExec_t *executable, hipGraph_t graph, unsigned long long flags) {
    *executable = memcpy(create(sizeof *graph), graph, sizeof *graph);
    return hipSuccess;
}

hipError_t hipGraphLaunch(hipGraphExec_t executable, hipStream_t stream) {
    hipGraph_t graph = (hipGraph_t)executable;
    for (int i = 0; i < graph->count; i++) submit(graph->work[i]);
    return hipSuccess;
}

hipError_t hipGraphDestroy(hipGraph_t graph) { return destroy(graph); }
hipError_t hipGraphExecDestroy(hipGraphExec_t executable) { return destroy(executable); }

static void stamp(const Work *w) { *(hipEvent_t)w->v[0].pointer = (struct ihipEvent_t){clock_us, 0, 1}; }

hipError_t hipEventCreateWithFlags(hipEvent_t *event, unsigned flags) {
    if (flags & ~hipEventDisableSystemFence) return fail(hipErrorInvalidValue);
    *event = create(sizeof **event);
    return hipSuccess;
}

hipError_t hipEventRecord(hipEvent_t event, hipStream_t stream) {
    event->pending = event->recorded = 1;
    return submit((Work){stamp, .v = {{event}}});
}

hipError_t hipEventElapsedTime(float *ms, hipEvent_t start, hipEvent_t end) {
    if (!start->recorded || !end->recorded) return fail(hipErrorInvalidHandle);
    *ms = (end->us - start->us) / 1e3;
    return start->pending || end->pending ? fail(hipErrorNotReady) : hipSuccess;
}

hipError_t hipEventDestroy(hipEvent_t event) { return destroy(event); }
