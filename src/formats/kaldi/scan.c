/* Finding an object's encoding, shape and extent. */
#include "src/formats/kaldi/object.h"

#include <ctype.h>
#include <string.h>

#define REFUSE(...) DT_FAIL(DT_BAD_INPUT, __VA_ARGS__)

static dt_status read_field(FILE *stream, void *to, size_t bytes) {
  return fread(to, bytes, 1, stream) == 1 ? DT_OK : REFUSE("it is cut off");
}

/* Kaldi puts a number's size before it. */
static dt_status read_count(FILE *stream, int32_t *count) {
  uint8_t size;
  DT_TRY(read_field(stream, &size, 1));
  return size == sizeof *count ? read_field(stream, count, sizeof *count) : REFUSE("its header is damaged");
}

static int peek(FILE *stream) { return ungetc(getc(stream), stream); }

/* ---- Binary ---- */

static dt_status read_typed_header(FILE *stream, kaldi_object *object) {
  static const struct {
    char token[4];
    kaldi_encoding encoding;
  } types[] = {{"FM", KALDI_FLOATS},   {"FV", KALDI_FLOATS},    {"DM", KALDI_DOUBLES},
               {"DV", KALDI_DOUBLES},  {"CM", KALDI_QUARTILES}, {"CM2", KALDI_TWO_BYTES},
               {"CM3", KALDI_ONE_BYTE}};
  char token[5] = "";
  for (int length = 0, c; length < 4 && (c = getc(stream)) != ' '; length++) token[length] = (char)c;
  for (size_t i = 0; i < sizeof types / sizeof *types; i++) {
    if (strcmp(token, types[i].token) != 0) continue;
    object->encoding = types[i].encoding;
    if (token[0] == 'C') {
      DT_TRY(read_field(stream, &object->least, sizeof(float)));
      DT_TRY(read_field(stream, &object->range, sizeof(float)));
      DT_TRY(read_field(stream, &object->rows, sizeof(int32_t)));
      return read_field(stream, &object->columns, sizeof(int32_t));
    }
    object->rows = 1;
    if (token[1] == 'M') DT_TRY(read_count(stream, &object->rows));
    return read_count(stream, &object->columns);
  }
  return REFUSE("%s", feof(stream) ? "it is cut off" : "it is no matrix, vector or alignment");
}

static dt_status scan_binary(FILE *stream, int64_t file_bytes, kaldi_object *object) {
  static const int value_bytes[] = {[KALDI_FLOATS] = 4,    [KALDI_DOUBLES] = 8,  [KALDI_INTEGERS] = 5,
                                    [KALDI_TWO_BYTES] = 2, [KALDI_ONE_BYTE] = 1, [KALDI_QUARTILES] = 1};
  *object = (kaldi_object){.encoding = KALDI_INTEGERS, .columns = 1};
  DT_TRY(peek(stream) == sizeof(int32_t) ? read_count(stream, &object->rows)
                                         : read_typed_header(stream, object));
  if (object->rows < 0 || object->columns < 0) return REFUSE("its header is damaged");
  object->offset = ftello(stream);
  int64_t values = (int64_t)object->rows * object->columns;
  if (object->encoding == KALDI_QUARTILES) values += 8 * (int64_t)object->columns;
  if (values > (file_bytes - object->offset) / value_bytes[object->encoding]) return REFUSE("it is cut off");
  object->bytes = values * value_bytes[object->encoding];
  if (fseeko(stream, object->offset + object->bytes, SEEK_SET) != 0) return REFUSE("%m");
  /* Posteriors start as an alignment does, and go on where its next key would be. */
  if (object->encoding == KALDI_INTEGERS && peek(stream) == sizeof(int32_t))
    return REFUSE("it holds posteriors or pairs, and not a number for each frame");
  return DT_OK;
}

/* ---- Text ---- */

typedef struct {
  int64_t words;
  bool has_fraction; /* or anything else that a whole number lacks */
  int end;           /* '\n', ']' or EOF */
} text_line;

static dt_status scan_line(FILE *stream, text_line *line) {
  *line = (text_line){0};
  for (int c, last = ' '; (c = line->end = getc_unlocked(stream)) != '\n' && c != ']' && c != EOF; last = c) {
    if (isspace(c)) continue;
    if (!isalnum(c) && c != '-' && c != '+' && c != '.')
      return REFUSE("it is no matrix, vector or alignment");
    line->words += isspace(last) != 0;
    line->has_fraction |= !isdigit(c) && c != '-';
  }
  return line->words <= INT32_MAX ? DT_OK : REFUSE("it is too long");
}

static dt_status scan_matrix(FILE *stream, text_line line, kaldi_object *object) {
  for (;;) {
    if (line.end == EOF) return REFUSE("it is cut off");
    if (line.words && object->rows && line.words != object->columns)
      return REFUSE("its row %d (from 0) has %lld values, but those before have %d", object->rows,
                    (long long)line.words, object->columns);
    if (object->rows == INT32_MAX) return REFUSE("it is too long");
    if (line.words) object->rows++, object->columns = (int32_t)line.words;
    if (line.end == ']') return DT_OK;
    DT_TRY(scan_line(stream, &line));
  }
}

/* "[", rows on lines of their own, "]"; or "[ 1.5 2 ]"; or whole numbers up to the line's end. */
static dt_status scan_text(FILE *stream, kaldi_object *object) {
  while (peek(stream) == ' ' || peek(stream) == '\t') getc(stream);
  bool has_brackets = peek(stream) == '[' && getc(stream);
  *object = (kaldi_object){.encoding = KALDI_TEXT, .offset = ftello(stream)};
  text_line line;
  DT_TRY(scan_line(stream, &line));
  if (!has_brackets && (line.has_fraction || line.end == ']'))
    return REFUSE("it is no matrix, vector or alignment");
  if (!has_brackets || (line.end == ']' && !line.has_fraction)) {
    object->encoding = KALDI_TEXT_WHOLES;
    object->rows = (int32_t)line.words;
    object->columns = 1;
  } else {
    DT_TRY(scan_matrix(stream, line, object));
  }
  object->bytes = ftello(stream) - object->offset - has_brackets;
  if (!has_brackets) return DT_OK;
  DT_TRY(scan_line(stream, &line));
  return line.words ? REFUSE("more follows its closing bracket") : DT_OK;
}

dt_status kaldi_object_scan(FILE *stream, int64_t file_bytes, kaldi_object *object) {
  if (peek(stream) == EOF) return REFUSE("it is cut off");
  if (peek(stream) != '\0') return scan_text(stream, object);
  char mark[2];
  DT_TRY(read_field(stream, mark, sizeof mark));
  return mark[1] == 'B' ? scan_binary(stream, file_bytes, object) : REFUSE("its header is damaged");
}
