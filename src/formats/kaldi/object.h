/* What a Kaldi archive holds for one utterance: a matrix, a vector or an alignment, binary or as text. */
#pragma once

#include "src/formats/encoding/element.h"
#include "src/formats/tables/table_file.h"

typedef enum {
  KALDI_FLOATS,    /* FM, or FV as one row */
  KALDI_DOUBLES,   /* DM, DV */
  KALDI_INTEGERS,  /* an alignment: one column, each value behind a byte that gives its size */
  KALDI_TWO_BYTES, /* CM2: steps from `least` */
  KALDI_ONE_BYTE,  /* CM3: the same */
  KALDI_QUARTILES, /* CM: four CM2 values for each column, then each column's bytes, which interpolate them */
  KALDI_TEXT,      /* a matrix, a row a line, or a vector as one row */
  KALDI_TEXT_WHOLES, /* one line of whole numbers, as one column */
} kaldi_encoding;

typedef struct {
  kaldi_encoding encoding;
  int32_t rows, columns;
  float least, range;    /* of a compressed matrix */
  int64_t offset, bytes; /* of the values, in the file */
} kaldi_object;

/* Reads the description of the object at the stream's position, and moves past the object. The message of a
 * failure is a clause, such as "it is cut off". */
dt_status kaldi_object_scan(FILE *stream, int64_t file_bytes, kaldi_object *object);

/* The element that kaldi_object_read gives. */
element kaldi_object_element(const kaldi_object *object);

/* Decodes rows first .. first + count - 1 into `to`, as [count][columns]. Any thread. */
dt_status kaldi_object_read(const kaldi_object *object, const file_reader *file, table_watch *watch,
                            int64_t first, int64_t count, void *to);
