#include "src/tasks/convert_data.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/data/rows/rowset.h"
#include "src/data/statistics/sample.h"
#include "src/formats/model/norm.h"
#include "src/formats/tables/table_writer.h"
#include "src/tasks/htk_set.h"

#include <inttypes.h>
#include <stdlib.h>

enum { PIECE_VALUES = 1 << 18 };

/* The inputs are visited twice, with one open at a time: to count and check them, and then to copy. */
typedef struct {
  const convert_options *options;
  htk_set inputs;
  const char *out;
  table_layout layout;
  int64_t sentences; /* visited so far */
  void *piece;
  table_writer *writer; /* NULL while statistics are gathered instead */
  norm_sums sums;
} conversion;

/* Called with the rows first .. end - 1 of each sentence. */
typedef dt_status sentence_visitor(conversion *c, const file_list *from, int64_t first, int64_t end);

static dt_status choose_columns(const conversion *c, file_list *from) {
  if (!c->options->takes_labels) return DT_OK;
  for (int i = 0; i < from->count; i++)
    if (!from->tables[i]->label_columns || from->tables[i]->label_columns != from->tables[0]->label_columns)
      return DT_FAIL(DT_BAD_INPUT, "%s has %d label columns. Leave out columns=labels, or check the file.",
                     from->tables[i]->path, from->tables[i]->label_columns);
  file_list_use_label(from);
  return DT_OK;
}

static row_form choose_form(const conversion *c, const file_list *from) {
  row_form row = from->row;
  if (c->layout.format->holds == HOLDS_STATISTICS || c->layout.format->writer->floats_only)
    row.kind = ELEMENT_REAL;
  /* A pfile's integers are labels, which one column of them is likely to be, and many are not. */
  if (c->layout.format == &pfile_format && row.kind != ELEMENT_REAL)
    row.kind = row.width == 1 || from->marks_sentences ? ELEMENT_INTEGER : ELEMENT_REAL;
  return row;
}

static dt_status warn_of_rounding(const conversion *c, dataset *data, data_range range) {
  if (choose_form(c, data->inputs).kind != ELEMENT_REAL) return DT_OK;
  rowset *rows;
  DT_TRY(rowset_select(data, (row_rule){.context = 1}, range, &rows));
  dt_status status = sample_warn_of_rounding(
      rows, data->inputs, "convert writes float32, so train on the file itself, with normalize.");
  rowset_release(rows);
  return status;
}

static dt_status visit_file(conversion *c, dataset *data, sentence_visitor *visit) {
  const file_list *from = data->inputs;
  DT_TRY(choose_columns(c, data->inputs));
  data_range range;
  DT_TRY(data_range_parse(data, "range", c->options->range, &range));
  if (c->sentences == 0 && !c->piece) DT_TRY(warn_of_rounding(c, data, range)); /* once, in the first visit */
  if (from->marks_sentences) {
    for (int64_t s = range.first; s < range.end; s++, c->sentences++)
      DT_TRY(visit(c, from, from->starts[s], from->starts[s + 1]));
    return DT_OK;
  }
  for (int64_t s = 0; s < from->sentences; s++) {
    int64_t first = max64(from->starts[s], range.first), end = min64(from->starts[s + 1], range.end);
    if (end <= first && c->options->range) continue;
    DT_TRY(visit(c, from, first, end));
    c->sentences++;
  }
  return DT_OK;
}

static dt_status visit_all(conversion *c, sentence_visitor *visit) {
  c->sentences = 0;
  for (size_t i = 0; i < c->inputs.count; i++) {
    dataset *data;
    DT_TRY(dataset_open_with((named_files){"IN", c->inputs.paths[i]}, (named_files){0}, GLOB_ORDER_NATURAL,
                             c->options->request, &data));
    dt_status status = dataset_fill_gaps(data, &c->options->request.known);
    if (status == DT_OK) status = visit_file(c, data, visit);
    dataset_release(data);
    DT_TRY(status);
  }
  return DT_OK;
}

/* ---- The first visit ---- */

static dt_status count_sentence(conversion *c, const file_list *from, int64_t first, int64_t end) {
  row_form row = choose_form(c, from), *chosen = &c->layout.row;
  if (c->sentences == 0) {
    *chosen = row;
    if (from->tables[0]->label_columns && from->row.kind == ELEMENT_REAL && !c->options->columns_chosen)
      log_info("Taking the features of %s. columns=labels takes its labels.", from->name);
  }
  if (row.width != chosen->width)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has %d values a frame, but %s has %d. Convert files of one width together.",
                   from->name, row.width, c->inputs.paths[0], chosen->width);
  if (row.kind > chosen->kind) chosen->kind = row.kind;
  c->layout.rows += end - first;
  return DT_OK;
}

static dt_status survey(conversion *c, const char *in, const file_format *format) {
  c->layout = (table_layout){.format = format, .little_endian = c->options->little_endian};
  DT_TRY(htk_set_find(in, &c->inputs));
  if (c->inputs.count > 1 && c->options->range)
    return DT_FAIL(DT_BAD_INPUT,
                   "range does not apply to a folder or list such as %s. Convert it to a pfile first.", in);
  DT_TRY(visit_all(c, count_sentence));
  if (c->layout.rows == 0)
    return DT_FAIL(DT_BAD_INPUT, "%s has no rows to convert. Check the file and range.", in);
  c->piece = memory_zeroed((size_t)PIECE_VALUES + (size_t)c->layout.row.width, sizeof(float));
  return c->piece ? DT_OK : DT_FAILED;
}

/* ---- The second visit ---- */

static dt_status copy_sentence(conversion *c, const file_list *from, int64_t first, int64_t end) {
  static const dt_type types[] = {
      [ELEMENT_BYTE] = DT_U8, [ELEMENT_INTEGER] = DT_I32, [ELEMENT_REAL] = DT_F32};
  if (from->row.width != c->layout.row.width)
    return DT_FAIL(DT_BAD_INPUT, "%s changed while it was read. Convert it again.", from->name);
  int64_t piece_rows = divide_up(PIECE_VALUES, from->row.width);
  for (int64_t row = first; row < end; row += piece_rows) {
    int64_t rows = min64(piece_rows, end - row);
    DT_TRY(file_list_read(from, row, rows, types[c->layout.row.kind], c->piece));
    if (c->writer)
      DT_TRY(table_append(c->writer, c->piece, rows));
    else
      norm_sums_add(&c->sums, c->piece, rows);
  }
  return c->writer ? table_end_sentence(c->writer) : DT_OK;
}

static dt_status write_table(conversion *c) {
  DT_TRY(table_create(c->out, &c->layout, &c->writer));
  DT_TRY(table_finish(c->writer, visit_all(c, copy_sentence)));
  if (c->sentences > 1 && !c->layout.format->marks_sentences)
    log_info("%s holds the %" PRId64 " sentences as one: only a pfile marks them.", c->out, c->sentences);
  return DT_OK;
}

static dt_status write_norm(conversion *c) {
  DT_TRY(norm_sums_create(c->layout.row.width, &c->sums));
  DT_TRY(visit_all(c, copy_sentence));
  norm statistics;
  DT_TRY(norm_from_sums(&c->sums, &statistics));
  dt_status status = norm_write(c->out, &statistics);
  norm_free(&statistics);
  return status;
}

static dt_status sentence_path(const conversion *c, int64_t sentence, char **path) {
  char name[32];
  snprintf(name, sizeof name, "%08" PRId64 ".htk", sentence);
  return file_join(c->out, name, path);
}

static dt_status write_sentence(conversion *c, const file_list *from, int64_t first, int64_t end) {
  char *path;
  DT_TRY(sentence_path(c, c->sentences, &path));
  c->layout.rows = end - first;
  dt_status status = table_create(path, &c->layout, &c->writer);
  if (status == DT_OK) status = table_finish(c->writer, copy_sentence(c, from, first, end));
  free(path);
  return status;
}

static dt_status write_folder(conversion *c) {
  DT_TRY(file_make_folders(c->out));
  for (int64_t sentence = 0; sentence < c->sentences; sentence++) {
    char *path;
    DT_TRY(sentence_path(c, sentence, &path));
    dt_status status = file_check_output(path, c->options->overwrite);
    free(path);
    DT_TRY(status);
  }
  return visit_all(c, write_sentence);
}

static dt_status run(conversion c, const char *in, const file_format *format,
                     dt_status (*write)(conversion *)) {
  dt_status status = survey(&c, in, format);
  if (status == DT_OK) status = write(&c);
  htk_set_free(&c.inputs);
  norm_sums_free(&c.sums);
  free(c.piece);
  return status;
}

dt_status convert_data(const char *in, const char *out, const file_format *format,
                       const convert_options *options) {
  return run((conversion){.options = options, .out = out}, in, format,
             format->holds == HOLDS_STATISTICS ? write_norm : write_table);
}

dt_status convert_data_to_folder(const char *in, const char *folder, const convert_options *options) {
  return run((conversion){.options = options, .out = folder}, in, &htk_format, write_folder);
}
