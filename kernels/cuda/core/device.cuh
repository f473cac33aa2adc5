/* A GPU, and the checked ways to put work on it. */
#pragma once

#include "kernels/backend.h"

#include <cublasLt.h>
#include <cuda_runtime.h>

/* Returns a failed runtime call to the caller, named. */
#define CUDA_TRY(call) DT_TRY(cuda_status((call), #call))

dt_status cuda_status(cudaError_t error, const char *call);
dt_status blas_status(cublasStatus_t status, const char *call);

struct Device : backend_device {
  int index;
  int sm_count;
  size_t shared_bytes; /* the most that one block may ask for */
  size_t l2_bytes;
  bool has_pdl;           /* programmatic dependent launch: Hopper or later, and compiled for it */
  bool has_warpgroup_mma; /* this is Hopper, and the code was compiled for sm_90a */
  cublasLtHandle_t blas;
  cudaStream_t steps; /* launches and evaluations, in order */
  cudaStream_t spare; /* stands for a NULL backend_stream */
  cudaEvent_t steps_so_far;
};

/* Makes the device current on the calling thread. */
dt_status device_enter(const backend_device *device);

inline cudaStream_t device_stream(const Device &device, backend_stream *stream) {
  return stream ? reinterpret_cast<cudaStream_t>(stream) : device.spare;
}

enum : size_t { BLAS_WORKSPACE_BYTES = 32 << 20 };

/* A stream, with what work on it needs. Streams that run side by side have a workspace each, or cuBLAS would
 * not repeat bit for bit. */
struct Stream {
  const Device *device;
  cudaStream_t handle;
  void *workspace;      /* BLAS_WORKSPACE_BYTES or more, for one GEMM at a time; NULL where none runs */
  bool overlaps = true; /* kernels are launched with PDL; see await_previous_kernel */
  unsigned *tile_counter = nullptr; /* for a dynamic tile scheduler: zero between kernels */
  int busy_sms = 0; /* NCCL may hold so many, and a persistent kernel leaves them out of its grid */
  bool is_independent = false; /* of the kernel before; see start_next_kernel */

  Stream without_overlap() const {
    Stream plain = *this;
    plain.overlaps = false;
    return plain;
  }
};

template <class Integer>
__host__ __device__ constexpr Integer divide_up(Integer value, Integer by) {
  return (value + by - 1) / by;
}

template <class Integer>
__host__ __device__ constexpr Integer round_up(Integer value, Integer to) {
  return divide_up(value, to) * to;
}

struct Grid {
  dim3 blocks, threads;
  size_t shared_bytes = 0;
  dim3 cluster = {1, 1, 1};
};

enum { BLOCK_THREADS = 256 };

/* A thread for each of `items`; see item_index. */
inline Grid grid_over(size_t items) {
  return {unsigned(divide_up<size_t>(items, BLOCK_THREADS)), BLOCK_THREADS};
}

__device__ inline size_t item_index() { return size_t(blockIdx.x) * BLOCK_THREADS + threadIdx.x; }

/* The warp's number in its block, broadcast so that the compiler knows it to be warp-uniform. */
__device__ inline int uniform_warp() { return __shfl_sync(~0u, threadIdx.x / 32, 0); }

/* A kernel calls this before it writes global memory, or reads what the previous kernel may write. With
 * programmatic dependent launch (PDL), a kernel starts while the one before it still runs, which hides the
 * launch; here it waits for that one's results, and only then lets the next one start. So before this call,
 * all but the previous kernel have finished, or the previous two after start_next_kernel. A second call does
 * nothing.
 *
 * Read what other kernels write through plain pointers: the compiler may lift a __ldg, or a load through a
 * __restrict__ pointer, above the wait. */
__device__ inline void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaGridDependencySynchronize();
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

/* In place of await_previous_kernel, where a kernel shares nothing with the previous one. The two then run
 * side by side, and to later kernels they count as one. For that its end must imply the other's, so one of
 * its threads still calls await_previous_kernel, last of all. */
__device__ inline void start_next_kernel() {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
}

dt_status launch_untyped(const Stream &stream, const Grid &grid, const void *kernel, void **arguments);

template <class T>
struct Exactly {
  using type = T;
};

/* Queues a kernel, and checks the launch. The arguments are converted to the kernel's parameter types. */
template <class... Parameters>
dt_status launch(const Stream &stream, const Grid &grid, void (*kernel)(Parameters...),
                 typename Exactly<Parameters>::type... arguments) {
  void *addresses[] = {&arguments...};
  return launch_untyped(stream, grid, reinterpret_cast<const void *>(kernel), addresses);
}

/* The backend's table takes these as they are; see kernels/backend.h. */
dt_status device_count(int *count);
dt_status device_open(int index, int threads, backend_device **opened);
void device_close(backend_device *device);
dt_status device_free_bytes(backend_device *device, size_t *bytes);
dt_status device_alloc(backend_device *device, size_t bytes, const char *purpose, void **memory);
void device_release(backend_device *device, void *memory);
dt_status device_alloc_pinned(backend_device *device, size_t bytes, void **memory);
void device_release_pinned(backend_device *device, void *memory);
dt_status device_copy(backend_device *device, void *to, const void *from, size_t bytes,
                      backend_stream *stream);
dt_status stream_create(backend_device *device, backend_stream **stream);
void stream_destroy(backend_device *device, backend_stream *stream);
dt_status stream_wait(backend_device *device, backend_stream *stream);
dt_status stream_follow_steps(backend_device *device, backend_stream *stream);
