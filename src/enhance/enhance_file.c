#include "src/enhance/enhance_file.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/formats/media/sound.h"

#include <stdlib.h>

enum { BUFFER_TICKS = 16384 };

/* One channel's way from the file's rate to the model's, through the net, and back. */
typedef struct {
  resampler down, up;
  enhancer_channel channel;
  waveform enhanced, ready; /* at the model's rate, and at the file's */
} pipeline;

typedef struct {
  enhancer *engine;
  sound_reader reader;
  sound_writer writer;
  int channels;
  pipeline *pipelines;
  float *ticks, *single; /* a buffer: interleaved, and one channel of it */
  int64_t read, written;
} transfer;

static dt_status open_pipelines(transfer *t) {
  int file_rate = t->reader.info.samplerate, model_rate = t->engine->net.model->audio.rate;
  DT_TRY(DT_NEW(t->ticks, (size_t)BUFFER_TICKS * (size_t)t->channels));
  DT_TRY(DT_NEW(t->single, BUFFER_TICKS));
  DT_TRY(DT_NEW(t->pipelines, (size_t)t->channels));
  for (pipeline *l = t->pipelines; l < t->pipelines + t->channels; l++) {
    DT_TRY(resampler_create(file_rate, model_rate, &l->down));
    DT_TRY(resampler_create(model_rate, file_rate, &l->up));
    DT_TRY(enhancer_start(t->engine, &l->channel));
  }
  return DT_OK;
}

static void close_pipelines(transfer *t) {
  for (int c = 0; t->pipelines && c < t->channels; c++) {
    resampler_free(&t->pipelines[c].down);
    resampler_free(&t->pipelines[c].up);
    waveform_free(&t->pipelines[c].channel.input);
    waveform_free(&t->pipelines[c].enhanced);
    waveform_free(&t->pipelines[c].ready);
  }
  free(t->pipelines);
  free(t->ticks);
  free(t->single);
}

/* Passes on channel `c` of the buffer. An empty buffer is the end. */
static dt_status push_channel(transfer *t, int c, int64_t count) {
  pipeline *l = &t->pipelines[c];
  for (int64_t i = 0; i < count; i++) t->single[i] = t->ticks[i * t->channels + c];
  DT_TRY(resampler_push(&l->down, count ? t->single : NULL, count, &l->channel.input));
  l->enhanced.count = 0;
  DT_TRY(enhancer_advance(t->engine, &l->channel, count == 0, &l->enhanced));
  if (l->enhanced.count) DT_TRY(resampler_push(&l->up, l->enhanced.samples, l->enhanced.count, &l->ready));
  if (count) return DT_OK;
  DT_TRY(resampler_push(&l->up, NULL, 0, &l->ready));
  /* Two changes of rate may have rounded the length down. */
  int64_t missing = t->read - t->written - l->ready.count;
  return missing > 0 ? waveform_extend(&l->ready, missing) : DT_OK;
}

/* Every pipeline has as much ready as the first. */
static dt_status write_ready(transfer *t) {
  int64_t total = min64(t->pipelines[0].ready.count, t->read - t->written);
  for (int64_t at = 0; at < total; at += BUFFER_TICKS) {
    int64_t count = min64(total - at, BUFFER_TICKS);
    for (int c = 0; c < t->channels; c++)
      for (int64_t i = 0; i < count; i++)
        t->ticks[i * t->channels + c] = t->pipelines[c].ready.samples[at + i];
    DT_TRY(sound_write(&t->writer, t->ticks, count));
  }
  for (int c = 0; c < t->channels; c++) waveform_drop(&t->pipelines[c].ready, total);
  t->written += total;
  return DT_OK;
}

static dt_status pass_through(transfer *t) {
  int64_t count;
  do {
    DT_TRY(sound_read(&t->reader, t->ticks, BUFFER_TICKS, &count));
    t->read += count;
    for (int c = 0; c < t->channels; c++) DT_TRY(push_channel(t, c, count));
    DT_TRY(write_ready(t));
  } while (count);
  return DT_OK;
}

dt_status enhance_file(enhancer *engine, const char *input, const char *output, plot *picture,
                       double *seconds) {
  transfer t = {.engine = engine};
  DT_TRY(sound_open(input, 0, &t.reader));
  t.channels = t.reader.info.channels;
  dt_status status;
  DT_TRY_GOTO(open_pipelines(&t));
  t.pipelines[0].channel.plot = picture;
  DT_TRY_GOTO(sound_create(output, input, &t.reader.info, &t.writer));
  DT_TRY_GOTO(sound_finish(&t.writer, pass_through(&t)));
  *seconds += (double)t.read / t.reader.info.samplerate;
done:
  close_pipelines(&t);
  sound_close(&t.reader);
  return status;
}
