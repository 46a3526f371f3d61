/* Stands in for libcuda.so.1 and libnvidia-ml.so.1, as far as listing GPUs and their processes goes.
 * There are three GPUs. Every byte of the nth one's UUID is n + 1, and it has n + 1 processes. */
#include <cuda.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { NVML_ERROR_NOT_FOUND = 6, NVML_ERROR_INSUFFICIENT_SIZE = 7 };
typedef struct { unsigned pid; unsigned long long memory; unsigned gpu_instance, compute_instance; } Process;

static const char *visible(void) { return getenv("CUDA_VISIBLE_DEVICES") ?: "0,1,2"; }

CUresult cuInit(unsigned flags) { return *visible() ? CUDA_SUCCESS : CUDA_ERROR_NO_DEVICE; }

/* The list ends at the first entry that names no GPU. */
CUresult cuDeviceGetCount(int *count) { *count = (strspn(visible(), "012,") + 1) / 2; return CUDA_SUCCESS; }
CUresult cuDeviceGet(CUdevice *device, int ordinal) { *device = visible()[2 * ordinal] - '0'; return CUDA_SUCCESS; }
CUresult cuDeviceGetUuid_v2(CUuuid *uuid, CUdevice device) { memset(uuid, device + 1, 16); return CUDA_SUCCESS; }

int nvmlInitWithFlags(unsigned flags) { return 0; }

int nvmlDeviceGetHandleByUUID(const char *uuid, intptr_t *handle) {
    if (strlen(uuid) != 40 || strncmp(uuid, "GPU-0", 5)) return NVML_ERROR_NOT_FOUND;
    *handle = uuid[5] - '0';
    return 0;
}

int nvmlDeviceGetComputeRunningProcesses_v3(intptr_t handle, unsigned *count, Process *processes) {
    unsigned room = *count;
    *count = handle;
    if (room < *count) return NVML_ERROR_INSUFFICIENT_SIZE;
    for (unsigned i = 0; i < *count; i++) processes[i] = (Process){4000000 + i};
    return 0;
}
