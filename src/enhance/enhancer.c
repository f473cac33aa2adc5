#include "src/enhance/enhancer.h"

#include "base/failure.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/parallel.h"

#include <stdatomic.h>
#include <stdlib.h>

/* A seat keeps its tracks' memory from one recording to the next. */
typedef struct {
  enhancer_seat seat;
  int track_count;
  bool is_taken;
} place;

typedef struct {
  batch net;
  float least_gain;
  const enhancer_io *io;
  void *context;
  _Atomic int64_t next;
  int64_t end;
  place places[ENHANCER_MOST_SEATS];
  int place_count;
  channel_piece **lanes; /* [channels][place_count] */
  int lane_count;
} enhancer;

/* ---- One recording, on any thread ---- */

static dt_status start_track(const enhancer *self, enhancer_track *track, int most_frames) {
  if (track->path.most_frames != most_frames) {
    channel_free(&track->path);
    dt_status status = channel_create(self->net.model, most_frames, &track->path);
    if (status != DT_OK) return channel_free(&track->path), status;
  }
  channel_restart(&track->path);
  track->path.least_gain = self->least_gain;
  return DT_OK;
}

static dt_status read_whole(const enhancer *self, enhancer_seat *seat, int *most_frames) {
  while (!seat->ended) DT_TRY(self->io->read(self->context, seat));
  int rate = self->net.model->audio.rate;
  int64_t samples = seat->tracks->input.count;
  dt_status status = batch_fit_sentence(&self->net, samples / stft_hop(rate) + 1, most_frames);
  if (status != DT_BAD_INPUT) return status;
  return DT_FAIL(status,
                 "%s lasts %.0f s, which a net that is not causal must take at once. Cut it shorter: %s",
                 seat->name, (double)samples / rate, error_message());
}

static dt_status start_recording(const enhancer *self, place *p) {
  enhancer_seat *seat = &p->seat;
  DT_TRY(self->io->open(self->context, seat));
  seat->is_done = seat->channels == 0;
  if (seat->is_done) return DT_OK;
  for (; p->track_count < seat->channels; p->track_count++) DT_TRY(DT_GROW(seat->tracks, p->track_count));
  for (enhancer_track *track = seat->tracks; track < seat->tracks + seat->channels; track++)
    track->input.count = track->output.count = track->taken = 0;
  int most_frames = self->net.most_frames;
  if (model_needs_whole_sentences(self->net.model)) DT_TRY(read_whole(self, seat, &most_frames));
  for (int c = 0; c < seat->channels; c++) DT_TRY(start_track(self, &seat->tracks[c], most_frames));
  return DT_OK;
}

static dt_status analyse_piece(const enhancer *self, enhancer_seat *seat) {
  const enhancer_track *first = seat->tracks;
  while (!seat->ended && first->input.count - first->taken < channel_room(&first->path))
    DT_TRY(self->io->read(self->context, seat));
  for (enhancer_track *track = seat->tracks; track < seat->tracks + seat->channels; track++) {
    waveform *input = &track->input;
    if (input->count)
      track->taken += channel_put(&track->path, input->samples + track->taken, input->count - track->taken);
    track->path.ended = seat->ended && track->taken == input->count;
    if (2 * track->taken >= input->count) { /* so that a long input is not moved again and again */
      waveform_drop(input, track->taken);
      track->taken = 0;
    }
    DT_TRY(channel_analyse(&track->path));
  }
  return DT_OK;
}

static dt_status deliver_piece(const enhancer *self, enhancer_seat *seat) {
  const channel_piece *shown = &seat->tracks->path.piece;
  if (seat->plot) plot_add(seat->plot, PLOT_BEFORE, shown->spectra, shown->count);
  for (enhancer_track *track = seat->tracks; track < seat->tracks + seat->channels; track++) {
    int64_t start = track->output.count;
    DT_TRY(waveform_extend(&track->output, channel_most_output(&track->path)));
    track->output.count = start + channel_synthesise(&track->path, track->output.samples + start);
  }
  if (seat->plot) plot_add(seat->plot, PLOT_AFTER, shown->spectra, shown->count);
  seat->is_done = seat->tracks->path.is_done;
  return self->io->write ? self->io->write(self->context, seat) : DT_OK;
}

/* Leaves the seat with a piece for the net, of this recording or a later one, unless there are no more. */
static dt_status advance_seat(void *context, int64_t number, int worker) {
  (void)worker;
  enhancer *self = context;
  place *p = &self->places[number];
  for (;;) {
    dt_status status;
    if (p->is_taken) {
      status = deliver_piece(self, &p->seat);
    } else {
      p->seat = (enhancer_seat){(int)number, atomic_fetch_add(&self->next, 1), .tracks = p->seat.tracks};
      if (p->seat.index >= self->end) return DT_OK;
      status = start_recording(self, p);
    }
    if (status == DT_OK && !p->seat.is_done) status = analyse_piece(self, &p->seat);
    p->is_taken = status == DT_OK && !p->seat.is_done;
    if (p->is_taken) return DT_OK;
    DT_TRY(self->io->close(self->context, &p->seat, status));
  }
}

/* ---- All of them ---- */

/* Fills the lanes, and counts those up to the last busy one. */
static dt_status gather_lanes(enhancer *self, int *count) {
  *count = 0;
  for (int lane = 0; lane < self->lane_count; lane++) self->lanes[lane] = NULL;
  for (const place *p = self->places; p < self->places + self->place_count; p++)
    for (int c = 0; p->is_taken && c < p->seat.channels; c++) {
      int lane = c * self->place_count + p->seat.number;
      /* NOLINTNEXTLINE(bugprone-sizeof-expression): a list of pointers */
      for (; self->lane_count <= lane; self->lane_count++) DT_TRY(DT_GROW(self->lanes, self->lane_count));
      self->lanes[lane] = &p->seat.tracks[c].path.piece;
      *count = (int)max64(*count, lane + 1);
    }
  return DT_OK;
}

static dt_status run_rounds(enhancer *self) {
  for (;;) {
    int lanes;
    DT_TRY(parallel_run(self->net.device->threads, self->place_count, advance_seat, self));
    DT_TRY(gather_lanes(self, &lanes));
    if (lanes == 0) return DT_OK;
    DT_TRY(batch_run(&self->net, self->lanes, lanes));
  }
}

dt_status enhancer_run(const model *m, backend_device *device, enhancer_options options,
                       const enhancer_io *io, void *context, int64_t first, int64_t end) {
  enhancer self = {.least_gain = options.least_gain, .io = io, .context = context, .next = first, .end = end};
  dt_status status = batch_open(m, device, options.inference, options.streams, &self.net);
  self.place_count = (int)min64(min64(self.net.width, ENHANCER_MOST_SEATS), end - first);
  if (status == DT_OK) status = run_rounds(&self);

  kept_failure failure = {0};
  failure_keep(&failure, status);
  for (place *p = self.places; p < self.places + self.place_count; p++) {
    if (p->is_taken) io->close(context, &p->seat, DT_FAILED);
    for (enhancer_track *track = p->seat.tracks; track < p->seat.tracks + p->track_count; track++) {
      waveform_free(&track->input);
      waveform_free(&track->output);
      channel_free(&track->path);
    }
    free(p->seat.tracks);
  }
  free((void *)self.lanes);
  batch_close(&self.net);
  return failure_raise(&failure);
}
