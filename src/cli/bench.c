/* dtrain bench: times the training loop, without validation or files, and prints one JSON object. */
#include "base/clock.h"
#include "base/integer.h"
#include "base/log.h"
#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/cli/setup/setup.h"

#include <jansson.h>
#include <math.h>
#include <stdlib.h>
#include <sys/resource.h>

enum { TRIALS = 7 };

/* Beside this, the tens of microseconds in which the device runs dry between trials do not count. */
static const double TRIAL_SECONDS = 0.1;

/* Times are seconds a step. */
typedef struct {
  double seconds;
  train_times parts;
} trial_timing;

typedef struct {
  exchange_kind exchange;
  double first_step_seconds;
  int64_t trial_steps;
  trial_timing trials[TRIALS]; /* fastest first */
  double step_rows;
  size_t device_bytes, wire_bytes, optimizer_bytes;
  char kernels[512];
} measurement;

/* All ranks take rank 0's reading, and so choose alike. */
static dt_status time_trial(trainer *t, const hardware *hw, int64_t steps, trial_timing *timing) {
  train_times before = trainer_times(t);
  double started = clock_seconds(), count = (double)steps;
  DT_TRY(trainer_run(t, steps));
  timing->seconds = (clock_seconds() - started) / count;
  train_times after = trainer_times(t);
  timing->parts = (train_times){.compute = (after.compute - before.compute) / count,
                                .exposed = (after.exposed - before.exposed) / count,
                                .overlap = (after.overlap - before.overlap) / count,
                                .data_wait = (after.data_wait - before.data_wait) / count};
  return hw->size > 1 ? comm_broadcast(hw->ranks, timing, sizeof *timing) : DT_OK;
}

/* Runs ever more steps until their time can be trusted, and sizes a trial by it. */
static dt_status warm_up(trainer *t, const config *settings, const hardware *hw, measurement *result) {
  DT_TRY(trainer_run(t, 1));
  result->first_step_seconds = clock_seconds() - clock_process_started();

  trial_timing timing = {0};
  for (int64_t trial_steps = 1, long_trials = 0; long_trials < 2;) {
    DT_TRY(time_trial(t, hw, trial_steps, &timing));
    long_trials = timing.seconds * (double)trial_steps >= TRIAL_SECONDS / 4 ? long_trials + 1 : 0;
    if (long_trials == 0) trial_steps *= 2;
  }
  int64_t steps = settings->steps > 0 ? settings->steps : (int64_t)ceil(TRIAL_SECONDS / timing.seconds);
  /* Under block momentum each timed trial holds its share of the averages. */
  int64_t unit = settings->exchange == EXCHANGE_BLOCK && hw->size > 1 ? settings->sync_every : 1;
  result->trial_steps = divide_up(steps, unit) * unit;
  return unit > 1 ? trainer_run(t, unit - trainer_position(t)->step % unit) : DT_OK;
}

static int compare_timings(const void *a, const void *b) {
  double difference = ((const trial_timing *)a)->seconds - ((const trial_timing *)b)->seconds;
  return (difference > 0) - (difference < 0);
}

static dt_status measure(config *settings, const hardware *hw, measurement *result) {
  setup rows = {0};
  trainer *t = NULL;
  stream_order order = {0};
  size_t free_before = 0, free_after = 0;
  train_job job = {.hardware = hw, .model = &rows.model, .gradient_factor = 1, .quiet = true};
  dt_status status = DT_OK;

  DT_TRY_GOTO(hw->device->ops->free_bytes(hw->device, &free_before));
  DT_TRY_GOTO(setup_open(settings, hw, NULL, &rows));
  DT_TRY_GOTO(setup_fill_model(&rows));
  job.options = setup_train_options(&rows);
  result->exchange = job.options.exchange;
  DT_TRY_GOTO(trainer_create(&job, &t));
  DT_TRY_GOTO(setup_attach(&rows, t, &order));
  DT_TRY_GOTO(warm_up(t, settings, hw, result));
  for (int i = 0; i < TRIALS; i++) DT_TRY_GOTO(time_trial(t, hw, result->trial_steps, &result->trials[i]));
  DT_TRY_GOTO(hw->device->ops->free_bytes(hw->device, &free_after));
  DT_TRY_GOTO(trainer_wire_bytes(t, &result->wire_bytes));
  result->optimizer_bytes = trainer_optimizer_bytes(t);

  qsort(result->trials, TRIALS, sizeof *result->trials, compare_timings);
  result->step_rows = (double)trainer_source(t)->rows / (double)trainer_source(t)->steps;
  result->device_bytes = free_before > free_after ? free_before - free_after : 0;
  snprintf(result->kernels, sizeof result->kernels, "%s", trainer_kernels(t));
done:
  trainer_destroy(t);
  setup_close(&rows);
  return status;
}

static const trial_timing *median(const measurement *m) { return &m->trials[TRIALS / 2]; }
static double samples_per_s(const measurement *m) { return m->step_rows / median(m)->seconds; }

static void set_number(json_t *object, const char *key, double value) {
  json_object_set_new(object, key, json_real(value));
}

static void set_bytes(json_t *object, const char *key, size_t bytes) {
  json_object_set_new(object, key, json_integer((json_int_t)bytes));
}

static json_t *describe(const config *settings, const hardware *hw, const measurement *m) {
  struct rusage usage;
  getrusage(RUSAGE_SELF, &usage);
  json_t *object = json_pack("{s:s, s:s, s:s, s:i, s:i, s:I}", "device", hw->device->name, "precision",
                             precision_name(hw->precision), "kernels", m->kernels, "ranks", hw->size, "bunch",
                             settings->bunch, "block_steps", (json_int_t)m->trial_steps);
  set_number(object, "us_per_step", 1e6 * median(m)->seconds);
  set_number(object, "us_per_step_min", 1e6 * m->trials[0].seconds);
  set_number(object, "us_per_step_max", 1e6 * m->trials[TRIALS - 1].seconds);
  set_number(object, "samples_per_s", samples_per_s(m));
  set_number(object, "data_wait_us", 1e6 * median(m)->parts.data_wait);
  set_number(object, "first_step_seconds", m->first_step_seconds);
  set_bytes(object, "host_memory_bytes", (size_t)usage.ru_maxrss * 1024);
  if (!hw->device->is_host) set_bytes(object, "device_memory_bytes", m->device_bytes);
  set_bytes(object, "optimizer_bytes", m->optimizer_bytes);
  return object;
}

static void add_exchange(json_t *object, const hardware *hw, const measurement *m, const measurement *alone) {
  set_bytes(object, "wire_bytes", m->wire_bytes);
  set_number(object, "compute_us", 1e6 * median(m)->parts.compute);
  set_number(object, "exposed_exchange_us", 1e6 * median(m)->parts.exposed);
  set_number(object, "overlap_us", 1e6 * median(m)->parts.overlap);
  set_number(object, "efficiency", samples_per_s(m) / (hw->size * samples_per_s(alone)));
}

/* The exchanges that were timed. */
typedef struct {
  measurement each[EXCHANGE_ALL];
  int count;
} contest;

/* Block momentum trains to another result, so it wins only where it was the one asked for. */
static const measurement *winner(const contest *timed) {
  const measurement *best = timed->each;
  for (const measurement *m = timed->each; m < timed->each + timed->count; m++)
    if (m->exchange != EXCHANGE_BLOCK && median(m)->seconds < median(best)->seconds) best = m;
  return best;
}

static json_t *describe_each(const hardware *hw, const contest *timed, const measurement *alone) {
  json_t *exchanges = json_object();
  for (const measurement *m = timed->each; m < timed->each + timed->count; m++) {
    json_t *figures = json_object();
    set_number(figures, "us_per_step", 1e6 * median(m)->seconds);
    set_bytes(figures, "optimizer_bytes", m->optimizer_bytes);
    add_exchange(figures, hw, m, alone);
    json_object_set_new(exchanges, exchange_name(m->exchange), figures);
  }
  return exchanges;
}

/* Rank 0 runs its share of the bunch alone, while the others wait. */
static dt_status add_scaling(json_t *object, config *settings, const hardware *hw, const contest *timed) {
  hardware alone = *hw;
  alone.size = 1;
  alone.exchange = NULL;
  settings->bunch = (int)divide_up(settings->bunch, hw->size);
  measurement one = {0};
  DT_TRY(measure(settings, &alone, &one));

  json_object_set_new(object, "comm", json_string(comm_exchange_name(hw->ranks)));
  json_object_set_new(object, "exchange", json_string(exchange_name(winner(timed)->exchange)));
  add_exchange(object, hw, winner(timed), &one);
  set_number(object, "one_rank_us_per_step", 1e6 * median(&one)->seconds);
  if (timed->count > 1) json_object_set_new(object, "exchanges", describe_each(hw, timed, &one));
  return DT_OK;
}

static dt_status report(config *settings, const hardware *hw, const contest *timed) {
  hardware_log(hw, winner(timed)->exchange, settings->wire);
  if (timed->count > 1)
    log_info("exchange=%s is the fastest that gives one rank's result",
             exchange_name(winner(timed)->exchange));
  json_t *object = describe(settings, hw, winner(timed));
  dt_status status = hw->size > 1 ? add_scaling(object, settings, hw, timed) : DT_OK;
  if (status == DT_OK) {
    json_dumpf(object, stdout, JSON_REAL_PRECISION(6));
    putchar('\n');
  }
  json_decref(object);
  return status;
}

static dt_status measure_exchanges(config *settings, const hardware *hw, contest *timed) {
  bool takes_all = settings->exchange == EXCHANGE_ALL;
  DT_TRY(comm_compare(hw->ranks, "settings", takes_all ? "exchange=all" : "one exchange"));
  if (!takes_all) return measure(settings, hw, &timed->each[timed->count++]);
  if (hw->size == 1)
    return DT_FAIL(DT_BAD_INPUT, "exchange=all needs several ranks: start it with mpirun -np N or srun.");
  for (exchange_kind exchange = 0; exchange < EXCHANGE_ALL; exchange++) {
    if (exchange == EXCHANGE_BLOCK && settings->bunch < hw->size) continue; /* it needs a row for each */
    settings->exchange = exchange;
    DT_TRY(measure(settings, hw, &timed->each[timed->count++]));
  }
  return DT_OK;
}

dt_status command_bench(config *settings, comm *ranks) {
  settings->epochs = 1000000; /* the most that the key takes: the trials never reach the end */
  hardware hw = {0};
  contest timed = {0};
  dt_status status = DT_OK;
  DT_TRY_GOTO(hardware_open(options_for_hardware(settings), ranks, &hw));
  DT_TRY_GOTO(measure_exchanges(settings, &hw, &timed));
  if (hw.rank == 0) status = report(settings, &hw, &timed);
done:
  hardware_close(&hw);
  return status;
}
