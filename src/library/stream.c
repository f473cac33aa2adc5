/* An audio stream: the program's own channel, a frame at a time, behind a queue that makes its delay
 * constant. */
#include "base/memory.h"
#include "src/enhance/channel.h"
#include "src/enhance/speech_model.h"
#include "src/library/library.h"

#include <stdlib.h>
#include <string.h>

/* Far above any recording, and low enough that no power overflows. */
static const float loudest = 1e6f;

struct dtrain_stream {
  model model; /* a shallow copy, settled */
  backend_plan *plan;
  channel path;
  float *queue; /* samples that are ready to go out */
  int64_t queued;
};

static void restart(dtrain_stream *self) {
  channel_restart(&self->path);
  self->queued = channel_delay(&self->path);
  memset(self->queue, 0, (size_t)self->queued * sizeof(float));
}

static dt_status allocate(const void *opened, void *result) {
  const dtrain_model *lender = opened;
  dtrain_stream *self = result;
  self->model = lender->model;
  if (self->model.audio.target == AUDIO_TARGET_UNKNOWN)
    return DT_FAIL(DT_BAD_INPUT,
                   "the model is not known to enhance speech. If it does, give dtrain convert the "
                   "model, a new name, and target=mask or target=spectrum.");
  DT_TRY(speech_model_settle(&self->model, (model_audio){0}, "the model"));
  if (self->model.rule.frames) self->model.rule.frames = 1;
  DT_TRY(model_infer_shapes(&self->model));
  DT_TRY(channel_create(&self->model, 1, &self->path));
  DT_TRY(DT_NEW(self->queue, (size_t)(channel_delay(&self->path) + self->path.transform.hop)));
  restart(self);
  return host_plan_create(&self->model, 1, lender->weights, &self->plan);
}

dtrain_status dtrain_stream_create(const dtrain_model *opened, dtrain_stream **created) {
  if (created) *created = NULL;
  if (!opened || !created) return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_stream_create was given NULL.");
  dtrain_stream *self;
  if (DT_NEW(self, 1) != DT_OK) return DTRAIN_FAILED;
  dtrain_status status = host_call(allocate, opened, self);
  if (status == DTRAIN_OK)
    *created = self;
  else
    dtrain_stream_destroy(self);
  return status;
}

void dtrain_stream_destroy(dtrain_stream *self) {
  if (!self) return;
  plan_destroy(self->plan);
  channel_free(&self->path);
  free(self->queue);
  free(self);
}

int dtrain_stream_rate(const dtrain_stream *self) { return self ? self->model.audio.rate : 0; }

size_t dtrain_stream_delay(const dtrain_stream *self) {
  return self ? (size_t)channel_delay(&self->path) : 0;
}

dtrain_status dtrain_stream_set_limit(dtrain_stream *self, double decibels) {
  if (!self) return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_stream_set_limit was given NULL.");
  if (!isgreaterequal(decibels, 0)) /* which does not trap on a NaN */
    return DT_FAIL(DTRAIN_BAD_INPUT, "a limit to the attenuation is 0 dB or more.");
  float_mode mode;
  host_float_enter(&mode);
  self->path.least_gain = channel_gain_at(decibels);
  host_float_leave(&mode);
  return DTRAIN_OK;
}

static dt_status enhance_piece(dtrain_stream *self) {
  const channel_piece *piece = &self->path.piece;
  DT_TRY(channel_analyse(&self->path));
  slab data = {.frames = piece->frames, .rows = piece->rows, .frame_type = DT_F32, .target_type = DT_F32};
  if (piece->count) DT_TRY(host_evaluate(self->plan, &data, 1, piece->outputs));
  model_restore_units(&self->model, piece->outputs, piece->count);
  self->queued += channel_synthesise(&self->path, self->queue + self->queued);
  return DT_OK;
}

static void dequeue(dtrain_stream *self, int64_t count, float *output) {
  memcpy(output, self->queue, (size_t)count * sizeof *output);
  self->queued -= count;
  memmove(self->queue, self->queue + count, (size_t)self->queued * sizeof *output);
}

static dt_status process(dtrain_stream *self, const float *input, int64_t count, float *output) {
  for (int64_t i = 0; i < count; i++)
    if (!(fabsf(input[i]) <= loudest))
      return DT_FAIL(DT_BAD_INPUT, "sample %lld, counted from 0, is %s.", (long long)i,
                     isfinite(input[i]) ? "far beyond full scale, which is 1" : "not finite");
  for (int64_t at = 0, taken; at < count; at += taken) {
    taken = channel_put(&self->path, input + at, count - at);
    if (channel_room(&self->path) == 0) DT_TRY(enhance_piece(self));
    dequeue(self, taken, output + at);
  }
  return DT_OK;
}

dtrain_status dtrain_stream_process(dtrain_stream *self, const float *input, size_t count, float *output) {
  if (!self || (count != 0 && (!input || !output)))
    return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_stream_process was given NULL.");
  if (count > INT64_MAX)
    return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_stream_process was given %lld samples.", (long long)count);
  float_mode mode;
  host_float_enter(&mode);
  dt_status status = process(self, input, (int64_t)count, output);
  host_float_leave(&mode);
  return (dtrain_status)status;
}

dtrain_status dtrain_stream_finish(dtrain_stream *self, float *output) {
  if (!self) return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_stream_finish was given NULL.");
  float_mode mode;
  host_float_enter(&mode);
  dt_status status = DT_OK;
  self->path.ended = true;
  while (output && status == DT_OK && !self->path.is_done) status = enhance_piece(self);
  if (output && status == DT_OK) dequeue(self, self->queued, output);
  restart(self);
  host_float_leave(&mode);
  return (dtrain_status)status;
}
