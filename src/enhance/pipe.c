#include "src/enhance/pipe.h"

#include <errno.h>
#include <stdio.h>
#include <string.h>

static const float full_scale = 32768;

static dt_status open_pipe(void *context, enhancer_seat *seat) {
  (void)context;
  seat->name = "standard input";
  seat->channels = 1;
  return DT_OK;
}

typedef struct {
  int hop;
  int64_t bytes; /* read so far */
} pipe_state;

/* A header would be taken for a click, and whatever follows for samples of this form. */
static bool starts_audio_file(const uint8_t *bytes, size_t count) {
  return count >= 12 && (memcmp(bytes + 8, "WAVE", 4) == 0 || memcmp(bytes, "fLaC", 4) == 0 ||
                         memcmp(bytes, "OggS", 4) == 0);
}

static dt_status read_hop(void *context, enhancer_seat *seat) {
  pipe_state *self = context;
  uint8_t bytes[2 * MIX_MAX_BINS];
  size_t count = fread(bytes, 1, 2 * (size_t)self->hop, stdin);
  if (ferror(stdin)) return DT_FAIL(DT_FAILED, "cannot read standard input: %s.", strerror(errno));
  if (self->bytes == 0 && starts_audio_file(bytes, count))
    return DT_FAIL(DT_BAD_INPUT,
                   "standard input is an audio file, not raw samples. Name the file, or pass it through "
                   "sox or ffmpeg for 16-bit mono at the model's rate.");
  self->bytes += (int64_t)count;
  seat->ended = feof(stdin);
  waveform *input = &seat->tracks->input;
  DT_TRY(waveform_extend(input, (int64_t)count / 2));
  float *samples = input->samples + input->count - count / 2;
  for (size_t i = 0; i < count / 2; i++)
    samples[i] = (float)(int16_t)(bytes[2 * i] | bytes[2 * i + 1] << 8) / full_scale;
  return DT_OK;
}

static dt_status write_hop(void *context, enhancer_seat *seat) {
  (void)context;
  waveform *output = &seat->tracks->output;
  for (int64_t i = 0; i < output->count; i++) {
    uint16_t level =
        (uint16_t)lrintf(fminf(fmaxf(output->samples[i] * full_scale, -full_scale), full_scale - 1));
    putchar_unlocked(level & 0xff);
    putchar_unlocked(level >> 8);
  }
  output->count = 0;
  if (fflush(stdout) == 0) return DT_OK;
  return DT_FAIL(DT_FAILED, "cannot write to standard output: %s.", strerror(errno));
}

static dt_status close_pipe(void *context, enhancer_seat *seat, dt_status status) {
  if (status != DT_OK || ((pipe_state *)context)->bytes % 2 == 0) return status;
  return DT_FAIL(DT_BAD_INPUT, "%s ended in the middle of a sample. Check that it is 16-bit audio.",
                 seat->name);
}

dt_status enhance_pipe(const model *m, backend_device *device, enhancer_options options) {
  static const enhancer_io io = {open_pipe, read_hop, write_hop, close_pipe};
  options.streams = true;
  return enhancer_run(m, device, options, &io, &(pipe_state){.hop = stft_hop(m->audio.rate)}, 0, 1);
}
