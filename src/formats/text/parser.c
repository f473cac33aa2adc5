#include "src/formats/text/parser.h"

#include "base/log.h"
#include "base/text.h"
#include "src/formats/text/cell.h"
#include "src/formats/text/decimal.h"

#include <jansson.h>
#include <math.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
  scanner *input;
  const text_layout *layout;
  const column_choice *choice;
  const table_request *request;
  parsed_rows *rows;

  int64_t line; /* where the present row starts */
  int64_t row_gaps;
  bool drops_row;
  json_t *row_class; /* its entry in `class_table`, if it has a class */
  int64_t dropped, first_dropped, comments;

  /* The file's decimal mark, the first cell that had it, and whether it may yet be a thousands separator. */
  char mark, marked_cell[32];
  int64_t mark_line;
  bool mark_is_certain;

  json_t *class_table; /* a class's name to [its place, its first line, its rows] */
} parser;

__attribute__((format(printf, 3, 4))) static dt_status refuse_cell(const parser *p, int column,
                                                                   const char *format, ...) {
  char cause[DT_MESSAGE_BYTES / 2];
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(cause, sizeof cause, format, arguments);
  va_end(arguments);
  return DT_FAIL(DT_BAD_INPUT, "%s, line %lld, column %d ('%.60s'): %s", p->input->path, (long long)p->line,
                 column + 1, p->layout->names.items[column], cause);
}

/* ---- Cells ---- */

static const char *mark_name(char mark) { return mark == ',' ? "comma" : "point"; }

/* 1,234 needs another number to show what its comma is. So does 1.234 where semicolons hint at a language
 * that writes thousands so. */
static dt_status note_mark(parser *p, int column, const char *text, char mark) {
  if (p->mark && mark != p->mark && !p->mark_line)
    return refuse_cell(
        p, column,
        "'%.40s' has a %s, but decimal=%s. Save the numbers without thousands separators, or change decimal.",
        text, mark_name(mark), mark_name(p->mark));
  if (p->mark && mark != p->mark)
    return refuse_cell(p, column,
                       "'%.40s' has a %s, but '%s' in line %lld has a %s. Save the numbers with one decimal "
                       "mark, and without thousands separators.",
                       text, mark_name(mark), p->marked_cell, (long long)p->mark_line, mark_name(p->mark));
  if (!p->mark) {
    p->mark = mark;
    p->mark_line = p->line;
    snprintf(p->marked_cell, sizeof p->marked_cell, "%s", text);
  }
  p->mark_is_certain |= (mark == '.' && p->input->separator != ';') || !decimal_may_be_thousands(text);
  return DT_OK;
}

static dt_status note_missing(parser *p, int column, const char *text) {
  const table_request *r = p->request;
  if (r->missing == MISSING_MEAN && p->choice->uses[column].role == COLUMN_INPUT) {
    p->row_gaps++;
    return DT_OK;
  }
  p->drops_row = true;
  if (r->missing != MISSING_REFUSE && !r->is_paired) return DT_OK;
  return refuse_cell(
      p, column, "the value is missing%s%.20s%s. %s", *text ? " (" : "", text, *text ? ")" : "",
      r->missing != MISSING_REFUSE
          ? "Its row cannot be dropped from one file of a pair, so put inputs and targets in one table."
      : p->choice->uses[column].role == COLUMN_INPUT ? "Fill it in, or set missing=drop or missing=mean."
                                                     : "Fill it in, or set missing=drop.");
}

static dt_status read_number(parser *p, int column, const char *text, double *value) {
  cell_meaning cell = cell_interpret(text);
  *value = cell.value;
  switch (cell.kind) {
  case CELL_NUMBER:
  case CELL_TRUTH: return cell.mark ? note_mark(p, column, text, cell.mark) : DT_OK;
  case CELL_EMPTY:
  case CELL_MISSING: *value = NAN; return note_missing(p, column, text);
  case CELL_TEXT: break;
  }
  p->rows->has_late_text = p->choice->uses[column].role == COLUMN_TARGET && p->choice->targets.count == 1;
  bool may_be_class = p->rows->has_late_text && p->request->may_differ && !p->request->wants_values;
  if (!column_is_text(p->layout->profiles[column]))
    return refuse_cell(p, column, "'%.40s' is not a number. %s%s", text, cell_advice(text),
                       may_be_class ? " If it names a class, set labels=classes." : "");
  return refuse_cell(p, column, "this is a column of text, such as '%.40s'. %s%s", text,
                     p->choice->uses[column].role == COLUMN_INPUT
                         ? "Add it to ignore_columns, or turn it into numbers. "
                         : "Classes must be the only column of y_columns. ",
                     strpbrk(text, "0123456789") ? cell_advice(text) : "");
}

static dt_status add_class(parser *p, int column, const char *name) {
  const name_list *known = &p->request->known.classes;
  name_list *classes = &p->rows->classes;
  char listed[NAMES_TEXT_BYTES];
  if (!cell_is_utf8(name))
    return refuse_cell(p, column, "the class is not UTF-8 text. Save the file as CSV in UTF-8.");
  if (known->count > 0 && !p->request->may_differ && names_find(known, name, 0) < 0)
    return refuse_cell(p, column, "the training data has no class '%.60s', only %s. Mend or remove the row.",
                       name, names_format(known, listed));
  if (classes->count == PARSER_MAX_CLASSES)
    return refuse_cell(p, column, "there are more classes than the limit of %d. Check y_columns.",
                       PARSER_MAX_CLASSES);
  if (json_object_set_new(p->class_table, name, json_pack("[iIi]", classes->count, (json_int_t)p->line, 0)) !=
      0)
    return DT_FAIL(DT_FAILED, "out of memory for the classes of %s.", p->input->path);
  return names_add(classes, name);
}

enum { CLASS_PLACE, CLASS_LINE, CLASS_ROWS };

static int64_t class_fact(const parser *p, const char *name, size_t fact) {
  return json_integer_value(json_array_get(json_object_get(p->class_table, name), fact));
}

static dt_status read_class(parser *p, int column, const char *name, double *place) {
  if (cell_is_missing_class(name)) return note_missing(p, column, name);
  if (!json_object_get(p->class_table, name)) DT_TRY(add_class(p, column, name));
  p->row_class = json_object_get(p->class_table, name);
  *place = (double)json_integer_value(json_array_get(p->row_class, CLASS_PLACE));
  return DT_OK;
}

/* A class that only dropped rows have is none. It is then the newest. */
static void count_class(parser *p) {
  json_t *rows = json_array_get(p->row_class, CLASS_ROWS);
  json_integer_set(rows, json_integer_value(rows) + !p->drops_row);
  if (json_integer_value(rows) > 0) return;
  char *name = p->rows->classes.items[--p->rows->classes.count];
  json_object_del(p->class_table, name);
  free(name);
}

static dt_status read_cell(parser *p, int column, double *value) {
  char *text;
  DT_TRY(scanner_read_cell(p->input, &text));
  switch (p->choice->uses[column].role) {
  case COLUMN_INPUT:
  case COLUMN_TARGET: return read_number(p, column, text, value);
  case COLUMN_CLASS: return read_class(p, column, text, value);
  case COLUMN_EMPTY:
    return *text ? refuse_cell(p, column,
                               "'%.40s' is in a column that has no name, and no values in the first rows. "
                               "Name the column, or add its number to ignore_columns.",
                               text)
                 : DT_OK;
  case COLUMN_IGNORED: break;
  }
  return DT_OK;
}

/* ---- Rows ---- */

/* Counts the row again, since a wrong width explains any other fault in it. Empty cells at its end do not
 * matter. */
static dt_status check_width(const parser *p, scanner row, dt_status status) {
  int cells = 0, filled = 0, width = p->layout->names.count, needed = width;
  for (char *text; !row.row_ended; filled = *text ? cells : filled) {
    DT_TRY(scanner_read_cell(&row, &text));
    cells++;
  }
  DT_TRY(scanner_end_row(&row));
  while (needed > 0 && p->choice->uses[needed - 1].role == COLUMN_EMPTY) needed--;
  if (cells >= needed && filled <= width) return status;
  return DT_FAIL(
      DT_BAD_INPUT, "%s, line %lld: the row has %d cell%s, but the table has %d columns. %s", row.path,
      (long long)p->line, cells, cells == 1 ? "" : "s", needed,
      cells < needed
          ? "Complete the row, or remove it."
          : "Quote any cell that holds the separator, and save numbers without thousands separators.");
}

static dt_status read_cells(parser *p) {
  scanner *s = p->input, start = *s;
  const column_use *uses = p->choice->uses;
  double unused, *inputs = p->rows->inputs ? p->rows->inputs->next : &unused;
  double *targets = p->rows->targets ? p->rows->targets->next : &unused;
  int column = 0, width = p->layout->names.count;
  /* Nearly every cell is a bare number, which is read in place. Until the mark is certain, only a whole one
   * is. */
  int mark = p->mark_is_certain && p->mark != s->separator ? (unsigned char)p->mark : NO_MARK;
  for (; column < width && !s->row_ended; column++) {
    column_use use = uses[column];
    double *value = use.role == COLUMN_INPUT    ? inputs + use.place
                    : use.role >= COLUMN_TARGET ? targets + use.place
                                                : &unused;
    if (use.role == COLUMN_INPUT || use.role == COLUMN_TARGET) {
      const char *end = decimal_scan_cell(s->at, mark, s->separator, value);
      if (end && scanner_end_cell(s, end)) continue;
    }
    dt_status status = read_cell(p, column, value);
    if (status != DT_OK) return check_width(p, start, status);
  }
  if (column == width && s->row_ended) return scanner_end_row(s);
  DT_TRY(check_width(p, start, DT_OK));
  for (char *text; !s->row_ended;) DT_TRY(scanner_read_cell(s, &text));
  return DT_OK;
}

/* The rows so far tell what the whole file will take, so one that is too large is refused at its start. */
static dt_status check_memory(const parser *p, int64_t bytes) {
  double needed = (double)bytes / scanner_progress(p->input), most = (double)p->request->most_bytes;
  if (most == 0 || needed <= most) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s would take about %.3g GB of memory, and the limit here is %.3g GB, since a text table "
                 "is held whole. Save it as .npy, which streams, or use fewer columns.",
                 p->input->path, needed / 1e9, most / 1e9);
}

static int64_t held_bytes(const parsed_rows *rows) {
  return (rows->inputs ? rows->inputs->bytes : 0) + (rows->targets ? rows->targets->bytes : 0);
}

static dt_status read_row(parser *p) {
  parsed_rows *rows = p->rows;
  p->line = p->input->line;
  p->row_gaps = 0;
  p->drops_row = false;
  p->row_class = NULL;
  DT_TRY(read_cells(p));
  if (p->row_class) count_class(p);
  if (p->drops_row) {
    if (p->dropped++ == 0) p->first_dropped = p->line;
    return DT_OK;
  }
  rows->gaps += p->row_gaps;
  int64_t before = held_bytes(rows);
  if (rows->inputs) DT_TRY(grid_add_row(rows->inputs));
  if (rows->targets) DT_TRY(grid_add_row(rows->targets));
  if (held_bytes(rows) > before) DT_TRY(check_memory(p, held_bytes(rows)));
  if (p->request->missing != MISSING_DROP || p->request->wants != WANTS_INPUTS || p->request->is_paired)
    return DT_OK;
  char number[NUMBER_TEXT_BYTES];
  return names_add(&rows->lines, text_from_number((double)p->line, number));
}

/* ---- The file ---- */

/* A slip in a label makes a class of its own. */
static void warn_of_slips(const parser *p) {
  enum { MOST_COMPARED = 1000 };
  const name_list *classes = &p->rows->classes;
  if (!p->request->may_differ || classes->count > MOST_COMPARED) return;
  for (int i = 0; i < classes->count; i++) {
    const char *name = classes->items[i], *twin = NULL;
    long long line = class_fact(p, name, CLASS_LINE), rows = class_fact(p, name, CLASS_ROWS);
    for (int j = 0; j < classes->count; j++)
      if (j != i && strcasecmp(name, classes->items[j]) == 0 &&
          class_fact(p, classes->items[j], CLASS_ROWS) >= rows)
        twin = classes->items[j];
    if (twin)
      log_warning("%s, line %lld: '%.60s' and '%.60s' differ only in letter case, and are two classes.",
                  p->input->path, line, name, twin);
    else if (rows == 1 && p->rows->targets->rows >= 3 * (int64_t)classes->count)
      log_warning("%s, line %lld: no other row has the class '%.60s'. Check its spelling.", p->input->path,
                  line, name);
    else
      continue;
    return;
  }
}

static dt_status finish(const parser *p) {
  const char *path = p->input->path;
  if (p->mark && !p->mark_is_certain)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s, line %lld: the %s in '%s' could be a decimal mark or a thousands separator, and no "
                   "other number tells. Set decimal=%s, or save the numbers without thousands separators.",
                   path, (long long)p->mark_line, mark_name(p->mark), p->marked_cell, mark_name(p->mark));
  if (p->dropped > 0)
    log_warning("%s: %lld row%s left out for a missing %s, first in line %lld.", path, (long long)p->dropped,
                p->dropped == 1 ? " is" : "s are", p->request->missing == MISSING_MEAN ? "target" : "value",
                (long long)p->first_dropped);
  if (p->comments > 0)
    log_info("%s: lines among the rows that start with # are left out: %lld", path, (long long)p->comments);
  warn_of_slips(p);
  return DT_OK;
}

static dt_status read_all(parser *p) {
  scanner *s = p->input;
  if (p->choice->inputs.count) DT_TRY(grid_create(p->choice->inputs.count, &p->rows->inputs));
  if (p->choice->targets.count) DT_TRY(grid_create(p->choice->targets.count, &p->rows->targets));
  for (;;) {
    DT_TRY(scanner_refill(s));
    if (s->at == s->end) return finish(p);
    line_kind kind = scanner_start_row(s);
    p->comments += kind == LINE_COMMENT;
    if (kind == LINE_ROW) DT_TRY(read_row(p));
  }
}

dt_status parser_read_rows(scanner *s, const text_layout *layout, const column_choice *choice,
                           const table_request *request, parsed_rows *rows) {
  static const char marks[] = {[DECIMAL_AUTO] = 0, [DECIMAL_POINT] = '.', [DECIMAL_COMMA] = ','};
  *rows = (parsed_rows){0};
  parser p = {.input = s,
              .layout = layout,
              .choice = choice,
              .request = request,
              .rows = rows,
              .mark = marks[request->decimal],
              .mark_is_certain = request->decimal != DECIMAL_AUTO,
              .class_table = json_object()};
  dt_status status = read_all(&p);
  json_decref(p.class_table);
  return status;
}

void parsed_rows_free(parsed_rows *rows) {
  grid_free(rows->inputs);
  grid_free(rows->targets);
  names_free(&rows->classes);
  names_free(&rows->lines);
}
