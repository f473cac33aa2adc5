/* A table: the rows of a data file, in any format that holds them.
 *
 * Opening checks the header against the file's size and reads no rows, except that a gzip file or a text
 * table is read into memory and a pfile without an index is scanned for its sentences. */
#pragma once

#include "base/error.h"
#include "base/type.h"
#include "src/formats/encoding/element.h"
#include "src/formats/encoding/row.h"
#include "src/formats/encoding/schema.h"
#include "src/formats/registry.h"

#include <stdbool.h>
#include <stdint.h>

enum { ROW_TEXT_BYTES = 12 * TABLE_MAX_RANK };

/* The place in Fortran order of a row's column, which is numbered in C order. */
int64_t row_form_fortran_place(const row_form *row, int column);

/* "784" or "3x6x6". Returns `text`. */
const char *row_form_format(row_form row, char text[ROW_TEXT_BYTES]);

typedef enum { WANTS_INPUTS, WANTS_TARGETS, WANTS_BOTH } table_wants;
typedef enum { MISSING_REFUSE, MISSING_DROP, MISSING_MEAN } missing_choice;
typedef enum { HEADER_AUTO, HEADER_TRUE, HEADER_FALSE } header_choice;
typedef enum { DECIMAL_AUTO, DECIMAL_POINT, DECIMAL_COMMA } decimal_choice;

/* How to read a file that leaves choices. Zeroed, it takes all of the file for inputs. */
typedef struct {
  table_wants wants;
  schema known;          /* borrowed: the names of the model or the training data that the file must fit */
  bool may_differ;       /* unless it has others, since the model is only a start for training */
  picture_shape picture; /* what pictures are resized to; with no channels, the first one's own */
  int64_t cache;         /* bytes that may be held, to spare decoding a row twice */
  /* For a list of files: an array whose rows have from so many dimensions to two holds a sentence in each
   * (frames.h). 0 for none. */
  int sentence_rank;

  /* For text tables. First the keys of these names; text may be NULL. */
  const char *x_columns, *y_columns, *ignore_columns;
  missing_choice missing;
  header_choice header;
  decimal_choice decimal;
  bool wants_classes, wants_values; /* the key `labels` */
  bool classes_are_text;            /* whatever the first rows hold */
  bool keys_are_settled;            /* they have chosen the known columns, in another file */
  bool is_paired;                   /* with another file, row by row */
  bool surveys;                     /* columns of text are passed over, not refused */
  int64_t most_bytes;               /* of memory for its values; 0 for any */
} table_request;

typedef struct table {
  char *path;
  const file_format *format;
  const struct table_reader_ops *reader;
  const char *element; /* as stored, for people: "float32", "uint8", ... */
  bool exceeds_float;  /* that type has values which float32 rounds */
  int64_t rows;        /* may be 0 */
  row_form row;
  /* Sentence s is rows starts[s] .. starts[s + 1] - 1, and may be empty. One sentence, unless the format
   * marks them. */
  int64_t sentences;
  int64_t *starts;
  const char **sentence_names; /* NULL, or one for each, which the format owns: what pairs it with targets */
  int label_columns;           /* a pfile's. Its rows are its features or, if it has none, these labels. */
  bool reads_ahead; /* short reads are slow, as in Fortran order, so nearby ones should share a long one */
  void *state;      /* the format's own */

  /* Names, where the file has them. table_close frees them. */
  name_list columns;       /* one for each value of a row */
  name_list classes;       /* only on a table of labels.h */
  name_list row_names;     /* one for each row, such as a picture's file: the first column of `predict` */
  const char *row_heading; /* that column's name */

  int64_t gaps;       /* missing values. Until there is a `fill`, DT_F64 reads them as NaN. */
  const double *fill; /* borrowed: [row.width] values that stand in for them */

  struct table *targets;        /* with WANTS_BOTH. It can outlive this table, which otherwise closes it. */
  const table_request *request; /* only while the table is being opened */
} table;

dt_status table_open_with(const char *path, const table_request *request, table **out);

static inline dt_status table_open(const char *path, table **out) {
  return table_open_with(path, &(table_request){0}, out);
}

void table_close(table *t); /* takes NULL */

/* From now on the rows of a table with label columns are those labels, not its features. */
void table_use_labels(table *t);

/* Reads rows first .. first + count - 1 into `to`, as [count][row.width] in C order. Any thread.
 *   DT_F32  any table. A value that is not finite is refused with its row. So with DT_F64.
 *   DT_I32  any table. A value that is not a 32-bit whole number is refused with its row.
 *   DT_U8   a table of ELEMENT_BYTE. */
dt_status table_read(const table *t, int64_t first, int64_t count, dt_type type, void *to);

/* ---- For a format's file ----
 * Rows at fixed byte offsets, in the file or parsed into memory, need only a header's reader: see strided.h.
 * A format that a library reads keeps its handle in `state`. One that holds targets beside its inputs gives
 * the table its `targets`, unless t->request wants inputs alone: see labels.h. */

typedef struct table_reader_ops {
  /* Opens t->path, and calls table_set_shape. It may allocate `starts`, which table_close frees. */
  dt_status (*open)(table *t);
  /* As table_read, which has checked the range and the type. From any threads at once. */
  dt_status (*read)(const table *t, int64_t first, int64_t count, dt_type type, void *to);
  void (*use_labels)(table *t); /* only for a format with label columns */
  void (*close)(table *t);      /* after a failed `open` too */
} table_reader_ops;

/* A table with a path and a format alone. Close it even on failure. */
dt_status table_allocate(const char *path, const file_format *format, table **out);

/* Sets the table's rows and form from the file's element and shape, rows first. Refuses a shape past the
 * limits, so that the size of all rows in bytes cannot overflow. */
dt_status table_set_shape(table *t, element e, const uint64_t *dims, int rank);

/* Gives `t`, whose rows are counted, `targets` with as many. The format sets their form, reader and state. */
dt_status table_attach_targets(table *t);

/* Converts `rows` whole stored rows, of which the first is row `first`, and refuses as table_read says. */
dt_status table_convert_rows(const table *t, element e, const void *stored, int64_t first, int64_t rows,
                             dt_type type, void *to);

/* The failure for a value that element_convert could not make a `type`. */
dt_status table_refuse_value(const table *t, double value, dt_type type, int64_t row, int64_t column);
