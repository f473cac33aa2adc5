/* A backend: a device, its memory, and executors that run whole training steps on it. Callers reach an
 * executor through plan.h, which checks their arguments for every backend. */
#pragma once

#include "kernels/layout.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct backend backend;
typedef struct backend_executor backend_executor;
typedef struct mix_job mix_job; /* kernels/mix.h */

/* The public head of a backend's own device structure. */
struct backend_device {
  const backend *ops;
  char name[128];          /* "NVIDIA H100 80GB HBM3", "CPU, 8 threads" */
  char libraries[256];     /* names and versions, for `doctor` */
  uint8_t uuid[16];        /* tells whether two ranks share a GPU; zero for the CPU */
  bool is_host;            /* its memory is host memory: a slab may point at the host's arrays */
  bool has_tensor_formats; /* it computes in tf32 and bf16; else every plan runs in fp32 */
  int threads;             /* the host threads that this rank may use; comm_open_device sets it */
};

/* c[m][n] = a[m][k] b[k][n], row-major in device memory; a transposed operand is stored the other way round.
 * Operands are DT_BF16 under PRECISION_BF16 and else DT_F32, and c is DT_F32. Pitches count elements. */
typedef struct {
  int m, n, k;
  const void *a, *b;
  float *c;
  int a_pitch, b_pitch, c_pitch;
  bool a_transposed, b_transposed;
  precision precision;
} matmul_job;

struct backend {
  const char *name; /* "cpu" or "cuda" */

  /* ---- Devices. With none to count, device_count fails and says why. ---- */
  dt_status (*device_count)(int *count);
  dt_status (*device_open)(int index, int threads, backend_device **device);
  void (*device_close)(backend_device *device);
  dt_status (*free_bytes)(backend_device *device, size_t *bytes); /* SIZE_MAX where is_host */

  /* ---- Memory and streams, from any thread. `purpose` ends the message when memory is short. ---- */
  dt_status (*alloc)(backend_device *device, size_t bytes, const char *purpose, void **memory);
  void (*release)(backend_device *device, void *memory);
  dt_status (*alloc_pinned)(backend_device *device, size_t bytes, void **memory);
  void (*release_pinned)(backend_device *device, void *memory);
  dt_status (*stream_create)(backend_device *device, backend_stream **stream);
  void (*stream_destroy)(backend_device *device, backend_stream *stream);
  /* Blocks until the work queued on `stream` is done. */
  dt_status (*stream_wait)(backend_device *device, backend_stream *stream);
  /* Copies in any direction after the work queued on `stream`, and blocks until done. NULL is a stream too.
   */
  dt_status (*copy)(backend_device *device, void *to, const void *from, size_t bytes, backend_stream *stream);
  /* Holds later work on `stream` until every step launched so far has run: a slab's memory is then free to
   * refill. From the thread that drives the plan. */
  dt_status (*stream_follow_steps)(backend_device *device, backend_stream *stream);

  /* ---- Single operations. They block until done. ---- */
  dt_status (*matmul)(backend_device *device, const matmul_job *job);
  dt_status (*mix)(backend_device *device, const mix_job *job, backend_stream *stream); /* any thread */

  /* ---- Executors. Each call is that of plan.h with the same name. ---- */
  placement_rule *place;
  /* The layout outlives the executor. */
  dt_status (*create)(backend_device *device, const plan_layout *layout, backend_executor **executor);
  void (*destroy)(backend_executor *executor);
  const char *(*describe)(const backend_executor *executor);
  dt_status (*state_import)(backend_executor *executor, state_part part, const float *values);
  dt_status (*snapshot)(backend_executor *executor, snapshot_slot slot);
  dt_status (*snapshot_export)(backend_executor *executor, snapshot_slot slot, state_part part,
                               float *values);
  /* `slot` is below LAUNCH_MAX_PENDING, and says where the record waits to be collected. */
  dt_status (*launch)(backend_executor *executor, int slot, const slab *data, const step_args *steps,
                      int count, const float votes[LAUNCH_VOTES]);
  dt_status (*collect)(backend_executor *executor, int slot, launch_record *record);
  dt_status (*evaluate)(backend_executor *executor, const slab *data, int64_t first_row, int64_t rows,
                        evaluation *result);
  dt_status (*block_begin)(backend_executor *executor, float momentum);
  dt_status (*block_end)(backend_executor *executor, float momentum);
};

const backend *backend_cpu(void);

/* Loads the CUDA module. Fails, saying why, in a build without it or on a host without its libraries. */
dt_status backend_cuda(const backend **ops);

#ifdef __cplusplus
}
#endif
