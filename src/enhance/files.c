#include "src/enhance/files.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/formats/media/sound.h"

#include <stdlib.h>

enum { BUFFER_TICKS = 16384 };

/* One channel's way from the file's rate to the model's, and back. */
typedef struct {
  resampler down, up;
  waveform ready; /* at the file's rate */
} conversion;

/* The two files of a seat. */
typedef struct {
  sound_reader reader;
  sound_writer writer;
  bool is_reading, is_writing;
  conversion *conversions;
  float *ticks, *single; /* a buffer: interleaved, and one channel of it */
  int64_t read, written;
} transfer;

typedef struct {
  enhance_job *job;
  int rate; /* the model's */
  bool plots;
  transfer transfers[ENHANCER_MOST_SEATS];
  _Atomic int64_t done, failed, microseconds;
} files;

static dt_status open_files(void *context, enhancer_seat *seat) {
  files *all = context;
  transfer *t = &all->transfers[seat->number];
  const char *output = all->job->outputs[seat->index];
  *t = (transfer){0};
  if (!output) return DT_OK;
  seat->name = all->job->inputs->entries[seat->index].path;
  if (all->plots) DT_TRY(plot_create(all->rate, &seat->plot));
  DT_TRY(folder_make_above(output));
  DT_TRY(sound_open(seat->name, 0, &t->reader));
  t->is_reading = true;
  seat->channels = t->reader.info.channels;
  DT_TRY(DT_NEW(t->ticks, (size_t)BUFFER_TICKS * (size_t)seat->channels));
  DT_TRY(DT_NEW(t->single, BUFFER_TICKS));
  DT_TRY(DT_NEW(t->conversions, (size_t)seat->channels));
  for (int c = 0; c < seat->channels; c++) {
    DT_TRY(resampler_create(t->reader.info.samplerate, all->rate, &t->conversions[c].down));
    DT_TRY(resampler_create(all->rate, t->reader.info.samplerate, &t->conversions[c].up));
  }
  DT_TRY(sound_create(output, seat->name, &t->reader.info, &t->writer));
  t->is_writing = true;
  return DT_OK;
}

static dt_status read_buffer(void *context, enhancer_seat *seat) {
  transfer *t = &((files *)context)->transfers[seat->number];
  int64_t count;
  DT_TRY(sound_read(&t->reader, t->ticks, BUFFER_TICKS, &count));
  t->read += count;
  seat->ended = count == 0;
  for (int c = 0; c < seat->channels; c++) {
    for (int64_t i = 0; i < count; i++) t->single[i] = t->ticks[i * seat->channels + c];
    DT_TRY(resampler_push(&t->conversions[c].down, count ? t->single : NULL, count, &seat->tracks[c].input));
  }
  return DT_OK;
}

static dt_status convert_back(const transfer *t, conversion *back, waveform *enhanced, bool is_last) {
  if (enhanced->count) DT_TRY(resampler_push(&back->up, enhanced->samples, enhanced->count, &back->ready));
  enhanced->count = 0;
  if (!is_last) return DT_OK;
  DT_TRY(resampler_push(&back->up, NULL, 0, &back->ready));
  /* Two changes of rate may have rounded the length down. */
  int64_t missing = t->read - t->written - back->ready.count;
  return missing > 0 ? waveform_extend(&back->ready, missing) : DT_OK;
}

static dt_status write_ready(void *context, enhancer_seat *seat) {
  transfer *t = &((files *)context)->transfers[seat->number];
  int channels = seat->channels;
  for (int c = 0; c < channels; c++)
    DT_TRY(convert_back(t, &t->conversions[c], &seat->tracks[c].output, seat->is_done));
  int64_t total = min64(t->conversions[0].ready.count, t->read - t->written); /* the others have as much */
  for (int64_t at = 0; at < total; at += BUFFER_TICKS) {
    int64_t count = min64(total - at, BUFFER_TICKS);
    for (int c = 0; c < channels; c++)
      for (int64_t i = 0; i < count; i++)
        t->ticks[i * channels + c] = t->conversions[c].ready.samples[at + i];
    DT_TRY(sound_write(&t->writer, t->ticks, count));
  }
  for (int c = 0; c < channels; c++) waveform_drop(&t->conversions[c].ready, total);
  t->written += total;
  return DT_OK;
}

static dt_status close_files(void *context, enhancer_seat *seat, dt_status status) {
  files *all = context;
  transfer *t = &all->transfers[seat->number];
  if (t->is_writing) status = sound_finish(&t->writer, status);
  if (t->is_writing && status == DT_OK) {
    all->done++;
    all->microseconds += llround(1e6 * (double)t->read / t->reader.info.samplerate);
    if (seat->plot) status = plot_write(seat->plot, all->job->plot);
  }
  for (int c = 0; t->conversions && c < seat->channels; c++) {
    resampler_free(&t->conversions[c].down);
    resampler_free(&t->conversions[c].up);
    waveform_free(&t->conversions[c].ready);
  }
  free(t->conversions);
  free(t->ticks);
  free(t->single);
  free(seat->plot);
  if (t->is_reading) sound_close(&t->reader);
  if (status != DT_BAD_INPUT || all->job->inputs->count == 1) return status;
  log_warning("left out: %s", error_message());
  all->failed++;
  return DT_OK;
}

dt_status enhance_files(const model *m, backend_device *device, enhancer_options options, enhance_job *job) {
  static const enhancer_io io = {open_files, read_buffer, write_ready, close_files};
  files all = {.job = job, .rate = m->audio.rate};
  for (int64_t first = 0, end; first < job->inputs->count; first = end) {
    all.plots = job->plot && !all.done;
    end = all.plots ? first + 1 : job->inputs->count;
    DT_TRY(enhancer_run(m, device, options, &io, &all, first, end));
  }
  job->done = all.done;
  job->failed = all.failed;
  job->seconds = (double)all.microseconds / 1e6;
  return DT_OK;
}
