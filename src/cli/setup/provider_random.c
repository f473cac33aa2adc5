/* The provider of random rows. */
#include "base/integer.h"
#include "base/memory.h"
#include "src/cli/setup/provider.h"
#include "src/data/sources/synthetic.h"

#include <stdlib.h>

/* So many rows, or fewer that fill so many bytes. bench/workloads.py gives the peers the same. */
enum { DATA_ROWS = 32768, DATA_BYTES = 1 << 30 };

typedef struct {
  data_provider head;
  bool classes;
  int planes; /* of a target */
  synthetic_spec spec;
} random_provider;

static dt_status match(data_provider *head, model *m) {
  random_provider *self = (random_provider *)head;
  m->classes = self->classes;
  self->spec.outputs = m->net.outputs;
  return DT_OK;
}

/* The rows are near enough to normal as they are, and a step does the same work with any statistics. */
static dt_status measure(data_provider *head, double input_scale, norm *inputs, norm *targets) {
  (void)input_scale;
  if (inputs) DT_TRY(norm_create(head->frame.width, inputs));
  return targets ? norm_create(((random_provider *)head)->spec.outputs, targets) : DT_OK;
}

static dt_status count_classes(data_provider *head, int classes, double *counts) {
  (void)head;
  for (int c = 0; c < classes; c++) counts[c] += 1; /* the labels are uniform */
  return DT_OK;
}

/* Whole bunches only: a short one would flatter the time of a step. */
static dt_status open_source(data_provider *head, const source_options *options, bool is_new,
                             stream_order *order, source **out) {
  (void)is_new, (void)order;
  synthetic_spec spec = ((random_provider *)head)->spec;
  spec.outputs *= ((random_provider *)head)->planes;
  int64_t rows = min64(DATA_ROWS, DATA_BYTES / ((int64_t)spec.frames * spec.frame_width *
                                                (int64_t)type_bytes(spec.frame_type)));
  spec.rows = divide_up(max64(rows, 1), options->bunch) * options->bunch;
  return synthetic_source_open(&spec, options, out);
}

static void close_provider(data_provider *head) { free(head); }

dt_status provider_open_random(const config *settings, row_rule rule, data_provider **out) {
  shape input = settings->input_shape;
  row_form frame = {3, {input.channels, input.height, input.width}, shape_units(input), ELEMENT_REAL};
  if (input.height == 1 && input.width == 1) frame = (row_form){1, {frame.width}, frame.width, ELEMENT_REAL};

  random_provider *self = NULL;
  DT_TRY(DT_NEW(self, 1));
  self->head = (data_provider){.name = "input_shape",
                               .frame = frame,
                               .match = match,
                               .measure = measure,
                               .count_classes = count_classes,
                               .open_source = open_source,
                               .close = close_provider};
  self->planes = loss_target_planes(settings->loss);
  self->classes = (settings->labels == LABELS_CLASSES && self->planes == 1) ||
                  (settings->labels == LABELS_AUTO && settings->loss == LOSS_XENT);
  self->spec = (synthetic_spec){.frame_width = frame.width,
                                .context = rule.context,
                                .frames = (int)max64(rule.frames, 1),
                                .frame_type = DT_F32,
                                .target_type = self->classes ? DT_I32 : DT_F32};
  *out = &self->head;
  return DT_OK;
}
