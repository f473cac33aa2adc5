#include "kernels/placement.h"

/* Where an order keeps the value of (row, channel, pixel). */
typedef struct {
  size_t offset, row, channel, pixel;
} strides;

typedef struct {
  size_t rows, channels, pixels;
} extent;

static void copy_tensor(extent size, const float *from, strides source, float *to, strides target) {
  for (size_t row = 0; row < size.rows; row++) {
    const float *read = from + source.offset + row * source.row;
    float *write = to + target.offset + row * target.row;
    if (size.pixels == 1) {
      memcpy(write, read, size.channels * sizeof *read);
      continue;
    }
    for (size_t pixel = 0; pixel < size.pixels; pixel++)
      for (size_t channel = 0; channel < size.channels; channel++)
        write[pixel * target.pixel + channel * target.channel] =
            read[pixel * source.pixel + channel * source.channel];
  }
}

/* A dense stage's columns are those of its input, which may be an image. A vector is a single row. */
static extent extent_of(const stage *s, const parameter *p) {
  if (p->role != PARAMETER_MATRIX) return (extent){1, p->count, 1};
  size_t rows = (size_t)p->dims[0],
         channels = (size_t)(p->rank == 2 ? stage_of_matrix(s).in.channels : p->dims[1]);
  return (extent){rows, channels, p->count / rows / channels};
}

static void copy_all(const plan_spec *spec, const placement *places, const float *from, float *to,
                     bool packing) {
  for (const stage *s = spec->stages; s < spec->stages + spec->stage_count; s++)
    for (int i = s->first_parameter; i < s->first_parameter + s->parameter_count; i++) {
      extent size = extent_of(s, &spec->parameters[i]);
      strides plain = {spec->parameters[i].offset, size.channels * size.pixels, size.pixels, 1};
      strides placed = {places[i].offset, (size_t)places[i].pitch, 1, (size_t)places[i].channel_pitch};
      copy_tensor(size, from, packing ? plain : placed, to, packing ? placed : plain);
    }
}

void placement_pack(const plan_spec *spec, const placement *places, const float *plain, float *placed) {
  copy_all(spec, places, plain, placed, true);
}

void placement_unpack(const plan_spec *spec, const placement *places, const float *placed, float *plain) {
  copy_all(spec, places, placed, plain, false);
}
