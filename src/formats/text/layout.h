/* How a text table is laid out, judged by its first rows: the separator, the header, and the kinds of
 * columns. */
#pragma once

#include "src/formats/tables/table.h"
#include "src/formats/text/scanner.h"

/* Counts of a column's cells in those rows. */
typedef struct {
  int numbers, truths, texts, missing;
  int steps;   /* numbers that are one more than the row before's */
  double last; /* that row's */
} column_profile;

typedef struct {
  name_list names; /* of each column; "" where the file has none */
  bool has_header;
  column_profile *profiles;
  int rows; /* that were profiled */
} text_layout;

/* Sets the scanner's separator, and moves it to the first row of data. Free the layout on failure too. */
dt_status layout_find(scanner *s, const table_request *request, text_layout *layout);
void layout_free(text_layout *layout);

static inline bool column_is_text(column_profile p) { return p.texts > p.numbers + p.truths; }
static inline bool column_is_empty(column_profile p) {
  return p.numbers + p.truths + p.texts + p.missing == 0;
}
