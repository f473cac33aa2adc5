#include "src/formats/text/layout.h"

#include "base/log.h"
#include "base/memory.h"
#include "src/formats/text/cell.h"
#include "src/formats/text/sample.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
  const table_request *request;
  text_sample sample;
  text_layout *layout;
} search;

/* Of the rows from `first` on. */
static dt_status profile_columns(const text_sample *sample, int first, int width, text_layout *layout) {
  free(layout->profiles);
  DT_TRY(DT_NEW(layout->profiles, (size_t)width));
  layout->rows = sample->count - first;
  for (int i = first; i < sample->count; i++)
    for (int c = 0; c < width; c++) {
      column_profile *p = &layout->profiles[c];
      cell_meaning cell = cell_interpret(sample_cell(&sample->rows[i], c));
      p->steps += cell.kind == CELL_NUMBER && p->numbers > 0 && cell.value == p->last + 1;
      p->last = cell.value;
      p->numbers += cell.kind == CELL_NUMBER;
      p->truths += cell.kind == CELL_TRUTH;
      p->texts += cell.kind == CELL_TEXT;
      p->missing += cell.kind == CELL_MISSING;
    }
  return DT_OK;
}

/* A row, held against the body. */
typedef struct {
  int columns, filled;         /* the columns that are not empty in the body, and the row's cells in them */
  int numeric, numbers, texts; /* the body's columns of numbers, and what the row has in them */
} row_counts;

static row_counts count_cells(const search *s, const sample_row *row) {
  row_counts n = {0};
  for (int c = 0; c < s->sample.width; c++) {
    column_profile p = s->layout->profiles[c];
    cell_kind kind = cell_interpret(sample_cell(row, c)).kind;
    n.columns += !column_is_empty(p);
    n.filled += !column_is_empty(p) && (kind != CELL_EMPTY || c == 0); /* an index may have no name */
    if (p.numbers + p.truths <= p.texts) continue;
    n.numeric++;
    n.numbers += kind == CELL_NUMBER || kind == CELL_TRUTH;
    n.texts += kind == CELL_TEXT;
  }
  return n;
}

/* Whether the row reaches every column that has values. */
static bool spans_table(const search *s, const sample_row *row) {
  for (int c = row->cells.count; c < s->sample.width; c++)
    if (!column_is_empty(s->layout->profiles[c])) return false;
  return true;
}

static bool looks_like_data(const search *s, const sample_row *row) {
  row_counts n = count_cells(s, row);
  return spans_table(s, row) && n.numbers > n.texts && (n.texts == 0 || 2 * n.numbers > n.numeric);
}

/* R's write.table puts no heading over its row names, which it quotes. */
static bool omits_row_names(const search *s, int index) {
  const sample_row *row = &s->sample.rows[index];
  if (row->cells.count != s->sample.width - 1 || spans_table(s, row) || index + 1 == s->sample.count)
    return false;
  return row[1].cells.count == s->sample.width &&
         (row[1].is_quoted ||
          (row->cells.count > 1 && row->start.separator != ',' && strcmp(sample_cell(&row[1], 0), "1") == 0));
}

/* The fullest of the rows before `end`, or -1 if all are too sparse for a header. Of equals, the first that
 * is as wide as the body. */
static int fullest_row(const search *s, int end) {
  int best = -1, best_score = 0;
  for (int i = 0; i < end; i++) {
    const sample_row *row = &s->sample.rows[i];
    row_counts n = count_cells(s, row);
    int score = 2 * n.filled + !*sample_cell(row, s->sample.width);
    if ((spans_table(s, row) || omits_row_names(s, i)) && 2 * n.filled >= n.columns && score > best_score)
      best = i, best_score = score;
  }
  return best;
}

static bool is_listed(const char *text, const char *name) {
  size_t length = strlen(name);
  for (const char *at = text; at; at = strchr(at, ',')) {
    at += strspn(at, ", ");
    if (strncasecmp(at, name, length) == 0 && (at[length] == ',' || !at[length])) return true;
  }
  return false;
}

/* Whether a row holds names that the request asks for. */
static bool holds_wanted_names(const table_request *request, const name_list *cells) {
  const schema *known = &request->known;
  for (int c = 0; c < cells->count; c++) {
    const char *cell = cells->items[c];
    if (cell_interpret(cell).kind == CELL_TEXT &&
        (is_listed(request->y_columns, cell) || is_listed(request->x_columns, cell) ||
         is_listed(request->ignore_columns, cell) || names_find(&known->targets, cell, 0) >= 0))
      return true;
  }
  for (int i = 0, place = 0; i < known->inputs.count; i++)
    if ((place = names_find(cells, known->inputs.items[i], place)) < 0) return false;
  return known->inputs.count > 0;
}

/* pandas heads columns that have no names 0, 1, 2, ... */
static bool counts_from_zero(const sample_row *row) {
  int first = !*sample_cell(row, 0), count = row->cells.count - first;
  for (int c = 0; c < count; c++) {
    char number[16];
    snprintf(number, sizeof number, "%d", c);
    if (strcmp(sample_cell(row, first + c), number) != 0) return false;
  }
  return count >= 2 || (first && count == 1); /* the latter is a Series with its index */
}

/* Whether every row after `index` has a decimal mark in its second cell. */
static bool has_fractions_below(const text_sample *sample, int index) {
  for (int i = index + 1; i < sample->count; i++)
    if (!cell_interpret(sample_cell(&sample->rows[i], 1)).mark) return false;
  return index + 1 < sample->count;
}

static bool recurs(const text_sample *sample, int index) {
  for (int i = index + 1; i < sample->count; i++)
    if (strcmp(sample_cell(&sample->rows[i], sample->width - 1),
               sample_cell(&sample->rows[index], sample->width - 1)) == 0)
      return true;
  return false;
}

static double value_at(const text_sample *sample, int index, int column) {
  return cell_interpret(sample_cell(&sample->rows[index], column)).value;
}

/* Whether a row's numbers all rise or all fall, in all but `exceptions` places. */
static bool is_ordered(const text_sample *sample, int index, int exceptions) {
  int rises = 0, falls = 0;
  for (int c = 1; c < sample->width; c++) {
    double step = value_at(sample, index, c) - value_at(sample, index, c - 1);
    rises += step > 0;
    falls += step < 0;
  }
  return (rises > falls ? rises : falls) + exceptions >= sample->width - 1;
}

static bool lies_outside_rows_below(const text_sample *sample, int index, int column) {
  double value = value_at(sample, index, column);
  bool is_least = true, is_greatest = true;
  for (int i = index + 1; i < sample->count && (is_least || is_greatest); i++) {
    is_least &= value < value_at(sample, i, column);
    is_greatest &= value > value_at(sample, i, column);
  }
  return is_least || is_greatest;
}

/* Wavelengths, years and times head their columns in order, and are unlike the rows below: outside their
 * range, or alone in being ordered. In a wider table, one column may be the targets or an id. */
static bool looks_like_an_axis(const text_sample *sample, int index) {
  enum { LEAST_COLUMNS = 3, WIDE_COLUMNS = 6, UNLIKELY_ORDER_COLUMNS = 10, LEAST_ROWS = 8 };
  int width = sample->width, exceptions = width >= WIDE_COLUMNS, outside = 0;
  if (width < LEAST_COLUMNS || sample->count - index < LEAST_ROWS || !is_ordered(sample, index, exceptions))
    return false;
  for (int c = 0; c < width; c++) outside += lies_outside_rows_below(sample, index, c);
  if (outside + exceptions >= width) return true;
  for (int i = index + 1; i < sample->count; i++)
    if (is_ordered(sample, i, exceptions)) return false;
  return width >= UNLIKELY_ORDER_COLUMNS;
}

/* Whether the first row that could be data is a header all the same, as one of wavelengths is. */
static dt_status judge_first_row(const search *s, int index, bool *is_header) {
  const sample_row *row = &s->sample.rows[index];
  row_counts n = count_cells(s, row);
  *is_header = s->request->header == HEADER_TRUE || holds_wanted_names(s->request, &row->cells) ||
               (n.numeric == 0 && !recurs(&s->sample, index)) ||
               (counts_from_zero(row) && (!*sample_cell(row, 0) || has_fractions_below(&s->sample, index)));
  if (*is_header) return DT_OK;
  if (n.texts == 0 && (!counts_from_zero(row) || row->cells.count < 3) &&
      !looks_like_an_axis(&s->sample, index))
    return DT_OK;
  char listed[NAMES_TEXT_BYTES];
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s, line %lld: %s could be the columns' names or a row of data. Set header=true or header=false.",
      row->start.path, (long long)row->start.line, names_format(&row->cells, listed));
}

/* Sets `*header` to its row, or -1. */
static dt_status find_header(const search *s, int *header) {
  const text_sample *sample = &s->sample;
  int data = 0;
  while (data < sample->count && !looks_like_data(s, &sample->rows[data])) data++;
  bool has_numbers = data < sample->count;
  *header = fullest_row(s, data);
  if (has_numbers && *header >= 0) {
    row_counts n = count_cells(s, &sample->rows[*header]);
    if (n.texts > n.numbers) return DT_OK;
  }
  int first = *header >= 0 ? *header : has_numbers ? data : 0;
  bool is_header = !has_numbers && (first > 0 || sample->width > 1);
  if (!is_header) DT_TRY(judge_first_row(s, first, &is_header));
  *header = is_header ? first : -1;
  if (is_header || first == 0) return DT_OK;
  const sample_row *above = &sample->rows[first - 1];
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s, line %lld: this is neither a row nor a header of the %d columns below. Name each column, or start "
      "the line with '# '. If the separator is not '%c', name it in a first line such as sep=;",
      above->start.path, (long long)above->start.line, sample->width, above->start.separator);
}

/* numpy.savetxt and gnuplot files have their header in a comment. */
static dt_status read_commented_header(const text_sample *sample, name_list *names) {
  scanner s = sample->comment;
  if (!s.at) return DT_OK;
  s.at += strspn(s.at, "# \t");
  bool fits = scanner_start_row(&s) == LINE_ROW && sample_read_cells(&s, names) == DT_OK &&
              names->count == sample->width;
  for (int c = 0; fits && c < names->count; c++) fits = cell_interpret(names->items[c]).kind != CELL_NUMBER;
  if (!fits) names_free(names);
  return DT_OK;
}

static dt_status lay_out(search *s, scanner *input) {
  text_sample *sample = &s->sample;
  text_layout *layout = s->layout;
  DT_TRY(sample_take(input, sample));
  if (sample->count == 0) return DT_FAIL(DT_BAD_INPUT, "%s has no rows. Export it again.", input->path);
  DT_TRY(profile_columns(sample, sample_body(sample), sample->width, layout));
  int header = -1;
  if (s->request->header != HEADER_FALSE) {
    if (looks_like_data(s, &sample->rows[0])) DT_TRY(read_commented_header(sample, &layout->names));
    if (layout->names.count == 0) DT_TRY(find_header(s, &header));
  }
  if (header + 1 == sample->count)
    return DT_FAIL(DT_BAD_INPUT, "%s has a header but no rows. Export it again.", input->path);
  if (header > 0)
    log_info("%s: the header is taken to be line %lld, and what is above it is left out", input->path,
             (long long)sample->rows[header].start.line);
  if (header >= 0 && omits_row_names(s, header)) DT_TRY(names_add(&layout->names, ""));
  for (int c = 0; header >= 0 && c < sample->rows[header].cells.count; c++)
    DT_TRY(names_add(&layout->names, sample->rows[header].cells.items[c]));
  layout->has_header = layout->names.count > 0;
  if (!layout->has_header && s->request->header == HEADER_AUTO)
    log_info("%s: no header is found, so line %lld is the first row, unless you set header=true", input->path,
             (long long)sample->rows[0].start.line);
  while (!layout->has_header && layout->names.count < sample->width) DT_TRY(names_add(&layout->names, ""));
  *input = sample->rows[header + 1].start;
  return profile_columns(sample, header + 1, layout->names.count, layout);
}

dt_status layout_find(scanner *s, const table_request *request, text_layout *layout) {
  *layout = (text_layout){0};
  search state = {.request = request, .layout = layout};
  dt_status status = lay_out(&state, s);
  sample_free(&state.sample);
  return status;
}

void layout_free(text_layout *layout) {
  names_free(&layout->names);
  free(layout->profiles);
}
