/* The training loop. run_until, at the end, is the whole of it; the functions before are its parts.
 *
 * Every rank takes each branch alike, because a branch depends only on the options, on step numbers, and on
 * records that were summed over the ranks. */
#include "base/clock.h"
#include "base/integer.h"
#include "base/log.h"
#include "src/eval/variance.h"
#include "src/train/checkpoint/advice.h"
#include "src/train/loop/exchanges.h"
#include "src/train/loop/trainer.h"
#include "src/train/loop/validation.h"

#include <inttypes.h>
#include <math.h>

static int64_t steps_to_multiple(int64_t step, int64_t period) { return period - step % period; }

static int epoch_of(const trainer *t, int64_t step) { return (int)(step / t->source->steps); }
static int64_t step_in_epoch(const trainer *t) { return t->launched % t->source->steps; }

static double rate_of(const trainer *t, int64_t step) {
  return schedule_rate(t->job.options.schedule, t->position.newbob, t->source->steps, step);
}

static bool is_out_of_patience(const trainer *t) {
  int patience = t->job.options.patience;
  return patience > 0 && step_in_epoch(t) == 0 && t->position.stale_validations >= patience;
}

bool trainer_finished(const trainer *t) {
  return t->position.newbob.ended || is_out_of_patience(t) ||
         epoch_of(t, t->launched) >= t->job.options.schedule.epochs;
}

/* Whether all ranks hold the same state after the launched steps. Blocks begin anew with each epoch. */
static bool in_sync(const trainer *t) { return t->sync_every == 0 || step_in_epoch(t) % t->sync_every == 0; }

/* Whether this rank writes the run's files. */
static bool writes(const trainer *t) { return t->saver && t->write_failure.status == DT_OK; }

/* The others know nothing of a failed write and go on stepping, so this rank does too, and votes to stop. */
static void check_write(trainer *t, dt_status status) {
  if (t->write_failure.status == DT_OK) failure_keep(&t->write_failure, status);
}

/* ---- Launching ---- */

static dt_status fetch_slab(trainer *t) {
  double started = clock_seconds();
  comm_busy(t->job.hardware->ranks, "reading data");
  DT_TRY(t->source->fetch(t->source, epoch_of(t, t->launched), step_in_epoch(t), &t->slab));
  comm_busy(t->job.hardware->ranks, NULL);
  t->times.data_wait += clock_seconds() - started;

  /* A resumed run enters a slab part of the way through. */
  int64_t skipped = step_in_epoch(t) - t->slab.first_step;
  source_options options = trainer_source_options(t);
  t->slab_left = t->slab.steps - skipped;
  t->next_row = source_share_rows(&options, skipped * options.bunch);
  if (t->job.listener.slab) t->job.listener.slab(t->job.listener.context, &t->slab);
  return DT_OK;
}

/* A launch ends where the slab does, and wherever the loop has something to do. */
static int launch_length(const trainer *t, int64_t steps_wanted) {
  int64_t most = min64(t->slab_left, steps_wanted);
  int64_t save_every = t->job.folder ? t->job.options.checkpoint_every.steps : 0;
  if (t->sync_every > 0)
    most = min64(most, steps_to_multiple(step_in_epoch(t), t->sync_every));
  else if (save_every > 0)
    most = min64(most, steps_to_multiple(t->launched, save_every));
  return launcher_length(&t->launcher, most);
}

/* This rank's part in the next step, whose global bunch has `bunch` rows. */
static step_args next_step(const trainer *t, int bunch) {
  const hardware *hw = t->job.hardware;
  const train_options *options = &t->job.options;
  int first = (int)share_start(bunch, hw->rank, hw->size);
  int rows = (int)share_start(bunch, hw->rank + 1, hw->size) - first;
  int averaged_rows = t->sync_every > 0 ? rows : bunch; /* within a block a rank is on its own */
  step_args step = {
      .first_row = t->next_row,
      .rows = rows,
      .global_row = first,
      .bunch_rows = averaged_rows,
      .step = (uint32_t)t->launched,
      .row_weight = averaged_rows > 0 ? (float)(t->job.gradient_factor / averaged_rows) : 0,
      .lr = (float)rate_of(t, t->launched),
      .momentum = (float)number_list_at(options->momentum, epoch_of(t, t->launched)),
  };
  if (options->optimizer == OPTIMIZER_ADAMW) {
    step.adam_first = (float)(1 / (1 - pow(ADAMW_BETA1, (double)t->launched + 1)));
    step.adam_second = (float)(1 / sqrt(1 - pow(ADAMW_BETA2, (double)t->launched + 1)));
  }
  return step;
}

static launch_votes own_votes(const trainer *t) {
  if (!t->job.folder) return (launch_votes){0};
  double save_every = t->job.options.checkpoint_every.seconds;
  bool overdue = save_every > 0 && clock_seconds() - t->saved_at >= save_every;
  return (launch_votes){.stop = stop_reason(&t->job.folder->clock) || t->write_failure.status != DT_OK,
                        .save = overdue && writes(t) && !saver_is_busy(t->saver)};
}

static dt_status launch_steps(trainer *t, int count) {
  step_args steps[LAUNCH_MAX_STEPS];
  int bunch = 0;
  for (int i = 0; i < count; i++) {
    bunch = t->slab_left == 1 ? t->slab.last_bunch : t->job.options.bunch;
    steps[i] = next_step(t, bunch);
    t->next_row += steps[i].rows;
    t->slab_left--;
    t->launched++;
  }
  return launcher_launch(&t->launcher, &t->slab.data, steps, count, bunch, own_votes(t));
}

/* ---- Collecting ---- */

static dt_status fail_diverged(trainer *t, const char *what, int64_t step) {
  char text[256];
  snprintf(text, sizeof text, "the %s is not finite at step %" PRId64 " (epoch %d): training has diverged.",
           what, step, epoch_of(t, step - 1) + 1);
  progress_clear(&t->bar);
  if (writes(t) && saver_flush_best(t->saver) != DT_OK) log_warning("%s", error_message());
  if (t->saver) return advice_on_divergence(t->job.folder, text);
  return DT_FAIL(DT_FAILED, "%s %s", text, t->job.options.divergence_advice);
}

static void log_step(trainer *t) {
  run_position *at = &t->position;
  step_metrics metrics = {epoch_of(t, at->step - 1) + 1, at->step, rate_of(t, at->step - 1),
                          loss_mean(at->logged_loss)};
  if (writes(t)) metrics_add_step(&t->job.folder->metrics, &metrics);
  at->logged_loss = (loss_sum){0};
}

/* Step by step, so that no figure depends on how the steps were cut into launches. */
static dt_status record_steps(trainer *t, const launch_result *launch) {
  run_position *at = &t->position;
  int log_every = t->job.folder ? t->job.options.log_every : 0;
  for (int i = 0; i < launch->steps; i++) {
    double loss = launch->record.loss[i];
    if (!isfinite(loss)) return fail_diverged(t, "loss", at->step + 1);
    if (launch->record.faults[i] != 0) return fail_diverged(t, "gradient", at->step + 1);

    int rows = i + 1 == launch->steps ? launch->last_bunch : t->job.options.bunch;
    at->step++;
    at->epoch_loss = (loss_sum){at->epoch_loss.sum + loss, at->epoch_loss.rows + rows};
    if (log_every == 0) continue;
    at->logged_loss = (loss_sum){at->logged_loss.sum + loss, at->logged_loss.rows + rows};
    if (at->step % log_every == 0) log_step(t);
  }
  return DT_OK;
}

/* Reads records until only `pending` launches are left under way. */
static dt_status collect(trainer *t, int pending) {
  while (launcher_pending(&t->launcher) > pending) {
    const launch_result *launch = NULL;
    DT_TRY(launcher_collect(&t->launcher, &launch));
    DT_TRY(record_steps(t, launch));
    if (t->launcher.timed_steps > 0) {
      t->times.compute += launch->record.compute_seconds / t->job.hardware->size;
      t->times.exposed += launch->record.exposed_seconds / t->job.hardware->size;
      t->times.overlap += launch->record.overlap_seconds / t->job.hardware->size;
    }
    comm_progress(t->job.hardware->ranks, t->position.step);
    progress_draw(&t->bar, t->position.step, loss_mean(t->position.epoch_loss));
  }
  if (writes(t)) check_write(t, saver_poll(t->saver));
  if (writes(t)) check_write(t, metrics_flush(&t->job.folder->metrics));
  return DT_OK;
}

/* ---- Collectives between launches ---- */

/* Their caller has noted GPU_AWAITED. */
static dt_status await_collectives(trainer *t) {
  const hardware *hw = t->job.hardware;
  DT_TRY(t->ops->stream_follow_steps(hw->device, t->follower));
  DT_TRY(t->ops->stream_wait(hw->device, t->follower));
  comm_note_gpu(hw->ranks, hw->device, GPU_IDLE);
  return DT_OK;
}

/* Sharded state has to be gathered, so every rank comes here, also when rank 0 can no longer write. */
static dt_status take_snapshot(trainer *t, snapshot_slot slot) {
  if (t->saver) check_write(t, saver_release(t->saver, slot));
  if (t->exchange != EXCHANGE_SHARDED) return plan_snapshot(t->plan, slot);
  comm_note_gpu(t->job.hardware->ranks, t->job.hardware->device, GPU_AWAITED);
  DT_TRY(plan_snapshot(t->plan, slot));
  return await_collectives(t);
}

static dt_status begin_block(trainer *t) {
  t->in_block = true;
  t->block_started = clock_seconds();
  return plan_block_begin(t->plan, t->block_momentum);
}

/* Waiting on both sides of the average costs little once a block, and tells compute from exchange. */
static dt_status end_block(trainer *t) {
  DT_TRY(collect(t, 0));
  t->in_block = false;
  double computed = clock_seconds();
  comm_note_gpu(t->job.hardware->ranks, t->job.hardware->device, GPU_AWAITED);
  DT_TRY(plan_block_end(t->plan, t->block_momentum));
  DT_TRY(await_collectives(t));
  if (t->blocks++ == 0) return DT_OK; /* the first average also connects the ranks */
  t->times.compute += computed - t->block_started;
  t->times.exposed += clock_seconds() - computed;
  return DT_OK;
}

static void advise_on_exchange(trainer *t) {
  bool is_measured = t->times.compute + t->times.exposed > 2 || t->launcher.timed_steps >= 50;
  if (t->advised || t->job.quiet || !is_measured || t->times.exposed <= t->times.compute) return;
  t->advised = true;
  progress_clear(&t->bar);
  exchanges_advise_on_time(&t->job, t->times);
}

/* ---- The end of an epoch ---- */

static bool validation_due(const trainer *t, int epoch) {
  int every = t->job.options.valid_every;
  return t->job.valid_rows > 0 && (every <= 1 || epoch % every == 0 || trainer_finished(t));
}

static dt_status validate(trainer *t, epoch_metrics *metrics) {
  run_position *at = &t->position;
  validation_figures figures;
  DT_TRY(validation_run(t->job.hardware, t->job.model, t->plan, t->valid, &figures));
  if (!isfinite(figures.loss)) return fail_diverged(t, "validation loss", at->step);
  metrics->valid_loss = figures.loss;
  metrics->valid_error = figures.error;
  DT_TRY(variance_measure(t->job.model, t->job.hardware->ranks, t->job.hardware->device, t->plan, t->valid));
  if (t->job.valid_pairs) {
    DT_TRY(trainer_export(t));
    DT_TRY(validation_score_speech(t->job.hardware, t->job.model, t->job.valid_pairs, &figures));
  }
  metrics->valid_stoi = figures.speech.stoi;
  metrics->valid_si_sdr = figures.speech.si_sdr;

  if (t->job.options.schedule.kind == SCHEDULE_NEWBOB && at->best_epoch > 0 &&
      at->step > t->job.options.schedule.warmup)
    at->newbob = schedule_judge(at->newbob, at->best_loss, figures.loss);
  bool is_best = validation_judge(figures, t->job.options.monitor, metrics->epoch, at);
  if (t->job.folder && is_best) DT_TRY(take_snapshot(t, SNAPSHOT_BEST));
  if (writes(t) && is_best) saver_keep_best(t->saver);
  if (writes(t)) check_write(t, saver_offer_best(t->saver));
  return DT_OK;
}

static dt_status end_epoch(trainer *t) {
  DT_TRY(collect(t, 0));
  run_position *at = &t->position;
  double started = t->epoch_started - at->epoch_seconds;
  epoch_metrics metrics = {.epoch = epoch_of(t, at->step),
                           .step = at->step,
                           .lr = rate_of(t, at->step - 1),
                           .train_loss = loss_mean(at->epoch_loss),
                           .valid_loss = NAN,
                           .valid_error = NAN,
                           .valid_stoi = NAN,
                           .valid_si_sdr = NAN,
                           .samples_per_s = (double)at->epoch_loss.rows / (clock_seconds() - started)};
  if (validation_due(t, metrics.epoch)) DT_TRY(validate(t, &metrics));
  t->epoch_started = clock_seconds();
  metrics.seconds = t->epoch_started - started;
  at->epoch_loss = (loss_sum){0};
  at->epoch_seconds = 0;

  if (!t->job.quiet) progress_log_epoch(&t->bar, &metrics);
  if (t->job.listener.epoch) t->job.listener.epoch(t->job.listener.context, &metrics);
  if (!writes(t)) return DT_OK;
  metrics_add_epoch(&t->job.folder->metrics, &metrics);
  check_write(t, metrics_flush(&t->job.folder->metrics));
  return DT_OK;
}

/* ---- Checkpoints ---- */

static bool checkpoint_due(const trainer *t) {
  if (!t->job.folder) return false;
  int64_t every = t->job.options.checkpoint_every.steps;
  return t->launcher.agreed.save || t->launcher.agreed.stop || trainer_finished(t) ||
         (every > 0 && t->launched / every > t->saved_step / every);
}

/* Collecting first proves every rank good up to this step. The files are written while training goes on. */
static dt_status save_checkpoint(trainer *t) {
  DT_TRY(collect(t, 0));
  t->launcher.agreed.save = false;
  t->saved_step = t->launched;
  DT_TRY(take_snapshot(t, SNAPSHOT_STATE));
  if (!writes(t)) return DT_OK;

  run_position position = t->position;
  position.epoch_seconds += clock_seconds() - t->epoch_started;
  check_write(t, saver_save(t->saver, &position));
  t->saved_at = clock_seconds();
  return DT_OK;
}

/* Returns once the last checkpoint is on the disk. */
static dt_status leave(trainer *t) {
  if (t->saver) check_write(t, saver_wait(t->saver));
  DT_TRY(comm_agree(t->job.hardware->ranks, failure_raise(&t->write_failure)));
  if (trainer_finished(t)) return DT_OK;
  const char *reason = stop_reason(&t->job.folder->clock);
  char text[256];
  snprintf(text, sizeof text, "stopped by %s at step %" PRId64 " (epoch %d)",
           reason ? reason : "another rank's signal or clock", t->launched, epoch_of(t, t->launched - 1) + 1);
  return advice_on_stop(t->job.folder, text);
}

/* ---- The loop ---- */

static dt_status run_until(trainer *t, int64_t end) {
  while (t->launched < end && !trainer_finished(t)) {
    if (t->slab_left == 0) DT_TRY(fetch_slab(t));
    if (t->sync_every > 0 && !t->in_block) DT_TRY(begin_block(t));
    DT_TRY(launch_steps(t, launch_length(t, end - t->launched)));
    DT_TRY(collect(t, LAUNCH_LAG));
    if (!in_sync(t)) continue;

    if (t->sync_every > 0) DT_TRY(end_block(t));
    if (step_in_epoch(t) == 0) DT_TRY(end_epoch(t));
    advise_on_exchange(t);
    if (!checkpoint_due(t)) continue;

    DT_TRY(save_checkpoint(t));
    if (t->launcher.agreed.stop || trainer_finished(t)) return leave(t);
  }
  return collect(t, 0);
}

dt_status trainer_run(trainer *t, int64_t steps) {
  if (t->launcher.launched == 0 && t->job.hardware->size > 1 && !t->job.quiet)
    DT_TRY(exchanges_advise_on_bytes(t->plan, t->exchange));
  dt_status status = run_until(t, t->launched + min64(steps, INT64_MAX - t->launched));
  progress_clear(&t->bar);
  return status;
}

dt_status trainer_export(trainer *t) {
  DT_TRY(take_snapshot(t, SNAPSHOT_STATE));
  if (t->job.hardware->rank != 0) return DT_OK;
  return plan_export(t->plan, SNAPSHOT_STATE, PART_WEIGHTS, t->job.model->parameters);
}
