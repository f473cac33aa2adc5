/* The operation harness: it drives any backend through kernels/backend.h alone, and holds it to reference.h.
 * main.c says how to run it, and cases.c holds the nets. */
#pragma once

#include "kernels/plan.h"
#include "src/net/net.h"
#include "tests/ops/reference.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>

#include <cmocka.h>

#define COUNT_OF(array) (sizeof(array) / sizeof *(array))

enum { PRECISION_COUNT = PRECISION_BF16 + 1 };
extern const char *const precision_names[PRECISION_COUNT];

typedef enum { RULE_OF_CASE, RULE_MOMENTUM, RULE_NESTEROV, RULE_PLAIN, RULE_ADAMW } update_rule;

/* ---- cases.c ---- */

/* A net and its data. */
typedef struct {
  const char *name, *net;
  shape frame; /* {n} for n flat values */
  int rows;
  loss_kind loss;
  update_rule rule; /* SGD with momentum, unless given */
  int context;      /* frames in a row; 1 unless given */
  bool sequence;    /* with a target for each of those */
  bool noise_estimate, bytes, normalized, permuted, labels;
  bool by_channel, planar; /* an image's statistics, and its frames in (channel, y, x) order */
  augmentation augment;    /* without the image's size */
  float label_smoothing;
  bool class_weights;
  /* Inputs and weights are small multiples of a power of two. Sums are then exact in any order, so that ties
   * are common, and in fp32 and bf16 a ReLU or a max pool has no excuse for deciding otherwise. */
  bool exact;
  bool every_mode;   /* it also runs under each optimiser, exchange and clip, and through the longer tests */
  bool many_outputs; /* of a smooth net: enough for test_rounding */
  int frozen;        /* so many of its first layers do not learn */
  bool cudnn;        /* it takes every convolution that it can; in the other cases it takes none */
  bool gpu_only;     /* too large to be worth a CPU's time */
  const char
      *words[PRECISION_COUNT]; /* the kernel that the case is for, as plan_describe names it on Hopper */
} net_case;

typedef enum {
  FAKE_NONE,
  FAKE_EAGER,    /* a pretended second rank holds half of this one's values */
  FAKE_CAPTURED, /* one rank, whose sums do nothing and so can be captured */
  FAKE_THREADS,  /* three ranks in threads: see ranks.c */
} fake_kind;

/* A way of training a case. */
typedef struct {
  const char *name;
  bool every_case;    /* else only the cases with `every_mode` */
  bool gradient_only; /* one step at a rate of zero, which leaves the gradient in the velocity */
  update_rule rule;
  fake_kind fake;
  exchange_kind exchange;
  bool wire_bf16;
  bool empty_steps; /* a step without rows, then one with a single row */
  bool faint;       /* gradients as small as AdamW's epsilon */
  float clip;       /* as a share of the first gradient's norm */
} training_mode;

extern const net_case net_cases[];
extern const size_t net_case_count;
extern const training_mode training_modes[];
extern const size_t training_mode_count;

/* ---- main.c ---- */

/* What one test is about. cmocka hands a test its subject as its state. */
typedef struct {
  backend_device *device;
  precision precision;
  const net_case *net;
  const training_mode *mode;
} subject;

/* Ends the test if a call fails. */
#define CHECK(call)                                                                                          \
  do {                                                                                                       \
    if ((call) != DT_OK) fail_msg("%s: %s", #call, error_message());                                         \
  } while (0)

/* ---- exchange.c ---- */

enum { MOST_PENDING = 64 };

/* A collective under way. */
typedef struct {
  collective call;
  backend_stream *stream;
  void *given; /* on the host: this rank's values, and then as many for the result */
} pending_collective;

/* Copies the values to the host, and makes all that the collective will write NaN on the device. */
dt_status pending_take(backend_device *device, const collective *call, int rank, int ranks,
                       backend_stream *stream, pending_collective *pending);
float pending_value(const pending_collective *pending, size_t i);
void pending_set_result(const pending_collective *pending, size_t i, float value);
dt_status pending_deliver(backend_device *device, const pending_collective *pending);

typedef struct {
  communicator ranks;
  backend_device *device;
  float factor; /* what a sum multiplies by */
  pending_collective pending[MOST_PENDING];
  int started, finished;
  size_t halves;    /* bf16 values sent */
  uint64_t history; /* a hash of the sums' sizes, in order */
} fake_exchange;

void fake_exchange_init(fake_exchange *fake, backend_device *device, fake_kind kind);

/* ---- trial.c ---- */

/* A run's state on the host. Parts that the plan lacks are zero. */
typedef struct {
  float *parts[PART_COUNT];
} host_state;

/* A subject made real: seeded data on the host and on the device, a starting state, steps, and a plan. */
typedef struct {
  subject of;
  net net;
  net_stages stages;
  plan_spec spec;
  fake_exchange fake;
  slab host, data;
  int frame_count, row_count;
  host_state start;
  step_args steps[LAUNCH_MAX_STEPS];
  backend_plan *plan;
  uint32_t draws; /* how many random values it has taken */
} trial;

/* Steps come in rounds of this many, each round going through the slab: two full bunches and a short one. */
enum { TRIAL_ROUND = 3 };

/* The values of a row of evaluation's outputs. */
static inline size_t trial_row_outputs(const trial *t) {
  return (size_t)plan_frames(&t->spec) * (size_t)t->net.outputs;
}

trial *trial_create(const subject *of);
void trial_destroy(trial *t);
/* Makes the plan, or a new one after a change to t->spec, and imports t->start. */
void trial_plan(trial *t);
/* How many paths the backend has: a GPU has its fast ones, and then the general one alone. */
static inline int trial_paths(const subject *of) { return of->device->is_host ? 1 : 2; }
/* Runs a check on a new trial for each. */
void trial_on_each_path(const subject *of, void (*check)(trial *t));
/* Puts t->host on the device, or does so again after a change. */
void trial_upload(trial *t);
void trial_import(trial *t, const host_state *state);
/* What the slot holds. Free it with host_state_free. */
host_state trial_read(trial *t, snapshot_slot slot);
/* The state as it stands. */
host_state trial_export(trial *t);
host_state host_state_create(const trial *t);
void host_state_free(host_state *state);
/* Launches steps first .. first + count - 1 and collects them. */
launch_record trial_launch(trial *t, int first, int count);
/* A reference that holds `state`. */
reference *trial_reference(const trial *t, const host_state *state, arithmetic how);
/* Prints all that tells this trial from the others. */
void trial_describe(const trial *t);

/* Uniform in [-1, 1), and the same on every run. */
float test_random(uint32_t *draws);
void *test_upload(backend_device *device, const void *values, size_t bytes);

/* ---- ranks.c ---- */

/* Runs a round of steps, checks that the ranks end alike, and returns their state. */
host_state ranks_run(const trial *t, launch_record *record);

/* ---- compare.c. Each prints what is off, and returns whether all is well. ---- */

/* A stretch of values, with `width` in a row. */
typedef struct {
  char name[96];
  size_t first, count, width;
} tensor;

/* One for each row of the net's table. Returns their count. */
int trial_tensors(const trial *t, state_part part, tensor tensors[NET_MAX_TENSORS]);

typedef struct {
  const float *got;
  const double *want;
  const float *start;    /* NULL, or where both began: the tolerance is then a share of the change */
  const double *doubted; /* NULL, or `want` with every close call gone the other way */
  double tolerance;      /* relative, in the 2-norm */
  double least_scale;    /* values count as at least this large */
  bool quiet;
} comparison;

bool compare_tensor(const comparison *c, const tensor *part);
bool compare_bits(const trial *t, const char *what, const host_state *got, const host_state *want);

/* ---- The tests ---- */

void test_philox(void **state);
void test_finite_differences(void **state);
void test_matmul(void **state);
void test_copies(void **state);
void test_mix(void **state);
void test_training(void **state);
void test_evaluation(void **state);
void test_pieces(void **state);
void test_rounding(void **state);
void test_repeats(void **state);
void test_snapshots(void **state);
void test_faults(void **state);
void test_buckets(void **state);
void test_pool_draws(void **state);
void test_kernels(void **state);

/* A line of kernels.txt. */
void kernels_print(const subject *of, FILE *to);

/* Whether few enough of the training tests so far have needed the allowance for close calls. Prints their
 * count. */
bool close_calls_are_few(void);
