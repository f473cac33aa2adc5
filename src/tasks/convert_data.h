/* Converting between the data formats, a piece at a time. `in` is a file, a comma list, a glob or an htk_set.
 */
#pragma once

#include "src/formats/tables/table.h"

typedef struct {
  const char *range;   /* as data_range_parse takes it */
  bool columns_chosen; /* the user said which of a pfile's columns to take, */
  bool takes_labels;   /* and said its labels */
  bool little_endian;  /* of a format that has either order */
  bool overwrite;      /* the files in a folder */
  table_request request;
} convert_options;

/* Writes the rows as one table, or as a norm file their statistics. */
dt_status convert_data(const char *in, const char *out, const file_format *format,
                       const convert_options *options);

/* Writes an HTK file for each sentence, named by its number. */
dt_status convert_data_to_folder(const char *in, const char *folder, const convert_options *options);
