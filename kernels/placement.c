#include "kernels/placement.h"

#include <string.h>

/* Where each order keeps the weight of (row, channel, pixel), and the biases. */
typedef struct {
  size_t weights, row, channel, pixel, biases;
} strides;

static void copy_stage(const stage *s, const float *from, strides source, float *to, strides target) {
  size_t rows = (size_t)s->out.channels, channels = (size_t)s->in.channels;
  size_t pixels = (size_t)stage_fan_in(s) / channels;
  for (size_t row = 0; row < rows; row++) {
    const float *read = from + source.weights + row * source.row;
    float *write = to + target.weights + row * target.row;
    if (pixels == 1) {
      memcpy(write, read, channels * sizeof *read);
      continue;
    }
    for (size_t pixel = 0; pixel < pixels; pixel++)
      for (size_t channel = 0; channel < channels; channel++)
        write[pixel * target.pixel + channel * target.channel] =
            read[pixel * source.pixel + channel * source.channel];
  }
  memcpy(to + target.biases, from + source.biases, rows * sizeof *from);
}

static void copy_stages(const stage *stages, const placement *places, int count, const float *from, float *to,
                        bool packing) {
  size_t offset = 0;
  for (int i = 0; i < count; i++) {
    const stage *s = &stages[i];
    if (!stage_has_weights(s)) continue;
    size_t fan_in = (size_t)stage_fan_in(s);
    strides plain = {offset, fan_in, fan_in / (size_t)s->in.channels, 1,
                     offset + fan_in * (size_t)s->out.channels};
    strides placed = {places[i].weights, (size_t)places[i].pitch, 1, (size_t)places[i].channel_pitch,
                      places[i].biases};
    copy_stage(s, from, packing ? plain : placed, to, packing ? placed : plain);
    offset += stage_parameters(s);
  }
}

void placement_pack(const stage *stages, const placement *places, int count, const float *plain,
                    float *placed) {
  copy_stages(stages, places, count, plain, placed, true);
}

void placement_unpack(const stage *stages, const placement *places, int count, const float *placed,
                      float *plain) {
  copy_stages(stages, places, count, placed, plain, false);
}
