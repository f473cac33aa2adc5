/* The exchange scheduler: what travels between the ranks in a step, when it leaves, and what waits for it.
 * Both backends run its list of tasks. It goes by shapes alone, so every rank makes the same.
 *
 * The trained parameters are cut into buckets of whole stages, and a bucket takes one of these routes:
 *
 *   route      before its forward   after its backward         at the step's end
 *   local      -                    -                          the update, unless wgrad has made it
 *   allreduce  -                    allreduce of the gradient  the update
 *   factors    allgather of x       allgather of dy            the whole bunch's wgrad and update, fused
 *   sharded    the weights arrive   reduce-scatter             the update of this rank's shard
 *
 * Factors are sufficient factor broadcasting (Xie et al., 2015): a dense stage's gradient is dy' x. Sharded
 * is ZeRO's first stage: the shards' weights are allgathered beside the next forward. Every rank updates from
 * the same bits, so the replicas stay bit-identical. */
#pragma once

#include "kernels/graph.h"
#include "kernels/placement.h"

typedef enum { ROUTE_LOCAL, ROUTE_ALLREDUCE, ROUTE_FACTORS, ROUTE_SHARDED } bucket_route;

/* A stretch of a backend's parameters, in floats. */
typedef struct {
  size_t first, count;
} parameter_range;

typedef struct {
  int lowest, highest; /* its stages. The lowest is trained, and under ROUTE_FACTORS no other is */
  bucket_route route;
  parameter_range all;
  parameter_range own; /* what this rank updates: all of it, or its shard */
  size_t moments;      /* where the moments of `own` start in their arrays. Unless sharded, own.first */
} bucket;

typedef enum {
  PAYLOAD_GRADIENT, /* a bucket's, in the wire's type */
  PAYLOAD_X, /* a stage's input and dy, as [ranks][rows][pitch]. In rows that are not live, dy is zero */
  PAYLOAD_DY,
  PAYLOAD_WEIGHTS, /* a bucket's, in the type that GEMMs read */
  /* In bf16 that leaves out the low halves of the master weights, and forward reads some parameters
   * whole. Those travel together, as a sum to which only their owners add. */
  PAYLOAD_LOW_HALVES,
} payload;

typedef struct {
  payload what;
  int bucket;
  collective call; /* without its values */
} exchange_transfer;

typedef enum {
  TASK_SEND,   /* starts a transfer */
  TASK_AWAIT,  /* later tasks, and later forwards, see its result */
  TASK_WGRAD,  /* of a bucket's stage, from the whole bunch's factors */
  TASK_CLIP,   /* finds the scale for the updates that follow. Under ROUTE_SHARDED it is collective */
  TASK_UPDATE, /* of a bucket's own parameters, from the stored gradient */
} exchange_verb;

typedef struct {
  int time; /* see below. The tasks are in its order */
  exchange_verb verb;
  int bucket, transfer; /* those that it works on, or -1 */
} exchange_task;

typedef struct {
  bucket *buckets; /* highest stages first, as backward comes to them */
  exchange_transfer *transfers;
  exchange_task *tasks;
  int bucket_count, transfer_count, task_count;
  int *bucket_of; /* for each stage; -1 below the lowest trained one */
  size_t trained; /* the buckets tile the parameters from 0 to here */
  size_t moments; /* the length of an array of moments */
  bool is_tiny; /* few enough parameters that a backend may take the whole net through one kernel, in fp32 */
} exchange_schedule;

/* The times of a step. */
static inline int time_before_forward(int index) { return index; }
static inline int time_after_backward(const plan_spec *spec, int index) {
  return 2 * spec->stage_count - 1 - index;
}
static inline int time_of_step_end(const plan_spec *spec) { return 2 * spec->stage_count; }

/* Whether the task brings a rank the weights that the others updated in the step before. A launch leaves them
 * out of its first step, and runs them after its last. */
static inline bool task_shares_weights(const exchange_schedule *schedule, const exchange_task *task) {
  return task->transfer >= 0 && schedule->transfers[task->transfer].what >= PAYLOAD_WEIGHTS;
}

/* Whether it carries a bucket's gradient, or the last of what makes that. */
static inline bool transfer_is_gradient(const exchange_transfer *t) {
  return t->what == PAYLOAD_GRADIENT || t->what == PAYLOAD_DY;
}

/* Whether its low halves travel. */
static inline bool parameter_is_read_whole(const exchange_schedule *schedule, const parameter *p) {
  return parameter_is_trained(p) && (p->role == PARAMETER_VECTOR || schedule->is_tiny);
}

/* Then every bucket is. */
static inline bool schedule_is_sharded(const exchange_schedule *schedule) {
  return schedule->bucket_count > 0 && schedule->buckets[0].route == ROUTE_SHARDED;
}

static inline bucket_route stage_route(const exchange_schedule *schedule, int index) {
  return schedule->bucket_of[index] < 0 ? ROUTE_LOCAL : schedule->buckets[schedule->bucket_of[index]].route;
}

/* Whether a stage that goes by factors reads this stage's output, or with NET_INPUT the gathered rows. */
static inline bool output_is_factor(const plan_spec *spec, const exchange_schedule *schedule, int index) {
  for (const bucket *b = schedule->buckets; b < schedule->buckets + schedule->bucket_count; b++)
    if (b->route == ROUTE_FACTORS && spec->stages[b->lowest].inputs[0] == index) return true;
  return false;
}

/* Whether this stage's wgrad ends in its update, so that the gradient never reaches memory. Under clipping, a
 * backend that knows the gradient's norm beforehand may run that wgrad as the TASK_UPDATE. */
static inline bool update_is_fused(const plan_spec *spec, const exchange_schedule *schedule, int index) {
  bucket_route route = stage_route(schedule, index);
  return spec->optimizer.clip == 0 && (route == ROUTE_LOCAL || route == ROUTE_FACTORS);
}

/* Cuts the buckets, gives each trained parameter in `places` its offset, and lists the tasks. Pass the
 * schedule to exchange_schedule_free even after a failure. */
dt_status exchange_schedule_create(const plan_spec *spec, const stage_links *links, placement *places,
                                   exchange_schedule *schedule);
void exchange_schedule_free(exchange_schedule *schedule);
