/* Reads the rows of a text table into memory. */
#pragma once

#include "src/formats/text/columns.h"
#include "src/formats/text/grid.h"

enum { PARSER_MAX_CLASSES = 1 << 16 };

typedef struct {
  grid *inputs, *targets; /* NULL for a side without columns. Class names become their places in `classes`. */
  name_list classes;      /* in the order of their first rows */
  name_list lines;        /* of the rows, if some may be left out of predictions */
  int64_t gaps;           /* missing inputs that were kept */
  bool has_late_text;     /* the failure was text in the only target, whose first rows were numbers */
} parsed_rows;

/* From the scanner's place to the end. Free the rows on failure too. */
dt_status parser_read_rows(scanner *s, const text_layout *layout, const column_choice *choice,
                           const table_request *request, parsed_rows *rows);
void parsed_rows_free(parsed_rows *rows);
