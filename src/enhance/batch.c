#include "src/enhance/batch.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>

/* A GRU takes its frames one after another, so only many lanes fill a GPU. A CPU pays for the dead frames of
 * a last piece, and so has short ones. The frames of a window model are rows, and one piece is batch enough.
 */
enum { GPU_LANES = 32, GPU_FRAMES = 256, CPU_LANES = 16, CPU_FRAMES = 64, WINDOW_FRAMES = 1024 };
enum { MOST_UNITS = 1 << 29 }; /* of an evaluation, over all layers */

/* Whole sentences of up to 64, 128, ... frames share a plan. Longer ones each make their own. */
enum { SHORTEST_SENTENCE = 64, SHARED_LENGTHS = 7 };

struct shaped_net {
  model model; /* a shallow copy, with rule.frames of its own */
  inference net;
};

dt_status batch_open(const model *m, backend_device *device, inference_options options, bool streams,
                     batch *self) {
  int frames = !m->rule.frames ? WINDOW_FRAMES : device->is_host ? CPU_FRAMES : GPU_FRAMES;
  *self = (batch){m, device, options,
                  .width = streams           ? 1
                           : device->is_host ? CPU_LANES
                                             : GPU_LANES,
                  .most_frames = streams ? 1 : frames};
  if (!m->rule.frames || model_needs_whole_sentences(m)) return DT_OK;
  int64_t frame_units = net_row_units(&m->net) / m->rule.frames;
  while (self->most_frames > 1 && frame_units * self->most_frames * self->width > MOST_UNITS)
    self->most_frames /= 2;
  self->options.carried_rows = self->width;
  size_t cells = (size_t)self->width * (size_t)self->most_frames * (size_t)m->frame.width;
  DT_TRY(DT_NEW(self->frames, cells));
  DT_TRY(DT_NEW(self->outputs, cells));
  return DT_NEW(self->rows, (size_t)self->width);
}

void batch_close(batch *self) {
  for (int i = 0; i < self->net_count; i++) {
    if (self->nets[i]) inference_close(&self->nets[i]->net);
    free(self->nets[i]);
  }
  free((void *)self->nets);
  free(self->frames);
  free(self->outputs);
  free(self->rows);
}

static dt_status shape_model(const model *m, int frames, model *shaped) {
  *shaped = *m;
  shaped->rule.frames = frames;
  return model_infer_shapes(shaped);
}

/* Net `index`, for sequences of so many frames, or with 0 for windows. */
static dt_status find_net(batch *self, int index, int frames, inference **runner) {
  /* NOLINTNEXTLINE(bugprone-sizeof-expression): a list of pointers */
  for (; self->net_count <= index; self->net_count++) DT_TRY(DT_GROW(self->nets, self->net_count));
  if (!self->nets[index]) DT_TRY(DT_NEW(self->nets[index], 1));
  shaped_net *found = self->nets[index];
  *runner = &found->net;
  if (found->net.plan && found->model.rule.frames == frames) return DT_OK;
  inference_close(*runner);
  DT_TRY(shape_model(self->model, frames, &found->model));
  return inference_open(&found->model, self->device, self->options, *runner);
}

/* ---- Pieces that stand alone ---- */

static int length_class(int64_t frames) {
  int index = 0;
  while (index < SHARED_LENGTHS && frames > SHORTEST_SENTENCE << index) index++;
  return index;
}

static int padded_length(int64_t frames) {
  int index = length_class(frames);
  return index < SHARED_LENGTHS ? SHORTEST_SENTENCE << index : (int)min64(frames, INT32_MAX);
}

dt_status batch_fit_sentence(const batch *self, int64_t frames, int *most_frames) {
  model *trial;
  DT_TRY(DT_NEW(trial, 1));
  *most_frames = padded_length(frames);
  dt_status status = shape_model(self->model, *most_frames, trial);
  free(trial);
  return status;
}

static dt_status run_alone(batch *self, const channel_piece *piece) {
  inference *runner;
  DT_TRY(self->model->rule.frames
             ? find_net(self, length_class(piece->count), padded_length(piece->count), &runner)
             : find_net(self, 0, 0, &runner));
  return inference_run(runner, piece->frames, piece->frame_count, piece->rows, piece->row_count,
                       piece->outputs);
}

/* ---- Pieces that go on from the last ---- */

static bool has_rows(const channel_piece *piece) { return piece && piece->row_count > 0; }

/* Up to `width` lanes. An idle one before the last busy one runs on any frame. */
static dt_status run_together(batch *self, int index, channel_piece *const *lanes, int count) {
  size_t bins = (size_t)self->model->frame.width, frame_bytes = bins * sizeof(float);
  while (count > 0 && !has_rows(lanes[count - 1])) count--;
  if (count == 0) return DT_OK;
  int32_t frames = 0;
  for (int i = 0; i < count; i++) {
    self->rows[i] = (row_descriptor){0};
    if (!has_rows(lanes[i])) continue;
    row_descriptor row = lanes[i]->rows[0];
    memcpy(self->frames + frames * bins, lanes[i]->frames + row.first * bins,
           (size_t)lanes[i]->count * frame_bytes);
    int32_t shift = frames - row.first;
    self->rows[i] = (row_descriptor){.first = frames, .low = row.low + shift, .high = row.high + shift};
    frames += (int32_t)lanes[i]->count;
  }
  inference *runner;
  DT_TRY(find_net(self, index, self->most_frames, &runner));
  DT_TRY(inference_run(runner, self->frames, frames, self->rows, count, self->outputs));
  for (int i = 0; i < count; i++)
    if (has_rows(lanes[i]))
      memcpy(lanes[i]->outputs, self->outputs + bins * self->most_frames * i,
             (size_t)lanes[i]->count * frame_bytes);
  return DT_OK;
}

dt_status batch_run(batch *self, channel_piece *const *lanes, int count) {
  if (self->options.carried_rows)
    for (int first = 0; first < count; first += self->width)
      DT_TRY(run_together(self, first / self->width, lanes + first, (int)min64(self->width, count - first)));
  else
    for (int i = 0; i < count; i++)
      if (has_rows(lanes[i])) DT_TRY(run_alone(self, lanes[i]));
  return DT_OK;
}
