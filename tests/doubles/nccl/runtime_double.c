/* The CUDA runtime, on the host's memory. A GPU's UUID comes from DOUBLE_GPU, else from its ordinal and its node. */

#include "doubles.h"

static __thread int current_device = 0;

cudaError_t cudaGetDevice(int* device) {
  *device = current_device;
  return cudaSuccess;
}

cudaError_t cudaSetDevice(int device) {
  if (is_set_to("DOUBLE_FAIL", __func__)) return cudaErrorDevicesUnavailable;
  current_device = device;
  return cudaSuccess;
}

cudaError_t cudaGetDeviceProperties(struct cudaDeviceProp* properties, int device) {
  memset(properties, 0, sizeof *properties);
  properties->uuid.bytes[15] = (char)number_in("DOUBLE_GPU", 16 * number_in("GROUP_RANK", 0) + device);
  return cudaSuccess;
}

const char* cudaGetErrorString(cudaError_t error) { return error ? "the device is busy" : "no error"; }

cudaError_t cudaMalloc(void** memory, size_t size) {
  *memory = calloc(1, size);
  return *memory ? cudaSuccess : cudaErrorMemoryAllocation;
}

cudaError_t cudaFree(void* memory) {
  free(memory);
  return cudaSuccess;
}

#pragma GCC diagnostic ignored "-Wunused-parameter"

cudaError_t cudaMemcpyAsync(void* to, const void* from, size_t size, enum cudaMemcpyKind kind, cudaStream_t stream) {
  memcpy(to, from, size);
  return cudaSuccess;
}

cudaError_t cudaEventElapsedTime(float* milliseconds, cudaEvent_t start, cudaEvent_t end) {
  *milliseconds = 10;
  return cudaSuccess;
}

cudaError_t cudaStreamCreate(cudaStream_t* stream) { return cudaSuccess; }
cudaError_t cudaStreamSynchronize(cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaStreamDestroy(cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaEventCreate(cudaEvent_t* event) { return cudaSuccess; }
cudaError_t cudaEventRecord(cudaEvent_t event, cudaStream_t stream) { return cudaSuccess; }
cudaError_t cudaEventDestroy(cudaEvent_t event) { return cudaSuccess; }
