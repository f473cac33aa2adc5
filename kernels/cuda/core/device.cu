#include "kernels/cuda/core/device.cuh"

#include <algorithm>
#include <cstdio>
#include <cstring>
#include <mutex>

dt_status blas_status(cublasStatus_t status, const char *call) {
  if (status == CUBLAS_STATUS_SUCCESS) return DT_OK;
  return DT_FAIL(DT_FAILED, "cuBLASLt: %s, in %s.", cublasLtGetStatusString(status), call);
}

/* What the code that the driver picked for this GPU was compiled with. It may be older than the GPU. */
struct Compiled {
  int architecture;
  bool warpgroup_mma;
};
#if defined(__CUDA_ARCH_FEAT_SM90_ALL)
__device__ Compiled compiled = {__CUDA_ARCH__, true};
#elif defined(__CUDA_ARCH__)
__device__ Compiled compiled = {__CUDA_ARCH__, false};
#else
__device__ Compiled compiled;
#endif

dt_status cuda_status(cudaError_t error, const char *call) {
  if (error == cudaSuccess) return DT_OK;
  cudaGetLastError(); /* reported here, and not again by the next launch */
  return DT_FAIL(DT_FAILED, "CUDA: %s, in %s.", cudaGetErrorString(error), call);
}

dt_status device_enter(const backend_device *device) {
  CUDA_TRY(cudaSetDevice(static_cast<const Device *>(device)->index));
  return DT_OK;
}

dt_status device_count(int *count) {
  cudaError_t error = cudaGetDeviceCount(count);
  if (error == cudaSuccess && *count > 0) return DT_OK;
  if (error == cudaErrorInsufficientDriver)
    return DT_FAIL(DT_FAILED, "there is no NVIDIA driver, or it is too old for CUDA %d",
                   CUDART_VERSION / 1000);
  return DT_FAIL(DT_FAILED, "%s", cudaGetErrorString(error == cudaSuccess ? cudaErrorNoDevice : error));
}

static dt_status describe(Device &device) {
  cudaDeviceProp properties;
  CUDA_TRY(cudaGetDeviceProperties(&properties, device.index));
  snprintf(device.name, sizeof device.name, "%.*s", int(sizeof device.name) - 1, properties.name);
  memcpy(device.uuid, properties.uuid.bytes, sizeof device.uuid);
  device.sm_count = properties.multiProcessorCount;
  device.l2_bytes = properties.l2CacheSize;
  device.shared_bytes = properties.sharedMemPerBlockOptin;

  if (properties.major * 10 + properties.minor < 75)
    return DT_FAIL(DT_FAILED, "%s is too old: dtrain needs a Turing GPU (sm_75) or newer. Use device=cpu.",
                   device.name);
  Compiled code;
  if (cudaError_t error = cudaMemcpyFromSymbol(&code, compiled, sizeof code))
    return DT_FAIL(DT_FAILED, "this build does not run on %s (%s). Add %d%d to CMAKE_CUDA_ARCHITECTURES.",
                   device.name, cudaGetErrorString(error), properties.major, properties.minor);
  device.has_tensor_formats = code.architecture >= 800;
  device.has_warpgroup_mma = code.warpgroup_mma;

  int driver = 0;
  CUDA_TRY(cudaDriverGetVersion(&driver));
  /* Graphs hold programmatic dependencies from CUDA 12.3 on, in the driver and in the runtime. */
  device.has_pdl = code.architecture >= 900 && std::min(driver, CUDART_VERSION) >= 12030;
  size_t blas = cublasLtGetVersion();
  snprintf(device.libraries, sizeof device.libraries,
           "CUDA %d.%d (driver %d.%d), cuBLASLt %zu.%zu.%zu, code for sm_%d%s on %d multiprocessors",
           CUDART_VERSION / 1000, CUDART_VERSION % 1000 / 10, driver / 1000, driver % 1000 / 10, blas / 10000,
           blas / 100 % 100, blas % 100, code.architecture / 10, code.warpgroup_mma ? "a" : "",
           device.sm_count);
  return DT_OK;
}

static dt_status start(Device &device) {
  DT_TRY(device_enter(&device));
  DT_TRY(describe(device));
  DT_TRY(blas_status(cublasLtCreate(&device.blas), "cublasLtCreate"));
  CUDA_TRY(cudaStreamCreateWithFlags(&device.steps, cudaStreamNonBlocking));
  CUDA_TRY(cudaStreamCreateWithFlags(&device.spare, cudaStreamNonBlocking));
  CUDA_TRY(cudaEventCreateWithFlags(&device.steps_so_far, cudaEventDisableTiming));
  return DT_OK;
}

extern "C" __attribute__((visibility("default"))) const backend cuda_backend;

dt_status device_open(int index, int, backend_device **opened) {
  Device *device = new Device{};
  device->ops = &cuda_backend;
  device->index = index;
  dt_status status = start(*device);
  if (status == DT_OK)
    *opened = device;
  else
    device_close(device);
  return status;
}

/* Releases go unchecked: a failure has been reported by the work that met it. */
void device_close(backend_device *head) {
  Device *device = static_cast<Device *>(head);
  if (!device) return;
  if (device->steps_so_far) cudaEventDestroy(device->steps_so_far);
  if (device->spare) cudaStreamDestroy(device->spare);
  if (device->steps) cudaStreamDestroy(device->steps);
  if (device->blas) cublasLtDestroy(device->blas);
  delete device;
}

dt_status device_free_bytes(backend_device *device, size_t *bytes) {
  size_t total = 0;
  DT_TRY(device_enter(device));
  CUDA_TRY(cudaMemGetInfo(bytes, &total));
  return DT_OK;
}

dt_status device_alloc(backend_device *device, size_t bytes, const char *purpose, void **memory) {
  DT_TRY(device_enter(device));
  cudaError_t error = cudaMalloc(memory, bytes ? bytes : 1);
  if (error != cudaErrorMemoryAllocation) return cuda_status(error, "cudaMalloc");
  cudaGetLastError();
  size_t available = 0;
  DT_TRY(device_free_bytes(device, &available));
  return DT_FAIL(DT_FAILED, "too little GPU memory: %s has %.0f MB free, and %.0f MB is needed for %s",
                 device->name, double(available) / 1e6, double(bytes) / 1e6, purpose);
}

void device_release(backend_device *device, void *memory) {
  if (memory && device_enter(device) == DT_OK) cudaFree(memory);
}

dt_status device_alloc_pinned(backend_device *device, size_t bytes, void **memory) {
  DT_TRY(device_enter(device));
  CUDA_TRY(cudaMallocHost(memory, bytes ? bytes : 1));
  return DT_OK;
}

void device_release_pinned(backend_device *device, void *memory) {
  if (memory && device_enter(device) == DT_OK) cudaFreeHost(memory);
}

dt_status device_copy(backend_device *device, void *to, const void *from, size_t bytes,
                      backend_stream *stream) {
  DT_TRY(device_enter(device));
  CUDA_TRY(cudaMemcpyAsync(to, from, bytes, cudaMemcpyDefault,
                           device_stream(*static_cast<Device *>(device), stream)));
  return stream_wait(device, stream);
}

dt_status stream_create(backend_device *device, backend_stream **stream) {
  DT_TRY(device_enter(device));
  CUDA_TRY(cudaStreamCreateWithFlags(reinterpret_cast<cudaStream_t *>(stream), cudaStreamNonBlocking));
  return DT_OK;
}

void stream_destroy(backend_device *, backend_stream *stream) {
  if (stream) cudaStreamDestroy(reinterpret_cast<cudaStream_t>(stream));
}

dt_status stream_wait(backend_device *device, backend_stream *stream) {
  DT_TRY(device_enter(device));
  CUDA_TRY(cudaStreamSynchronize(device_stream(*static_cast<Device *>(device), stream)));
  return DT_OK;
}

dt_status stream_follow_steps(backend_device *head, backend_stream *stream) {
  Device &device = *static_cast<Device *>(head);
  CUDA_TRY(cudaEventRecord(device.steps_so_far, device.steps));
  CUDA_TRY(cudaStreamWaitEvent(device_stream(device, stream), device.steps_so_far));
  return DT_OK;
}

dt_status launch_untyped(const Stream &stream, const Grid &grid, const void *kernel, void **arguments) {
  static std::mutex attribute_lock; /* a kernel's limit holds for all threads' launches */
  const std::lock_guard<std::mutex> held(attribute_lock);
  if (grid.shared_bytes > 0) /* beyond 48 KB, static memory included, a kernel has to ask */
    CUDA_TRY(
        cudaFuncSetAttribute(kernel, cudaFuncAttributeMaxDynamicSharedMemorySize, int(grid.shared_bytes)));

  cudaLaunchAttribute attributes[2] = {};
  cudaLaunchConfig_t config = {grid.blocks, grid.threads, grid.shared_bytes, stream.handle, attributes, 0};
  if (stream.overlaps && stream.device->has_pdl) {
    attributes[config.numAttrs].id = cudaLaunchAttributeProgrammaticStreamSerialization;
    attributes[config.numAttrs++].val.programmaticStreamSerializationAllowed = 1;
  }
  if (grid.cluster.x * grid.cluster.y * grid.cluster.z > 1) {
    attributes[config.numAttrs].id = cudaLaunchAttributeClusterDimension;
    attributes[config.numAttrs++].val.clusterDim = {grid.cluster.x, grid.cluster.y, grid.cluster.z};
  }
  cudaError_t error = cudaLaunchKernelExC(&config, kernel, arguments);
  if (error == cudaSuccess) return DT_OK;
  const char *name = "a kernel's launch";
#if CUDART_VERSION >= 12030
  cudaFuncGetName(&name, kernel);
#endif
  return cuda_status(error, name);
}
