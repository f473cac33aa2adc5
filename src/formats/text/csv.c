/* Text tables: CSV, TSV and white space, plain or gzip. Opening one parses it whole. */
#include "base/file.h"
#include "src/formats/tables/labels.h"
#include "src/formats/text/parser.h"

#include <ctype.h>
#include <string.h>

static bool is_text(const uint8_t *bytes, size_t count) {
  if (count >= 2 && (memcmp(bytes, "\xFF\xFE", 2) == 0 || memcmp(bytes, "\xFE\xFF", 2) == 0)) return true;
  for (size_t i = 0; i < count; i++)
    if (bytes[i] < ' ' && !strchr("\t\n\v\f\r\x1B", bytes[i] ? bytes[i] : 'x')) return false;
  return count > 0;
}

static bool unpacks_to_text(const char *path) {
  uint8_t bytes[FILE_HEAD_BYTES];
  gzFile stream = gzopen(path, "rbe");
  if (!stream) return false;
  size_t count = gzfread(bytes, 1, sizeof bytes, stream);
  gzclose(stream);
  return is_text(bytes, count);
}

/* A header may start like any magic number, so the ending is believed, except of what a failed download
 * leaves. */
static format_match match(const file_head *head) {
  static const char *const downloads[] = {"<!", "<?xml", "<html", "{", "[{", "version https://git-lfs"};
  if (memcmp(head->bytes, "\x1F\x8B", 2) == 0) return unpacks_to_text(head->path) ? MATCH_LIKELY : MATCH_NONE;
  for (size_t i = 0; i < sizeof downloads / sizeof *downloads; i++)
    if (memcmp(head->bytes, downloads[i], strlen(downloads[i])) == 0) return MATCH_NONE;
  bool is_named = file_has_suffix(head->path, ".csv") || file_has_suffix(head->path, ".tsv");
  /* Weights and statistics may be .txt files too, but those start with a number, or with "vec". */
  is_named |= file_has_suffix(head->path, ".txt") && (isalpha(head->bytes[0]) || head->bytes[0] == '"') &&
              !(memcmp(head->bytes, "vec", 3) == 0 && isspace(head->bytes[3]));
  if (is_text(head->bytes, head->count)) return is_named ? MATCH_CERTAIN : MATCH_POSSIBLE;
  return is_named ? MATCH_POSSIBLE : MATCH_NONE;
}

static void move_names(name_list *from, name_list *to) {
  *to = *from;
  *from = (name_list){0};
}

static dt_status take_side(grid **rows, name_list *columns, table *t) {
  grid *taken = *rows;
  *rows = NULL;
  move_names(columns, &t->columns);
  return grid_become_table(taken, t);
}

static dt_status take_targets(parsed_rows *rows, column_choice *choice, table *t) {
  DT_TRY(take_side(&rows->targets, &choice->targets, t));
  if (!choice->has_classes) return DT_OK;
  move_names(&rows->classes, &t->classes);
  return labels_hold(t);
}

static dt_status take_rows(parsed_rows *rows, column_choice *choice, table *t) {
  if (!rows->inputs) return take_targets(rows, choice, t);
  DT_TRY(take_side(&rows->inputs, &choice->inputs, t));
  t->gaps = rows->gaps;
  move_names(&rows->lines, &t->row_names);
  if (t->row_names.count) t->row_heading = "line";
  if (!rows->targets) return DT_OK;
  DT_TRY(table_attach_targets(t));
  return take_targets(rows, choice, t->targets);
}

static dt_status read_table(table *t, const table_request *request, bool *has_late_text) {
  scanner input;
  text_layout layout = {0};
  column_choice choice = {0};
  parsed_rows rows = {0};
  dt_status status;
  DT_TRY_GOTO(scanner_open(t->path, &input));
  DT_TRY_GOTO(layout_find(&input, request, &layout));
  DT_TRY_GOTO(columns_choose(t->path, &layout, request, &choice));
  DT_TRY_GOTO(parser_read_rows(&input, &layout, &choice, request, &rows));
  status = take_rows(&rows, &choice, t);
done:
  *has_late_text = rows.has_late_text;
  parsed_rows_free(&rows);
  columns_free(&choice);
  layout_free(&layout);
  scanner_close(&input);
  return status;
}

/* Classes may be numbers for more rows than the layout is judged by, as in a sorted table of 1, 2 and 3+. */
static dt_status open_table(table *t) {
  table_request request = *t->request;
  dt_status status = read_table(t, &request, &request.classes_are_text);
  if (request.classes_are_text && request.wants_classes) status = read_table(t, &request, &(bool){0});
  return status;
}

/* A table that has opened is a grid's. */
static void close_unopened(table *t) { (void)t; }

const file_format csv_format = {
    .name = "csv",
    .label = "CSV",
    .holds = HOLDS_ROWS,
    .endings = {".csv", ".tsv"},
    .match = match,
    .reader = &(const table_reader_ops){.open = open_table, .close = close_unopened},
};
