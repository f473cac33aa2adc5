/* A backend: a device, its memory, and plans that run whole training steps on it.
 *
 * One thread drives a plan. The functions marked "any thread" may be called beside it. */
#pragma once

#include "base/error.h"
#include "kernels/stage.h"

#ifdef __cplusplus
extern "C" {
#endif

typedef struct backend backend;
typedef struct backend_plan backend_plan;
typedef struct mix_job mix_job; /* kernels/mix.h */

/* A queue of device work: a cudaStream_t on CUDA. The CPU works as it is called, and its streams are NULL. */
typedef struct backend_stream backend_stream;

typedef enum { PRECISION_FP32, PRECISION_TF32, PRECISION_BF16 } precision;

/* The public head of a backend's own device structure. */
typedef struct {
  const backend *ops;
  char name[128];          /* "NVIDIA H100 80GB HBM3", "CPU, 8 threads" */
  char libraries[256];     /* names and versions, for `doctor` */
  uint8_t uuid[16];        /* tells whether two ranks share a GPU; zero for the CPU */
  bool is_host;            /* its memory is host memory: a slab may point at the host's arrays */
  bool has_tensor_formats; /* it computes in tf32 and bf16; else every plan runs in fp32 */
  int threads;             /* the host threads that this rank may use; comm_open_device sets it */
} backend_device;

/* How a plan sums device values over the ranks. Sums end in the order in which they were started. */
typedef struct {
  void *context;
  /* Starts summing in place, after the work queued on `stream`. Collective. */
  dt_status (*start)(void *context, void *values, size_t count, dt_type type, backend_stream *stream);
  /* Ends the oldest started sum: work queued on its stream from now on sees the result. */
  dt_status (*finish)(void *context);
  bool capturable; /* `start` only enqueues on the stream and `finish` does nothing, so a graph can hold them
                    */
  int ranks;
} backend_exchange;

enum { EXCHANGE_MAX_STARTED = 16 }; /* the most sums that a plan has started and not finished */

typedef enum {
  UPDATE_NONE,      /* the plan only evaluates */
  UPDATE_FUSED,     /* nothing comes between a gradient and its update: one rank, or block momentum */
  UPDATE_BY_BUCKET, /* buckets of gradients are summed while backward goes on, each updated as it arrives */
  UPDATE_DEFERRED,  /* the update waits for the whole gradient, summed if there are ranks, and clips it */
} update_mode;

/* Nothing that this points at need outlive plan_create, except the exchange's context. */
typedef struct {
  const stage *stages; /* the last has a flat output and no dropout; at least one has weights */
  int stage_count;
  gather_spec gather;
  loss_kind loss;
  float loss_exponent; /* of LOSS_POWER: above 0 */
  optimizer optimizer;
  update_mode update;
  precision precision;
  uint64_t seed;
  int bunch;     /* the rows behind an update, over all its ranks */
  int rows;      /* the most rows that any rank has in a step */
  int eval_rows; /* evaluation works in blocks of this many rows; 0 if the plan never evaluates */
  const backend_exchange *exchange; /* NULL for one rank */
  dt_type wire;                     /* DT_F32 or DT_BF16: how gradients travel */
  bool block_momentum; /* block_begin and block_end will be called; goes with UPDATE_FUSED or UPDATE_DEFERRED,
                          whose gradients then stay on their rank */
  bool snapshots;      /* it has the memory for them */
} plan_spec;

/* The arrays that make up a run's state. Outside a backend each is one float array: for every weighted stage
 * in order, its weights as PyTorch shapes them ([out][in] or [out][in][y][x]) and then its biases. */
typedef enum {
  PART_WEIGHTS,
  PART_MOMENT,        /* SGD's velocity, with has_momentum, or AdamW's first moment */
  PART_SECOND_MOMENT, /* AdamW */
  PART_BLOCK_DELTA,   /* block momentum */
  PART_COUNT,
} state_part;

static inline bool plan_has_part(const plan_spec *spec, state_part part) {
  bool trains = spec->update != UPDATE_NONE, adamw = spec->optimizer.kind == OPTIMIZER_ADAMW;
  if (part == PART_MOMENT) return trains && (adamw || spec->optimizer.has_momentum);
  if (part == PART_SECOND_MOMENT) return trains && adamw;
  return part == PART_WEIGHTS || (trains && spec->block_momentum);
}

/* Copies of a training plan's state that stay on the device, so that taking one costs a step almost nothing.
 */
typedef enum {
  SNAPSHOT_STATE, /* every part */
  SNAPSHOT_BEST,  /* the weights alone */
  SNAPSHOT_COUNT,
} snapshot_slot;

enum {
  LAUNCH_MAX_STEPS = 64,
  LAUNCH_MAX_PENDING = 4, /* launched and not yet collected */
  LAUNCH_VOTES = 4,
};

/* What a launch reports, summed over the ranks, so that all of them read the same. Floats only. */
typedef struct {
  float votes[LAUNCH_VOTES];      /* the hosts' own, passed through */
  float loss[LAUNCH_MAX_STEPS];   /* each step's sum over its rows */
  float faults[LAUNCH_MAX_STEPS]; /* not zero where a step met a gradient that is not finite */
  /* Seconds over the launch's steps; zero unless gradients are exchanged. */
  float compute_seconds; /* from a step's start to the end of backward */
  float exposed_seconds; /* from there to the step's end */
  float overlap_seconds; /* from the first bucket's start to the end of backward */
} launch_record;

/* The result of evaluating rows. */
typedef struct {
  double loss;      /* summed over the rows, block by block in order; 0 without targets */
  int64_t wrong;    /* rows whose guess is not their class label */
  float *outputs;   /* in: NULL, or host memory for [rows][outputs] */
  int32_t *guesses; /* in: NULL, or host memory for each row's class: its first largest output, or y > 0.5 */
} evaluation;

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

  /* ---- Plans. plan_create allocates all that steps need, and the state starts at zero. ---- */
  dt_status (*plan_create)(backend_device *device, const plan_spec *spec, backend_plan **plan);
  void (*plan_destroy)(backend_plan *plan);
  /* The kernels that the shapes and the hardware chose, as words separated by spaces. */
  const char *(*plan_describe)(const backend_plan *plan);
  dt_status (*state_import)(backend_plan *plan, state_part part, const float *values);
  /* Queues a copy of the state as the launches so far leave it. No export of that slot may be under way. */
  dt_status (*snapshot)(backend_plan *plan, snapshot_slot slot);
  /* Waits for the slot's copy, not for later launches, and reads one part. Any one thread at a time. */
  dt_status (*snapshot_export)(backend_plan *plan, snapshot_slot slot, state_part part, float *values);

  /* Queues up to LAUNCH_MAX_STEPS steps. Results do not depend on how steps are cut into launches.
   * Collective. */
  dt_status (*launch)(backend_plan *plan, const slab *data, const step_args *steps, int count,
                      const float votes[LAUNCH_VOTES]);
  /* Waits for the oldest launch that has not been collected. */
  dt_status (*collect)(backend_plan *plan, launch_record *record);
  /* Evaluates descriptors first_row .. first_row + rows - 1 after the launches so far, and blocks. A row's
   * result does not depend on the other rows. */
  dt_status (*evaluate)(backend_plan *plan, const slab *data, int64_t first_row, int64_t rows,
                        evaluation *result);

  /* Block momentum (Chen and Huo, 2016) in its Nesterov form, with a block rate of 1.
   *   block_begin:  weights += momentum * delta;  start = weights
   *   block_end:    weights and moments = their means over the ranks;  delta = momentum * delta + weights -
   * start Between an end and the next begin, every rank holds the same state. block_end is collective. */
  dt_status (*block_begin)(backend_plan *plan, float momentum);
  dt_status (*block_end)(backend_plan *plan, float momentum);
};

const backend *backend_cpu(void);

/* Loads the CUDA module. Fails, saying why, in a build without it or on a host without its libraries. */
dt_status backend_cuda(const backend **ops);

#ifdef __cplusplus
}
#endif
