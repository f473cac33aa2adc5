#include "src/data/files/dataset.h"

#include "base/memory.h"
#include "base/text.h"
#include "src/data/files/pairing.h"
#include "src/data/files/sentences.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

/* 8-bit inputs are scaled and others are not, so a list cannot hold both. */
static dt_status check_one_kind(const file_list *inputs) {
  const table *first = inputs->tables[0];
  for (int i = 1; i < inputs->count; i++) {
    const table *other = inputs->tables[i];
    if ((other->row.kind == ELEMENT_BYTE) != (first->row.kind == ELEMENT_BYTE))
      return DT_FAIL(DT_BAD_INPUT, "%s holds %s, but %s holds %s. Give %s files of one kind.", first->path,
                     first->element, other->path, other->element, inputs->key);
  }
  return DT_OK;
}

static dt_status check_same_rows(const file_list *x, const file_list *y) {
  if (x->rows != y->rows)
    return DT_FAIL(DT_BAD_INPUT, "%s has %" PRId64 " rows, but %s has %" PRId64 ". Check %s and %s.", x->name,
                   x->rows, y->name, y->rows, x->key, y->key);
  /* Lists of one length are meant as pairs, and this catches pairs that are out of order. */
  for (int i = 0; x->count == y->count && i < x->count; i++)
    if (x->tables[i]->rows != y->tables[i]->rows)
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s has %" PRId64 " rows, but its partner %s has %" PRId64 ". Check the order of %s and %s.",
          x->tables[i]->path, x->tables[i]->rows, y->tables[i]->path, y->tables[i]->rows, x->key, y->key);
  return DT_OK;
}

static dt_status check_same_sentences(const file_list *x, const file_list *y) {
  if (!x->marks_sentences || !y->marks_sentences) return DT_OK;
  if (x->sentences != y->sentences)
    return DT_FAIL(DT_BAD_INPUT, "%s has %" PRId64 " sentences, but %s has %" PRId64 ". Check %s and %s.",
                   x->name, x->sentences, y->name, y->sentences, x->key, y->key);
  for (int64_t s = 0; s < x->sentences; s++)
    if (x->starts[s + 1] != y->starts[s + 1])
      return DT_FAIL(
          DT_BAD_INPUT,
          "Sentence %" PRId64 " has %" PRId64 " frames in %s, but %" PRId64 " in %s. Check %s and %s.", s,
          x->starts[s + 1] - x->starts[s], x->name, y->starts[s + 1] - y->starts[s], y->name, x->key, y->key);
  return DT_OK;
}

static dt_status take_targets(dataset *data, const char *key) {
  for (int i = 0; i < data->inputs->count; i++)
    if (!data->inputs->tables[i]->targets)
      return DT_FAIL(DT_BAD_INPUT, "%s, given as %s, holds no targets beside its inputs, so dtrain needs %s.",
                     data->inputs->tables[i]->path, data->inputs->key, key);
  return file_list_take_targets(data->inputs, &data->targets);
}

static dt_status open_targets(dataset *data, named_files targets, table_request request) {
  if (!targets.files) return take_targets(data, targets.key);
  request.wants = WANTS_TARGETS;
  if (data->inputs->is_unrolled) request.sentence_rank = 1; /* a frame's target may be a single number */
  DT_TRY(file_list_open(targets.key, targets.files, data->inputs->order, request, &data->targets));
  if (sentences_have_names(data->inputs) && sentences_have_names(data->targets))
    return sentences_pair_by_name(data->inputs, data->targets);
  DT_TRY(check_same_rows(data->inputs, data->targets));
  pairing_report(data->inputs, data->targets);
  return check_same_sentences(data->inputs, data->targets);
}

static dt_status open_sides(dataset *data, named_files inputs, named_files targets, glob_order_choice order,
                            table_request request) {
  if (request.y_columns && targets.files && strcmp(inputs.files, targets.files) == 0) targets.files = NULL;
  request.is_paired = targets.files != NULL;
  request.wants = targets.key && !targets.files ? WANTS_BOTH : WANTS_INPUTS;
  DT_TRY(file_list_open(inputs.key, inputs.files, order, request, &data->inputs));
  DT_TRY(check_one_kind(data->inputs));
  DT_TRY(names_copy(&data->inputs->tables[0]->columns, &data->names.inputs));
  data->frame_type = data->inputs->row.kind == ELEMENT_BYTE ? DT_U8 : DT_F32;
  data->target_type = DT_F32;
  if (!targets.key) return DT_OK;
  DT_TRY(open_targets(data, targets, request));
  DT_TRY(names_copy(&data->targets->tables[0]->columns, &data->names.targets));
  DT_TRY(names_copy(&request.known.classes, &data->known.names));
  data->known.may_differ = request.may_differ;
  return classes_number(data->targets, &data->known, &data->names.classes);
}

dt_status dataset_open_with(named_files inputs, named_files targets, glob_order_choice order,
                            table_request request, dataset **out) {
  dataset *data = NULL;
  DT_TRY(DT_NEW(data, 1));
  data->references = 1;
  dt_status status = open_sides(data, inputs, targets, order, request);
  if (status == DT_OK)
    *out = data;
  else
    dataset_release(data);
  return status;
}

dataset *dataset_retain(dataset *data) {
  data->references++;
  return data;
}

void dataset_release(dataset *data) {
  if (!data || --data->references > 0) return;
  file_list_close(data->inputs);
  file_list_close(data->targets);
  schema_free(&data->names);
  names_free(&data->known.names);
  free(data);
}

static bool wants_pfile_label(const dataset *data, label_mode mode, int outputs) {
  if (!file_list_has_label(data->targets)) return false;
  if (mode == LABELS_CLASSES || data->targets->row.width != outputs) return true;
  return mode == LABELS_AUTO && strcmp(data->inputs->name, data->targets->name) == 0;
}

static dt_status match_named_classes(dataset *data, label_mode mode, int outputs) {
  const name_list *classes = &data->names.classes;
  char listed[NAMES_TEXT_BYTES];
  names_format(classes, listed);
  if (mode == LABELS_VALUES)
    return DT_FAIL(DT_BAD_INPUT, "%s has the classes %s where values are wanted. Check labels and %s.",
                   data->targets->name, listed, data->targets->key);
  if (classes->count == 1)
    return DT_FAIL(DT_BAD_INPUT, "%s has only the class %s. Give two or more.", data->targets->name, listed);
  double number;
  bool may_be_values = mode == LABELS_AUTO && text_to_number(classes->items[classes->count - 1], &number);
  if (classes->count != (outputs == 1 ? 2 : outputs))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has %d classes (%s), but the net's last layer has %d output%s. End it with dense:%d, "
                   "or mend the labels.%s",
                   data->targets->name, classes->count, listed, outputs, outputs == 1 ? "" : "s",
                   classes->count, may_be_values ? " If they are values, end it with dense:1." : "");
  data->target_type = DT_I32;
  data->classes = classes->count;
  return DT_OK;
}

dt_status dataset_match_outputs(dataset *data, label_mode mode, int outputs, bool ends_in_sigmoid) {
  file_list *y = data->targets;
  if (!y) return DT_OK;
  if (data->names.classes.count > 0) return match_named_classes(data, mode, outputs);
  if (wants_pfile_label(data, mode, outputs)) file_list_use_label(y);
  const char *unit = y->marks_sentences ? "frame" : "row";
  if (mode == LABELS_CLASSES && y->row.width != 1)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has %d values a %s, but class labels are one. Set labels=values, or check %s.",
                   y->name, y->row.width, unit, y->key);
  bool look_like_classes =
      y->row.width == 1 && y->row.kind != ELEMENT_REAL && (outputs > 1 || ends_in_sigmoid);
  if (mode == LABELS_CLASSES || (mode == LABELS_AUTO && look_like_classes)) {
    data->target_type = DT_I32;
    data->classes = outputs == 1 ? 2 : outputs;
    DT_TRY(classes_from_numbers(y, &data->known, data->classes, &data->names.classes));
    return data->names.classes.count > 0 ? match_named_classes(data, mode, outputs) : DT_OK;
  }
  data->target_type = DT_F32;
  if (y->row.width == outputs) return DT_OK;
  if (y->row.width == 1)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s has 1 value a %s, but the net's last layer has %d. Set labels=classes if they are class "
        "numbers; else change dense:%d, or check %s.",
        y->name, unit, outputs, outputs, y->key);
  return DT_FAIL(DT_BAD_INPUT,
                 "%s has %d values a %s, but the net's last layer has %d. Change dense:%d, or check %s.",
                 y->name, y->row.width, unit, outputs, outputs, y->key);
}

dt_status dataset_fill_gaps(dataset *data, const schema *known) {
  size_t width = (size_t)data->inputs->row.width;
  if (known->means && (size_t)known->inputs.count == width && (size_t)data->names.inputs.count == width) {
    DT_TRY(DT_NEW(data->names.means, width));
    memcpy(data->names.means, known->means, width * sizeof *known->means);
  }
  for (int i = 0; i < data->inputs->count; i++) {
    table *t = data->inputs->tables[i];
    t->fill = data->names.means;
    if (t->gaps > 0 && !t->fill)
      return DT_FAIL(DT_BAD_INPUT,
                     "%s has missing values, but there are no means for them: the training data was no table "
                     "of as many columns. Fill them in, or set missing=drop.",
                     t->path);
  }
  return DT_OK;
}

static dt_status normalise_side(file_list *side, const norm *statistics, double unit) {
  if (!side || !statistics->precise_mean) return DT_OK;
  norm_free(&side->precise);
  side->unit = unit;
  return norm_copy(statistics, side->row.width, &side->precise);
}

dt_status dataset_normalise_precisely(dataset *data, const norm *inputs, double input_scale,
                                      const norm *targets) {
  if (inputs->precise_mean) data->frame_type = DT_F32;
  DT_TRY(normalise_side(data->inputs, inputs, input_scale));
  return normalise_side(data->targets, targets, 1);
}

size_t dataset_frame_bytes(const dataset *data) {
  return (size_t)data->inputs->row.width * type_bytes(data->frame_type);
}

size_t dataset_target_bytes(const dataset *data) {
  return data->targets ? (size_t)data->targets->row.width * type_bytes(data->target_type) : 0;
}

dt_status dataset_refuse_label(const dataset *data, int64_t row, int32_t label) {
  const file_list *y = data->targets;
  row_place place = file_list_find(y, row);
  return DT_FAIL(DT_BAD_INPUT,
                 "%s has the label %" PRId32 " in row %" PRId64
                 " (from 0), but the net's classes are 0 to %d. "
                 "Number the classes from 0 and give the last layer an output for each, or check %s.",
                 place.table->path, label, place.row, data->classes - 1, y->key);
}
