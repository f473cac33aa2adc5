#include "src/data/rows/training_data.h"

#include "base/log.h"
#include "src/data/rows/gaps.h"

#include <string.h>

static bool is_set(const char *text) { return text && *text; }
static bool is_range(const char *text) { return is_set(text) && strcmp(text, "all") != 0; }

/* A set is one key's files, or two keys'. `stem` is "train" or "valid". */
static dt_status check_keys(const char *stem, const char *both, const char *x, const char *y) {
  if (is_set(both) && (is_set(x) || is_set(y)))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s holds inputs and targets, so %s_%s is one too many. Leave one of them out.", stem,
                   stem, is_set(x) ? "x" : "y");
  if (is_set(x) == is_set(y)) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s_%s is not set. Give both %s_x and %s_y, or %s alone for a file that holds inputs and targets.",
      stem, is_set(x) ? "y" : "x", stem, stem, stem);
}

static bool has_valid_files(const training_data_spec *spec) {
  return is_set(spec->valid) || is_set(spec->valid_x);
}

static dt_status open_train_files(const training_data_spec *spec, dataset **data) {
  if (is_set(spec->train))
    return dataset_open_with((named_files){"train", spec->train}, (named_files){"train_x and train_y", NULL},
                             spec->glob_order, spec->request, data);
  if (!is_set(spec->train_x))
    return DT_FAIL(DT_BAD_INPUT, "train_x is not set. Give train_x the inputs and train_y their targets, or "
                                 "train a file that holds both.");
  return dataset_open_with((named_files){"train_x", spec->train_x}, (named_files){"train_y", spec->train_y},
                           spec->glob_order, spec->request, data);
}

static dt_status check_same_form(const file_list *train, const file_list *valid) {
  DT_TRY(file_list_check_shape(valid, train->tables[0]));
  if ((train->row.kind == ELEMENT_BYTE) != (valid->row.kind == ELEMENT_BYTE))
    return DT_FAIL(DT_BAD_INPUT, "%s holds %s, but %s holds %s, so they are on different scales. Check %s.",
                   valid->name, valid->tables[0]->element, train->name, train->tables[0]->element,
                   valid->key);
  return DT_OK;
}

static dt_status open_valid_files(const training_data_spec *spec, const dataset *train, rowset **valid) {
  dataset *data = NULL;
  named_files inputs = {"valid_x", spec->valid_x}, targets = {"valid_y", spec->valid_y};
  if (is_set(spec->valid))
    inputs = (named_files){"valid", spec->valid}, targets = (named_files){"valid_x and valid_y", NULL};
  table_request request = spec->request;
  request.known = train->names;
  request.may_differ = false;
  request.keys_are_settled = true;
  request.picture = row_form_picture(train->inputs->row, request.picture.channels_last);
  DT_TRY(dataset_open_with(inputs, targets, spec->glob_order, request, &data));
  data_range range;
  dt_status status = check_same_form(train->inputs, data->inputs);
  if (status == DT_OK) status = data_range_parse(data, "valid_range", spec->valid_range, &range);
  if (status == DT_OK) status = rowset_select(data, spec->rule, range, valid);
  dataset_release(data);
  return status;
}

/* Validation files come first, then a range of the training files, then a random split. */
static dt_status select_rows(const training_data_spec *spec, dataset *files, training_data *data) {
  data_range range, valid_range;
  DT_TRY(data_range_parse(files, "train_range", spec->train_range, &range));
  if (spec->split.fraction > 0 && !has_valid_files(spec) && !is_range(spec->valid_range))
    return split_rows(files, spec->rule, range, spec->split, &data->train, &data->valid);
  DT_TRY(rowset_select(files, spec->rule, range, &data->train));
  if (has_valid_files(spec)) return open_valid_files(spec, files, &data->valid);
  if (!is_range(spec->valid_range)) return DT_OK;
  DT_TRY(data_range_parse(files, "valid_range", spec->valid_range, &valid_range));
  if (valid_range.first < range.end && range.first < valid_range.end)
    log_warning("valid_range=%s is trained on too, which flatters the validation loss. Set train_range to "
                "leave it out.",
                spec->valid_range);
  return rowset_select(files, spec->rule, valid_range, &data->valid);
}

static dt_status check_has_rows(const rowset *set, const char *purpose) {
  if (!set || set->rows > 0) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s gives no rows for %s. Check %s and its range.", set->data->inputs->name,
                 purpose, set->data->inputs->key);
}

static dt_status fill_gaps(const training_data_spec *spec, training_data *data) {
  dataset *train = data->train->data;
  DT_TRY(gaps_fill_with_means(data->train));
  train->names.fills_missing = spec->request.missing == MISSING_MEAN;
  return data->valid && data->valid->data != train ? dataset_fill_gaps(data->valid->data, &train->names)
                                                   : DT_OK;
}

dt_status training_data_open(const training_data_spec *spec, training_data *data) {
  *data = (training_data){0};
  DT_TRY(check_keys("train", spec->train, spec->train_x, spec->train_y));
  DT_TRY(check_keys("valid", spec->valid, spec->valid_x, spec->valid_y));
  dataset *files = NULL;
  DT_TRY(open_train_files(spec, &files));
  dt_status status = select_rows(spec, files, data);
  dataset_release(files);
  if (status == DT_OK) status = check_has_rows(data->train, "training");
  if (status == DT_OK) status = check_has_rows(data->valid, "validation");
  if (status == DT_OK) status = fill_gaps(spec, data);
  if (status != DT_OK) training_data_release(data);
  return status;
}

dt_status training_data_match_outputs(training_data *data, label_mode mode, int outputs,
                                      bool ends_in_sigmoid) {
  dataset *train = data->train->data;
  DT_TRY(dataset_match_outputs(train, mode, outputs, ends_in_sigmoid));
  if (!data->valid || data->valid->data == train) return DT_OK;
  label_mode chosen = train->target_type == DT_I32 ? LABELS_CLASSES : LABELS_VALUES;
  DT_TRY(names_copy(&train->names.classes, &data->valid->data->known.names));
  return dataset_match_outputs(data->valid->data, chosen, outputs, ends_in_sigmoid);
}

void training_data_release(training_data *data) {
  rowset_release(data->train);
  rowset_release(data->valid);
  *data = (training_data){0};
}
