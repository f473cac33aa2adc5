#include "base/memory.h"
#include "src/formats/table_storage.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

struct table_writer {
  file_writer file;
  gzFile compressor; /* or NULL */
  table_layout layout;
  bool big_endian;
  bool as_floats;  /* the format cannot hold the row's own kind */
  uint32_t *words; /* one row as it is stored, after a pfile's sentence and frame numbers */
  int64_t rows;
  /* A pfile's index, as it is stored, for the sentences ended so far. */
  uint32_t *ends;
  int64_t sentences, sentence_start, ends_room;
};

static dt_status fail_to_compress(const table_writer *w) {
  return DT_FAIL(DT_FAILED, "cannot write %s: %s.", w->file.path, strerror(errno));
}

static dt_status put(table_writer *w, const void *content, size_t bytes) {
  if (!w->compressor) return file_write(&w->file, content, bytes);
  return gzfwrite(content, 1, bytes, w->compressor) == bytes ? DT_OK : fail_to_compress(w);
}

static dt_status put_header(table_writer *w) {
  char header[TABLE_HEADER_BYTES] = {0};
  switch (w->layout.format) {
  case FORMAT_PFILE: return put(w, header, pfile_header(&w->layout, w->sentences, header));
  case FORMAT_IDX: return put(w, header, idx_header(&w->layout, header));
  case FORMAT_HTK: return put(w, header, htk_header(&w->layout, header));
  default: return put(w, header, npy_header(&w->layout, header));
  }
}

static dt_status check_rows(const char *path, file_format format, int64_t rows) {
  if (format == FORMAT_NPY || rows <= INT32_MAX) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s cannot hold more than %d rows. Write a .npy file.", path, INT32_MAX);
}

static dt_status start(table_writer *w, const char *path) {
  const table_layout *layout = &w->layout;
  file_format format = layout->format;
  DT_TRY(check_rows(path, format, layout->rows));
  if (format == FORMAT_HTK && layout->row.width > HTK_MAX_WIDTH)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s cannot hold %d values a frame: HTK's limit is %d. Write a pfile or a .npy file.", path,
                   layout->row.width, HTK_MAX_WIDTH);
  w->big_endian = format == FORMAT_HTK ? !layout->little_endian : format != FORMAT_NPY;
  w->as_floats = (format == FORMAT_HTK && layout->row.kind != ELEMENT_REAL) ||
                 (format == FORMAT_PFILE && layout->row.kind == ELEMENT_BYTE);
  DT_TRY(DT_NEW(w->words, (size_t)layout->row.width + 2));
  DT_TRY(file_create(path, &w->file));
  if (format == FORMAT_IDX && file_has_suffix(path, ".gz")) {
    w->compressor = gzdopen(dup(fileno(w->file.stream)), "wb");
    if (!w->compressor) return fail_to_compress(w);
  }
  return put_header(w);
}

dt_status table_create(const char *path, const table_layout *layout, table_writer **writer) {
  DT_TRY(DT_NEW(*writer, 1));
  (*writer)->layout = *layout;
  dt_status status = start(*writer, path);
  if (status != DT_OK) {
    table_finish(*writer, status);
    *writer = NULL;
  }
  return status;
}

/* Writes one row of four-byte words. */
static dt_status put_words(table_writer *w, const uint8_t *row, element from) {
  size_t width = (size_t)w->layout.row.width, ids = w->layout.format == FORMAT_PFILE ? 2 : 0;
  w->words[0] = (uint32_t)w->sentences;
  w->words[1] = (uint32_t)(w->rows - w->sentence_start);
  if (w->as_floats)
    element_convert(from, row, width, DT_F32, w->words + ids);
  else
    memcpy(w->words + ids, row, width * sizeof(uint32_t));
  if (w->big_endian)
    for (size_t i = 0; i < ids + width; i++) w->words[i] = __builtin_bswap32(w->words[i]);
  return put(w, w->words, (ids + width) * sizeof(uint32_t));
}

dt_status table_append(table_writer *w, const void *values, int64_t count) {
  DT_TRY(check_rows(w->file.path, w->layout.format, w->rows + count));
  bool bytes = w->layout.row.kind == ELEMENT_BYTE;
  size_t row_bytes = (size_t)w->layout.row.width * (bytes                  ? 1
                                                    : w->layout.as_doubles ? sizeof(double)
                                                                           : sizeof(uint32_t));
  if (!w->as_floats && (bytes || !w->big_endian)) {
    w->rows += count;
    return put(w, values, (size_t)count * row_bytes);
  }
  for (int64_t row = 0; row < count; row++, w->rows++)
    DT_TRY(put_words(w, (const uint8_t *)values + row * row_bytes,
                     (element){.type = bytes ? STORED_U8 : STORED_I32}));
  return DT_OK;
}

dt_status table_end_sentence(table_writer *w) {
  if (w->layout.format != FORMAT_PFILE) return DT_OK;
  if (w->sentences == w->ends_room) {
    w->ends_room = 2 * w->ends_room + 1024;
    uint32_t *larger = reallocarray(w->ends, (size_t)w->ends_room, sizeof *larger);
    if (!larger) return DT_FAIL(DT_FAILED, "out of memory for the sentence index of %s.", w->file.path);
    w->ends = larger;
  }
  w->ends[w->sentences++] = __builtin_bswap32((uint32_t)w->rows);
  w->sentence_start = w->rows;
  return DT_OK;
}

/* Adds the index, and writes the header again now that the counts are known. */
static dt_status end_pfile(table_writer *w) {
  if (w->rows > w->sentence_start) DT_TRY(table_end_sentence(w));
  DT_TRY(put(w, &(uint32_t){0}, sizeof(uint32_t)));
  DT_TRY(put(w, w->ends, (size_t)w->sentences * sizeof *w->ends));
  w->layout.rows = w->rows;
  if (fseek(w->file.stream, 0, SEEK_SET) != 0)
    return DT_FAIL(DT_FAILED, "cannot write %s: %s.", w->file.path, strerror(errno));
  return put_header(w);
}

dt_status table_finish(table_writer *w, dt_status status) {
  if (!w) return status;
  if (status == DT_OK && w->layout.format == FORMAT_PFILE) status = end_pfile(w);
  if (status == DT_OK && w->rows != w->layout.rows)
    status = DT_FAIL(DT_FAILED, "%s got %lld rows instead of %lld.", w->file.path, (long long)w->rows,
                     (long long)w->layout.rows);
  if (w->compressor && gzclose(w->compressor) != Z_OK && status == DT_OK) status = fail_to_compress(w);
  status = file_finish(&w->file, status);
  free(w->words);
  free(w->ends);
  free(w);
  return status;
}
