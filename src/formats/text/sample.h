/* The first rows of a text table, split by one separator. */
#pragma once

#include "base/names.h"
#include "src/formats/text/scanner.h"

enum { SAMPLE_ROWS = 200, SAMPLE_MAX_COLUMNS = 1 << 20 };

typedef struct {
  scanner start; /* just before the row */
  name_list cells;
  bool is_quoted; /* its first cell */
} sample_row;

/* Titles and headers come first, so the later half of the rows is taken for data: the body. */
typedef struct {
  sample_row rows[SAMPLE_ROWS];
  int count;
  int width;       /* the commonest in the body */
  scanner comment; /* just before the last comment above the rows; `at` is NULL without one */
} text_sample;

static inline int sample_body(const text_sample *sample) { return sample->count / 2; }

/* "" past the row's end. */
static inline const char *sample_cell(const sample_row *row, int column) {
  return column < row->cells.count ? row->cells.items[column] : "";
}

/* Samples by the separator that makes most sense of the rows, and gives that to `s`. Free the sample on
 * failure too. */
dt_status sample_take(scanner *s, text_sample *sample);
void sample_free(text_sample *sample);

/* Reads the rest of the scanner's present row. */
dt_status sample_read_cells(scanner *s, name_list *cells);
