#include "src/tasks/apply.h"

#include "base/integer.h"
#include "base/memory.h"
#include "src/formats/tables/csv_writer.h"
#include "src/formats/tables/table_writer.h"

#include <stdlib.h>

/* Rows are seen once, so slabs need only be large enough to hide the reading. */
enum { CACHE_BYTES = 64 << 20, OUTPUT_VALUES = 8 << 20 };
enum { CARRIED_FRAMES = 256 };

typedef struct {
  dataset *data;
  rowset *frames, *rows; /* by frame, and as the net takes them */
  backend_device *device;
  inference inference;
  eval_pass run;
  int64_t first_row; /* in the files */
} pass;

/* A sequence net takes each sentence whole: in one row, or if it is causal in pieces that carry its state. */
static dt_status fit_sentences(pass *p, model *m) {
  int64_t longest = 0;
  for (const row_run *run = p->frames->runs; run < p->frames->runs + p->frames->run_count; run++)
    longest = max64(longest, run[1].row - run->row);
  p->run.carries = longest > CARRIED_FRAMES && net_is_causal(&m->net);
  p->frames->rule.frames = m->rule.frames = (int)min64(longest, p->run.carries ? CARRIED_FRAMES : INT32_MAX);
  if (model_infer_shapes(m) == DT_OK) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s has a sentence of %lld frames, which a net that is not causal must take at once. Cut it "
                 "shorter: %s",
                 p->data->inputs->name, (long long)longest, error_message());
}

static dt_status pass_start(pass *p, model *m, const apply_options *options) {
  data_range range;
  DT_TRY(evaluate_prepare_data(m, p->data));
  DT_TRY(data_range_parse(p->data, "range", options->range, &range));
  DT_TRY(rowset_select(p->data, m->rule, range, &p->frames));
  if (p->frames->rows == 0)
    return DT_FAIL(DT_BAD_INPUT, "%s gives no rows%s. Check the file and range.", p->data->inputs->name,
                   m->rule.whole_windows ? ": no sentence is as long as the model's window" : "");
  if (m->rule.frames) DT_TRY(fit_sentences(p, m));
  DT_TRY(rowset_cut(p->frames, &p->rows));
  p->first_row = rowset_anchor(p->rows, 0);
  DT_TRY(comm_open_device(NULL, options->device, options->threads, &p->device));
  inference_options running = options->inference;
  running.carried_rows = p->run.carries;
  DT_TRY(inference_open(m, p->device, running, &p->inference));
  p->run.model = m;
  p->run.device = p->device;
  p->run.plan = p->inference.plan;
  p->run.files = p->frames;
  iterator_options reading = {.device = p->device,
                              .batch_rows = p->inference.batch_rows,
                              .ranks = 1,
                              .cache = CACHE_BYTES,
                              .most_rows = max64(OUTPUT_VALUES / m->net.outputs, p->inference.batch_rows),
                              .threads = p->device->threads};
  return iterator_open(p->rows, &reading, &p->run.rows);
}

static void pass_close(pass *p) {
  iterator_close(p->run.rows);
  rowset_release(p->frames);
  rowset_release(p->rows);
  inference_close(&p->inference);
  if (p->device) p->device->ops->device_close(p->device);
}

/* ---- eval ---- */

/* Targets are read as they were in training, where they can be. */
static dt_status settle_targets(model *m, dataset *data, label_mode mode, const loss_kind *loss) {
  if (mode == LABELS_AUTO && !m->any_targets && data->targets->row.width == 1) {
    if (m->classes) mode = LABELS_CLASSES;
    if (!m->classes && m->net.outputs == 1) mode = LABELS_VALUES;
  }
  DT_TRY(dataset_match_outputs(data, mode, m->net.outputs, net_ends_in_sigmoid(&m->net)));
  m->classes = data->target_type == DT_I32;
  if (m->any_targets || loss) DT_TRY(model_choose_loss(m, loss));
  if (m->loss != LOSS_COMPRESSED) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "loss=compressed needs the phases of recordings, which %s lacks. Give another, such as loss=mse.",
      data->targets->name);
}

dt_status apply_evaluate(model *m, dataset *data, const apply_options *options, label_mode labels,
                         const loss_kind *loss, json_t *results) {
  pass p = {.data = data};
  dt_status status;
  DT_TRY_GOTO(model_accept_input(m, &data->inputs->row, options->input, data->inputs->name));
  DT_TRY_GOTO(settle_targets(m, data, labels, loss));
  DT_TRY_GOTO(pass_start(&p, m, options));
  DT_TRY_GOTO(evaluate_rows(&p.run, results, NULL));
  if (json_is_null(json_object_get(results, "loss")))
    status =
        DT_FAIL(DT_FAILED,
                "the loss on %s is not finite. Check that its values are on the scale of the training data.",
                data->inputs->name);
done:
  pass_close(&p);
  return status;
}

/* ---- predict ---- */

static dt_status check_output_choice(const model *m, output_choice output) {
  bool logits = m->net.outputs > 1 && (m->classes || m->any_targets || m->loss == LOSS_XENT);
  if (output == OUTPUT_RAW || logits || net_ends_in_sigmoid(&m->net) ||
      (m->classes && output == OUTPUT_LABEL))
    return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "output=%s is for classifiers, but this model gives values. Use output=raw.",
                 output == OUTPUT_PROB ? "prob" : "label");
}

/* The file that predictions go to. */
typedef struct {
  const pass *source;
  output_choice output;
  dt_type type;
  double *restored; /* for DT_F64 */
  table_writer *npy;
  csv_writer csv; /* if there is no `npy` */
  int64_t written;
} predictions;

static void put_heading(csv_writer *csv, const name_list *names, int index, const char *stem, int first) {
  char numbered[32];
  snprintf(numbered, sizeof numbered, "%s%d", stem, first + index);
  csv_put_text(csv, names->count ? names->items[index] : numbered);
}

static void put_header(const pass *p, predictions *out) {
  const model *m = p->inference.model;
  const schema *names = &m->names;
  const char *row_heading = p->data->inputs->tables[0]->row_heading;
  if (row_heading) csv_put_text(&out->csv, row_heading);
  if (out->output == OUTPUT_LABEL)
    csv_put_text(&out->csv, m->classes && names->targets.count ? names->targets.items[0] : "label");
  for (int c = 0; out->output != OUTPUT_LABEL && c < m->net.outputs; c++) {
    if (out->output == OUTPUT_RAW && !names->classes.count)
      put_heading(&out->csv, m->classes ? &names->classes : &names->targets, c, "y", 1);
    else if (!m->classes && names->targets.count)
      csv_put_text(&out->csv, names->targets.items[c]);
    else /* a single output stands for class 1 */
      put_heading(&out->csv, &names->classes, c + (m->net.outputs == 1), "", 0);
  }
  csv_end_line(&out->csv);
}

static void put_rows(const pass *p, const void *values, int64_t rows, predictions *out) {
  const model *m = p->inference.model;
  const file_list *inputs = p->data->inputs;
  int width = out->output == OUTPUT_LABEL ? 1 : m->net.outputs;
  for (int64_t row = 0; row < rows; row++, out->written++) {
    const void *cells = (const char *)values + (size_t)(row * width) * type_bytes(out->type);
    if (inputs->tables[0]->row_heading) {
      const char *name = file_list_row_name(inputs, p->first_row + out->written);
      csv_put_text(&out->csv, name ? name : "");
    }
    if (out->output == OUTPUT_LABEL && m->names.classes.count)
      csv_put_text(&out->csv, m->names.classes.items[*(const int32_t *)cells]);
    else
      csv_put_numbers(&out->csv, cells, out->type, width);
    csv_end_line(&out->csv);
  }
}

static dt_status write_batch(void *context, const eval_batch *batch) {
  predictions *out = context;
  const model *m = out->source->inference.model;
  float *outputs = batch->result.outputs;
  const void *values = outputs;
  if (out->output == OUTPUT_LABEL) {
    values = batch->result.guesses;
  } else if (out->type == DT_F64) {
    model_restore_precisely(m, outputs, batch->rows, out->restored);
    values = out->restored;
  } else if (out->output == OUTPUT_RAW) {
    model_restore_units(m, outputs, batch->rows);
  } else {
    model_make_probabilities(m, outputs, batch->rows);
  }
  if (out->npy) return table_append(out->npy, values, batch->rows);
  put_rows(out->source, values, batch->rows, out);
  return DT_OK;
}

static dt_status create_file(const pass *p, const char *path, predictions *out) {
  int width = p->inference.model->net.outputs;
  if (csv_is_named(path)) {
    DT_TRY(csv_create(path, &out->csv));
    put_header(p, out);
    return DT_OK;
  }
  row_form values = {.rank = 1, .dims = {width}, .width = width, .kind = ELEMENT_REAL},
           label = {.width = 1, .kind = ELEMENT_INTEGER};
  table_layout layout = {.format = &npy_format,
                         .row = out->output == OUTPUT_LABEL ? label : values,
                         .rows = p->frames->rows,
                         .as_doubles = out->type == DT_F64};
  return table_create(path, &layout, &out->npy);
}

static dt_status write_predictions(const pass *p, output_choice output, const char *path) {
  const model *m = p->inference.model;
  bool is_precise = output == OUTPUT_RAW && m->target_norm.precise_mean;
  predictions out = {.source = p,
                     .output = output,
                     .type = output == OUTPUT_LABEL ? DT_I32
                             : is_precise           ? DT_F64
                                                    : DT_F32};
  dt_status status;
  if (is_precise) DT_TRY(DT_NEW(out.restored, (size_t)(pass_batch_rows(&p->run) * m->net.outputs)));
  DT_TRY_GOTO(create_file(p, path, &out));
  status = pass_visit(&p->run, write_batch, &out);
  status = out.npy ? table_finish(out.npy, status) : file_finish(&out.csv.file, status);
done:
  free(out.restored);
  return status;
}

dt_status apply_predict(model *m, dataset *data, const apply_options *options, output_choice output,
                        const char *path) {
  DT_TRY(check_output_choice(m, output));
  m->rule.whole_windows =
      false; /* every frame gets a row, even from a net that was trained without the edges */
  pass p = {.data = data, .run.guesses = output == OUTPUT_LABEL};
  dt_status status;
  DT_TRY_GOTO(model_accept_input(m, &data->inputs->row, options->input, data->inputs->name));
  DT_TRY_GOTO(pass_start(&p, m, options));
  status = write_predictions(&p, output, path);
done:
  pass_close(&p);
  return status;
}
