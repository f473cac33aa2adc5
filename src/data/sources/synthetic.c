#include "src/data/sources/synthetic.h"

#include "base/integer.h"
#include "base/memory.h"
#include "base/parallel.h"
#include "base/random.h"
#include "src/data/loader/resident.h"

#include <stdlib.h>

enum { JOB_VALUES = 1 << 18 };

/* An array of random values on the device. */
typedef struct {
  backend_device *device;
  uint64_t seed;
  uint32_t tag;
  char *memory;
  int64_t count;
  dt_type type;
  float low; /* DT_F32 values lie in [low, 1) */
  int classes;
} random_array;

static dt_status draw_part(void *context, int64_t index, int worker) {
  (void)worker;
  const random_array *array = context;
  int64_t first = index * JOB_VALUES, count = min64(JOB_VALUES, array->count - first);
  size_t bytes = type_bytes(array->type);
  void *values = memory_zeroed((size_t)count, bytes);
  if (!values) return DT_FAILED;
  random_block block = {{0}};
  for (int64_t i = 0; i < count; i++) {
    if (i % 4 == 0) block = random_philox(array->seed, (uint32_t)(i / 4), (uint32_t)index, 0, array->tag);
    uint32_t word = block.word[i % 4];
    if (array->type == DT_U8) ((uint8_t *)values)[i] = (uint8_t)word;
    if (array->type == DT_I32) ((int32_t *)values)[i] = (int32_t)(word % (uint32_t)array->classes);
    if (array->type == DT_F32) ((float *)values)[i] = array->low + (1 - array->low) * random_fraction(word);
  }
  dt_status status =
      array->device->ops->copy(array->device, array->memory + first * bytes, values, count * bytes, NULL);
  free(values);
  return status;
}

static dt_status draw(random_array array, void *memory, const source_options *options) {
  array.device = options->device;
  array.seed = options->seed;
  array.memory = memory;
  return parallel_run(options->threads, divide_up(array.count, JOB_VALUES), draw_part, &array);
}

dt_status synthetic_source_open(const synthetic_spec *spec, const source_options *options, source **out) {
  int32_t frame_count = (int32_t)spec->rows * spec->frames;
  random_array frames = {.tag = RANDOM_TAG(RANDOM_SYNTHETIC, 0),
                         .count = (int64_t)frame_count * spec->frame_width,
                         .type = spec->frame_type,
                         .low = -1};
  random_array targets = {.tag = RANDOM_TAG(RANDOM_SYNTHETIC, 1),
                          .count = (int64_t)frame_count * (spec->target_type == DT_I32 ? 1 : spec->outputs),
                          .type = spec->target_type,
                          .classes = spec->outputs == 1 ? 2 : spec->outputs};
  slab_bytes bytes = {.frames = frames.count * type_bytes(frames.type),
                      .targets = targets.count * type_bytes(targets.type)};
  resident *data = NULL;
  DT_TRY(resident_create(options->device, bytes, spec->rows, &data));
  data->frame_type = frames.type;
  data->target_type = targets.type;
  for (int32_t row = 0, at = 0; row < spec->rows; row++, at += spec->frames)
    data->memory.rows[row] = (row_descriptor){at - spec->context / 2, 0, frame_count - 1, at};
  dt_status status = draw(frames, data->memory.frames, options);
  if (status == DT_OK) status = draw(targets, data->memory.targets, options);
  if (status == DT_OK) return resident_source_open(data, options, out);
  resident_free(data);
  return status;
}
