#include "src/formats/text/sample.h"

#include "src/formats/text/cell.h"

#include <string.h>
#include <strings.h>

enum { SAMPLE_BYTES = 1 << 18, LEAST_ROWS = 4 };

dt_status sample_read_cells(scanner *s, name_list *cells) {
  int64_t line = s->line;
  while (!s->row_ended) {
    if (cells->count == SAMPLE_MAX_COLUMNS)
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s, line %lld: there are more columns than the limit of %d. Save so wide a table as .npy.",
          s->path, (long long)line, SAMPLE_MAX_COLUMNS);
    char *text;
    DT_TRY(scanner_read_cell(s, &text));
    DT_TRY(names_add(cells, text));
  }
  return scanner_end_row(s);
}

void sample_free(text_sample *sample) {
  for (int i = 0; i < sample->count; i++) names_free(&sample->rows[i].cells);
  *sample = (text_sample){0};
}

static int rows_of_width(const text_sample *sample, int width) {
  int count = 0;
  for (int i = sample_body(sample); i < sample->count; i++) count += sample->rows[i].cells.count == width;
  return count;
}

static dt_status take_with(scanner s, char separator, text_sample *sample) {
  sample_free(sample);
  s.separator = separator;
  const char *first = s.at;
  while (s.at < s.end && (s.has_all || s.end - s.at > SCANNER_MAX_ROW_BYTES) && sample->count < SAMPLE_ROWS &&
         (sample->count < LEAST_ROWS || s.at - first < SAMPLE_BYTES)) {
    scanner start = s;
    line_kind kind = scanner_start_row(&s);
    if (kind == LINE_COMMENT && sample->count == 0) sample->comment = start;
    if (kind != LINE_ROW) continue;
    if (sample->count == 0) first = s.at;
    sample_row *row = &sample->rows[sample->count++];
    *row = (sample_row){.start = start, .is_quoted = *s.at == '"'};
    DT_TRY(sample_read_cells(&s, &row->cells));
  }
  for (int i = sample_body(sample); i < sample->count; i++)
    if (rows_of_width(sample, sample->rows[i].cells.count) > rows_of_width(sample, sample->width))
      sample->width = sample->rows[i].cells.count;
  return DT_OK;
}

/* The share of numbers among the body's cells. */
static double number_share(const text_sample *sample) {
  double numbers = 0, texts = 0;
  for (int i = sample_body(sample); i < sample->count; i++)
    for (int c = 0; c < sample->rows[i].cells.count; c++) {
      cell_kind kind = cell_interpret(sample->rows[i].cells.items[c]).kind;
      numbers += kind == CELL_NUMBER;
      texts += kind == CELL_TEXT;
    }
  return numbers > 0 ? numbers / (numbers + texts) : 0;
}

/* Of equals the first wins, since cells hold commas and spaces more often than tabs and semicolons. */
static char choose_separator(const scanner *s, text_sample *sample) {
  char best = ',';
  double best_share = -1;
  for (const char *separator = "\t;,| "; *separator && best_share < 1; separator++) {
    if (take_with(*s, *separator, sample) != DT_OK || sample->width < 2) continue;
    double share = number_share(sample);
    if (share > best_share && (share > 0 || *separator != ' ')) best = *separator, best_share = share;
  }
  return best;
}

dt_status sample_take(scanner *s, text_sample *sample) {
  /* Excel's way to name the separator: a first line such as sep=; */
  if (strncasecmp(s->at, "sep=", 4) == 0 && s->at[4] && strchr("\t;,| ", s->at[4]) &&
      strcspn(s->at, "\r\n") == 5) {
    s->separator = s->at[4];
    s->at += 5;
  } else {
    s->separator = choose_separator(s, sample);
  }
  return take_with(*s, s->separator, sample);
}
