/* ICSI QuickNet's pfile. A text header; rows of big-endian words (sentence, frame, features, labels); and
 * usually an index of the row at which each sentence starts. The header counts in words. */
#include "base/memory.h"
#include "src/formats/tables/strided.h"
#include "src/formats/tables/table_writer.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>
#include <string.h>

enum { HEADER_BYTES = 32768, WORD = 4, ID_COLUMNS = 2, ABSENT = -1 };

typedef struct {
  int64_t sentences, frames, columns;
  int64_t first_feature, features, first_label, labels;
  int64_t data_offset, index_offset, index_size;
} pfile_fields;

static dt_status refuse(const table *t, const char *cause) {
  return DT_FAIL(DT_BAD_INPUT, "%s is a damaged pfile: %s. Copy or make it again.", t->path, cause);
}

/* What follows `key` on the line that starts with it, or NULL. */
static const char *find_line(const char *header, const char *key) {
  for (const char *at = strstr(header, key); at; at = strstr(at + 1, key))
    if ((at == header || at[-1] == '\n') && isblank((unsigned char)at[strlen(key)])) return at + strlen(key);
  return NULL;
}

/* The number after `word` ("" for the first) on the line of `key`. If there is none, `value` is left alone.
 */
static dt_status read_field(const table *t, const char *header, const char *key, const char *word,
                            int64_t *value) {
  const char *line = find_line(header, key);
  const char *at = line ? memmem(line, strcspn(line, "\n"), word, strlen(word)) : NULL;
  if (!at) return DT_OK;
  at += strlen(word);
  char *end;
  *value = strtoll(at, &end, 10);
  if (end == at || !isspace((unsigned char)*end) || *value < 0 || *value > (int64_t)1 << 56)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is a damaged pfile: its %s line has a bad number. Copy or make it again.", t->path,
                   key);
  return DT_OK;
}

/* Whether a format such as "ddfffd" or "2d3f1d" has floats in the feature columns and nowhere else. */
static bool format_agrees(const char *format, const pfile_fields *f) {
  int64_t column = 0;
  format += strspn(format, " \t");
  while (*format && !isspace((unsigned char)*format)) {
    char *letter = (char *)format;
    int64_t run = isdigit((unsigned char)*format) ? strtoll(format, &letter, 10) : 1;
    if (run > f->columns - column || (*letter != 'f' && *letter != 'd')) return false;
    for (int64_t end = column + run; column < end; column++)
      if ((*letter == 'f') != (column >= f->first_feature && column < f->first_feature + f->features))
        return false;
    format = letter + 1;
  }
  return column == f->columns;
}

static dt_status read_columns(const table *t, const char *header, pfile_fields *f) {
  DT_TRY(read_field(t, header, "-num_features", "", &f->features));
  DT_TRY(read_field(t, header, "-num_labels", "", &f->labels));
  if (f->features + f->labels == 0) return refuse(t, "its header gives neither features nor labels");
  if (f->features + f->labels > TABLE_MAX_WIDTH)
    return DT_FAIL(DT_BAD_INPUT, "%s has frames wider than the limit of %d values. Check its header.",
                   t->path, TABLE_MAX_WIDTH);
  f->columns = ID_COLUMNS + f->features + f->labels;
  f->first_feature = ID_COLUMNS;
  f->first_label = ID_COLUMNS + f->features;
  if (f->features) DT_TRY(read_field(t, header, "-first_feature_column", "", &f->first_feature));
  if (f->labels) DT_TRY(read_field(t, header, "-first_label_column", "", &f->first_label));
  int64_t columns = f->columns;
  DT_TRY(read_field(t, header, "-data", "ncol", &columns));
  const char *format = find_line(header, "-format");
  bool features_first = f->first_feature == ID_COLUMNS && f->first_label == ID_COLUMNS + f->features;
  bool labels_first = f->first_label == ID_COLUMNS && f->first_feature == ID_COLUMNS + f->labels;
  if (columns != f->columns || !(features_first || labels_first) || (format && !format_agrees(format, f)))
    return refuse(t, "its header's features, labels, format and ncol disagree");
  return DT_OK;
}

static dt_status read_fields(const table *t, const char *header, pfile_fields *f) {
  int64_t version = 0, size = HEADER_BYTES;
  DT_TRY(read_field(t, header, "-pfile_header", "version", &version));
  DT_TRY(read_field(t, header, "-pfile_header", "size", &size));
  if (version != 0 || size != HEADER_BYTES) return refuse(t, "its header is not version 0, size 32768");
  *f = (pfile_fields){.sentences = ABSENT, .frames = ABSENT, .index_offset = ABSENT};
  DT_TRY(read_field(t, header, "-num_sentences", "", &f->sentences));
  DT_TRY(read_field(t, header, "-num_frames", "", &f->frames));
  if (f->sentences == ABSENT || f->frames == ABSENT)
    return refuse(t, "its header lacks -num_sentences or -num_frames");
  int64_t rows = f->frames;
  DT_TRY(read_field(t, header, "-data", "nrow", &rows));
  if (rows != f->frames) return refuse(t, "its header's -num_frames and nrow disagree");
  DT_TRY(read_field(t, header, "-data", "offset", &f->data_offset));
  DT_TRY(read_field(t, header, "-sent_table_data", "size", &f->index_size));
  DT_TRY(read_field(t, header, "-sent_table_data", "offset", &f->index_offset));
  return read_columns(t, header, f);
}

static dt_status check_reaches(const table *t, int64_t words) {
  int64_t needed = HEADER_BYTES + words * WORD;
  if (strided_of(t)->file.bytes >= needed) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is cut off: it has %lld bytes, but its header needs %lld. Copy or make it again.",
                 t->path, (long long)strided_of(t)->file.bytes, (long long)needed);
}

static dt_status read_index(table *t, const pfile_fields *f) {
  if (f->index_size != t->sentences + 1 || f->index_offset < f->data_offset + f->frames * f->columns)
    return refuse(t, "its header's -sent_table_data line does not fit its sentences and frames");
  DT_TRY(check_reaches(t, f->index_offset + f->index_size));
  DT_TRY(DT_NEW(t->starts, (size_t)f->index_size));
  int64_t *starts = t->starts;
  DT_TRY(file_read_at(&strided_of(t)->file, HEADER_BYTES + f->index_offset * WORD, starts,
                      (size_t)f->index_size * WORD));
  /* Widened in place, so from the end. */
  for (int64_t s = t->sentences; s >= 0; s--)
    starts[s] = (int64_t)field_load((uint8_t *)starts + s * WORD, WORD, true);
  bool ordered = starts[0] == 0 && starts[t->sentences] == t->rows;
  for (int64_t s = 0; s < t->sentences; s++) ordered = ordered && starts[s] <= starts[s + 1];
  return ordered ? DT_OK : refuse(t, "its sentence index does not run in order from 0 to -num_frames");
}

/* A row's first two columns. */
typedef struct {
  int64_t sentence, frame;
} row_ids;

static dt_status read_ids(const strided *s, int64_t row, row_ids *ids) {
  uint8_t words[ID_COLUMNS * WORD];
  DT_TRY(file_read_at(&s->file, s->offset + row * s->row_bytes, words, sizeof words));
  *ids = (row_ids){(int64_t)field_load(words, WORD, true), (int64_t)field_load(words + WORD, WORD, true)};
  return DT_OK;
}

/* Moves `*row` back to the first row of its sentence. The frame number says how far that is, and where it is
 * wrong the way goes row by row. */
static dt_status find_sentence_start(const strided *s, int64_t *row) {
  row_ids own, other;
  DT_TRY(read_ids(s, *row, &own));
  if (own.frame <= *row) {
    DT_TRY(read_ids(s, *row - own.frame, &other));
    if (other.sentence == own.sentence) *row -= own.frame;
  }
  for (; *row > 0; --*row) {
    DT_TRY(read_ids(s, *row - 1, &other));
    if (other.sentence != own.sentence) break;
  }
  return DT_OK;
}

/* Without an index, a sentence starts wherever the first column changes. Hopping back from sentence to
 * sentence spares every rank from reading the whole file. */
static dt_status find_sentences(table *t) {
  strided *s = strided_of(t);
  if (t->sentences > t->rows) return refuse(t, "it has more sentences than frames");
  DT_TRY(DT_NEW(t->starts, (size_t)t->sentences + 1));
  int64_t sentence = t->sentences, row = t->rows;
  t->starts[sentence] = row;
  while (sentence > 0 && row > 0) {
    row--;
    DT_TRY(find_sentence_start(s, &row));
    t->starts[--sentence] = row;
  }
  if (sentence == 0 && row == 0) return DT_OK;
  return refuse(t, "its rows do not make the sentences that its header counts");
}

static void use_labels(table *t) {
  strided *s = strided_of(t);
  s->element.type = STORED_I32;
  s->skip = s->label_skip;
  t->element = element_name(s->element);
  t->row = (row_form){.rank = t->label_columns > 1,
                      .dims = {t->label_columns},
                      .width = t->label_columns,
                      .kind = ELEMENT_INTEGER};
}

static dt_status read_header(table *t) {
  strided *s = strided_of(t);
  char header[HEADER_BYTES + 1] = {0};
  DT_TRY(file_read_at(&s->file, 0, header, HEADER_BYTES));
  pfile_fields f;
  DT_TRY(read_fields(t, header, &f));
  s->element = (element){STORED_F32, .big_endian = true};
  DT_TRY(strided_set_shape(
      t, (uint64_t[]){(uint64_t)f.frames, (uint64_t)(f.features ? f.features : f.labels)}, 2));
  if (f.frames > UINT32_MAX) return refuse(t, "its header claims more frames than a pfile can hold");
  DT_TRY(check_reaches(t, f.data_offset + f.frames * f.columns));
  s->offset = HEADER_BYTES + f.data_offset * WORD;
  s->row_bytes = f.columns * WORD;
  s->skip = f.first_feature * WORD;
  s->label_skip = f.first_label * WORD;
  t->label_columns = (int)f.labels;
  if (f.features == 0) use_labels(t);
  t->sentences = f.sentences;
  return f.index_size ? read_index(t, &f) : find_sentences(t);
}

static dt_status open_table(table *t) { return strided_open(t, read_header); }

/* ---- Writing ---- */

/* The writer's state: the sentences ended so far. */
typedef struct {
  uint32_t *ends; /* as they are stored */
  int64_t count, capacity;
  int64_t open_start; /* the first row of the sentence being written */
} sentence_index;

static dt_status write_header(table_writer *w, int64_t sentences) {
  const table_layout *layout = &w->layout;
  char header[HEADER_BYTES] = {0};
  enum { MOST_LETTERS = 30000 }; /* a letter a column, as every reader knows, while the header has room */
  bool are_labels = layout->row.kind == ELEMENT_INTEGER;
  int width = layout->row.width, features = are_labels ? 0 : width;
  char letter = are_labels ? 'd' : 'f', format[MOST_LETTERS + 1] = {0};
  if (width <= MOST_LETTERS)
    memset(format, letter, (size_t)width);
  else
    snprintf(format, sizeof format, "%d%c", width, letter);
  long long rows = layout->rows, words = rows * (ID_COLUMNS + width);
  snprintf(header, HEADER_BYTES,
           "-pfile_header version 0 size %d\n"
           "-num_sentences %lld\n"
           "-num_frames %lld\n"
           "-first_feature_column %d\n"
           "-num_features %d\n"
           "-first_label_column %d\n"
           "-num_labels %d\n"
           "-format dd%s\n"
           "-data size %lld offset 0 ndim 2 nrow %lld ncol %d\n"
           "-sent_table_data size %lld offset %lld ndim 1\n"
           "-end\n",
           HEADER_BYTES, (long long)sentences, rows, ID_COLUMNS, features, ID_COLUMNS + features,
           width - features, format, words, rows, ID_COLUMNS + width, (long long)sentences + 1, words);
  return file_write(&w->file, header, sizeof header);
}

static dt_status start(table_writer *w) {
  sentence_index *index;
  DT_TRY(DT_NEW(index, 1));
  w->state = index;
  return write_header(w, 0);
}

static dt_status append(table_writer *w, const void *values, int64_t count) {
  const sentence_index *index = w->state;
  bool as_floats = w->layout.row.kind == ELEMENT_BYTE;
  for (int64_t row = 0; row < count; row++) {
    uint32_t ids[ID_COLUMNS] = {__builtin_bswap32((uint32_t)index->count),
                                __builtin_bswap32((uint32_t)(w->rows + row - index->open_start))};
    DT_TRY(file_write(&w->file, ids, sizeof ids));
    DT_TRY(file_write(&w->file, table_encode_row(w, values, row, as_floats, true),
                      (size_t)w->layout.row.width * WORD));
  }
  return DT_OK;
}

static dt_status end_sentence(table_writer *w) {
  sentence_index *index = w->state;
  if (index->count == index->capacity) {
    index->capacity = 2 * index->capacity + 1024;
    uint32_t *larger = reallocarray(index->ends, (size_t)index->capacity, sizeof *larger);
    if (!larger) return DT_FAIL(DT_FAILED, "out of memory for the sentence index of %s.", w->file.path);
    index->ends = larger;
  }
  index->ends[index->count++] = __builtin_bswap32((uint32_t)w->rows);
  index->open_start = w->rows;
  return DT_OK;
}

/* Adds the index, and writes the header again now that the counts are known. */
static dt_status write_index(table_writer *w) {
  const sentence_index *index = w->state;
  if (w->rows > index->open_start) DT_TRY(end_sentence(w));
  DT_TRY(file_write(&w->file, &(uint32_t){0}, WORD));
  DT_TRY(file_write(&w->file, index->ends, (size_t)index->count * WORD));
  w->layout.rows = w->rows;
  if (fseek(w->file.stream, 0, SEEK_SET) != 0)
    return DT_FAIL(DT_FAILED, "cannot write %s: %s.", w->file.path, strerror(errno));
  return write_header(w, index->count);
}

static dt_status finish(table_writer *w, dt_status status) {
  sentence_index *index = w->state;
  if (!index) return status;
  if (status == DT_OK) status = write_index(w);
  free(index->ends);
  free(index);
  return status;
}

const file_format pfile_format = {
    .name = "pfile",
    .label = "pfile",
    .holds = HOLDS_ROWS,
    .endings = {".pfile", ".pf"},
    .magics = {"-pfile_header"},
    .reader =
        &(const table_reader_ops){
            .open = open_table, .read = strided_read, .use_labels = use_labels, .close = strided_close},
    .writer = &(const table_writer_ops){.max_rows = INT32_MAX,
                                        .start = start,
                                        .append = append,
                                        .end_sentence = end_sentence,
                                        .finish = finish},
    .marks_sentences = true,
};
