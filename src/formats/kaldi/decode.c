/* An object's values. Compressed ones are computed in float32 and in kaldiio's order, and so equal its. */
#include "base/integer.h"
#include "base/memory.h"
#include "src/formats/kaldi/object.h"

#include <ctype.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { PIECE_BYTES = 128 << 10 };

typedef struct {
  const kaldi_object *object;
  const file_reader *file;
  table_watch *watch;
  int64_t first, count; /* rows */
} request;

element kaldi_object_element(const kaldi_object *object) {
  bool is_whole = object->encoding == KALDI_INTEGERS || object->encoding == KALDI_TEXT_WHOLES;
  return (element){.type = is_whole                            ? STORED_I32
                           : object->encoding == KALDI_DOUBLES ? STORED_F64
                                                               : STORED_F32};
}

static dt_status fetch(const request *r, int64_t offset, int64_t bytes, void *to) {
  return table_file_read(r->file, r->watch, r->object->offset + offset, to, (size_t)bytes);
}

/* `*stored` ends in a NUL, and is to be freed even after a failure. */
static dt_status fetch_new(const request *r, int64_t offset, int64_t bytes, uint8_t **stored) {
  DT_TRY(DT_NEW(*stored, (size_t)bytes + 1));
  return fetch(r, offset, bytes, *stored);
}

static dt_status refuse(const request *r) {
  return DT_FAIL(DT_BAD_INPUT, "%s has something other than a number after byte %lld. Copy or make it again.",
                 r->file->path, (long long)r->object->offset);
}

static dt_status read_plain(const request *r, int64_t value_bytes, void *to) {
  int64_t row_bytes = r->object->columns * value_bytes;
  return fetch(r, r->first * row_bytes, r->count * row_bytes, to);
}

static dt_status read_integers(const request *r, int32_t *to) {
  enum { STRIDE = 1 + sizeof *to };
  uint8_t *stored;
  dt_status status = fetch_new(r, r->first * STRIDE, r->count * STRIDE, &stored);
  for (int64_t i = 0; status == DT_OK && i < r->count; i++) {
    if (stored[i * STRIDE] != sizeof *to) status = refuse(r);
    memcpy(to + i, stored + i * STRIDE + 1, sizeof *to);
  }
  free(stored);
  return status;
}

/* ---- Compressed ---- */

static inline float step_value(const kaldi_object *object, const uint8_t *steps, int bytes) {
  float step = (float)field_load(steps, bytes, false);
  return object->least + step * object->range / (bytes == 1 ? 255.0f : 65535.0f);
}

static inline dt_status read_steps(const request *r, int bytes, float *to) {
  int64_t values = r->count * r->object->columns;
  uint8_t *stored;
  dt_status status = fetch_new(r, r->first * r->object->columns * bytes, values * bytes, &stored);
  for (int64_t i = 0; status == DT_OK && i < values; i++)
    to[i] = step_value(r->object, stored + i * bytes, bytes);
  free(stored);
  return status;
}

/* Bytes 0, 64, 192 and 255 stand for a column's least value, its two outer quartiles and its greatest. */
static void decode_column(const request *r, const uint8_t *header, const uint8_t *codes, float *to) {
  static const float starts[] = {0, 64, 192}, scales[] = {1.0f / 64, 1.0f / 128, 1.0f / 63};
  float knots[4];
  for (size_t i = 0; i < 4; i++) knots[i] = step_value(r->object, header + 2 * i, 2);
  for (int64_t row = 0; row < r->count; row++) {
    int part = (codes[row] > 64) + (codes[row] > 192);
    to[row * r->object->columns] =
        knots[part] + (knots[part + 1] - knots[part]) * ((float)codes[row] - starts[part]) * scales[part];
  }
}

/* One read takes the wanted rows of as many columns as lie within a piece. */
static dt_status read_quartiles(const request *r, float *to) {
  int64_t rows = r->object->rows, columns = r->object->columns;
  int64_t group = min64(divide_up(PIECE_BYTES, rows), columns);
  uint8_t *headers, *codes = NULL;
  dt_status status;
  DT_TRY_GOTO(fetch_new(r, 0, 8 * columns, &headers));
  DT_TRY_GOTO(DT_NEW(codes, (size_t)((group - 1) * rows + r->count)));
  for (int64_t column = 0; column < columns; column++) {
    if (column % group == 0)
      DT_TRY_GOTO(fetch(r, 8 * columns + column * rows + r->first,
                        (min64(group, columns - column) - 1) * rows + r->count, codes));
    decode_column(r, headers + 8 * column, codes + column % group * rows, to + column);
  }
done:
  free(headers);
  free(codes);
  return status;
}

/* ---- Text ---- */

static dt_status parse_words(const request *r, const char *at, void *to) {
  static const char spaces[] = " \t\n\v\f\r";
  for (int64_t skipped = 0; skipped < r->first * r->object->columns; skipped++) {
    at += strspn(at, spaces);
    at += strcspn(at, spaces);
  }
  char *end;
  for (int64_t i = 0; i < r->count * r->object->columns; i++, at = end) {
    double value = strtod(at, &end);
    if (end == at || (*end && !isspace((unsigned char)*end))) return refuse(r);
    if (r->object->encoding == KALDI_TEXT)
      ((float *)to)[i] = (float)value;
    else if (fabs(value) <= INT32_MAX)
      ((int32_t *)to)[i] = (int32_t)value;
    else
      return refuse(r);
  }
  return DT_OK;
}

static dt_status read_text(const request *r, void *to) {
  uint8_t *text;
  dt_status status = fetch_new(r, 0, r->object->bytes, &text);
  if (status == DT_OK) status = parse_words(r, (const char *)text, to);
  free(text);
  return status;
}

dt_status kaldi_object_read(const kaldi_object *object, const file_reader *file, table_watch *watch,
                            int64_t first, int64_t count, void *to) {
  const request r = {object, file, watch, first, count};
  switch (object->encoding) {
  case KALDI_FLOATS: return read_plain(&r, sizeof(float), to);
  case KALDI_DOUBLES: return read_plain(&r, sizeof(double), to);
  case KALDI_INTEGERS: return read_integers(&r, to);
  case KALDI_TWO_BYTES: return read_steps(&r, 2, to);
  case KALDI_ONE_BYTE: return read_steps(&r, 1, to);
  case KALDI_QUARTILES: return read_quartiles(&r, to);
  case KALDI_TEXT:
  case KALDI_TEXT_WHOLES: return read_text(&r, to);
  }
  return refuse(&r);
}
