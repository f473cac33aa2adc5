/* IDX, as MNIST comes: two zero bytes, a type code, the rank, the dimensions, and big-endian values. */
#include "base/memory.h"
#include "src/formats/tables/strided.h"
#include "src/formats/tables/table_writer.h"

#include <errno.h>
#include <string.h>
#include <unistd.h>
#include <zlib.h>

enum { MAGIC_BYTES = 4, MAX_RANK = TABLE_MAX_RANK + 1, DEFLATE_MAX_RATIO = 1032 };

static const uint8_t type_codes[] = {[STORED_U8] = 0x08,  [STORED_I8] = 0x09,  [STORED_I16] = 0x0B,
                                     [STORED_I32] = 0x0C, [STORED_F32] = 0x0D, [STORED_F64] = 0x0E};

static bool is_gzip(const uint8_t *head) { return memcmp(head, "\x1F\x8B\x08", 3) == 0; }

static bool read_magic(const uint8_t *head, element *e) {
  const uint8_t *code = memchr(type_codes, head[2], sizeof type_codes);
  if (head[0] || head[1] || !head[2] || !code || !head[3]) return false;
  *e = (element){(stored_type)(code - type_codes), .big_endian = true};
  return true;
}

static uint64_t dimension(const uint8_t *head, size_t axis) {
  return field_load(head + MAGIC_BYTES + 4 * axis, 4, true);
}

/* The magic number is also the frame count of some HTK files, so the size decides. */
static format_match match(const file_head *file) {
  const uint8_t *head = file->bytes;
  element e;
  if (is_gzip(head)) return MATCH_POSSIBLE;
  if (!read_magic(head, &e) || head[3] > 2 * MAX_RANK) return MATCH_NONE;
  double bytes = element_bytes(e);
  for (int axis = 0; axis < head[3]; axis++) bytes *= (double)dimension(head, axis);
  return MAGIC_BYTES + 4 * head[3] + bytes == (double)file->file_bytes ? MATCH_CERTAIN : MATCH_POSSIBLE;
}

/* The next `bytes` of the content: zlib passes a plain file through. */
static dt_status unpack(const table *t, gzFile stream, void *to, size_t bytes) {
  if (gzfread(to, 1, bytes, stream) == bytes) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s is cut off or damaged. Copy or download it again.", t->path);
}

static dt_status read_shape(table *t, gzFile stream) {
  uint8_t head[MAGIC_BYTES + 4 * UINT8_MAX];
  DT_TRY(unpack(t, stream, head, MAGIC_BYTES));
  if (!read_magic(head, &strided_of(t)->element))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is compressed, and is neither IDX nor a text table. Unpack it with gunzip. R's own "
                   "files need write.csv.",
                   t->path);
  int rank = head[3];
  DT_TRY(unpack(t, stream, head + MAGIC_BYTES, 4 * (size_t)rank));
  uint64_t dims[UINT8_MAX];
  for (int axis = 0; axis < rank; axis++) dims[axis] = dimension(head, axis);
  return strided_set_shape(t, dims, rank);
}

static dt_status unpack_rows(table *t, gzFile stream) {
  strided *s = strided_of(t);
  int64_t bytes = t->rows * s->row_bytes;
  if (bytes / DEFLATE_MAX_RATIO > s->file.bytes)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is cut off: it is too small to hold %lld rows. Copy or download it again.", t->path,
                   (long long)t->rows);
  DT_TRY(DT_NEW(s->unpacked, (size_t)bytes));
  DT_TRY(unpack(t, stream, s->unpacked, (size_t)bytes));
  int next = gzgetc(stream), error; /* reaching the end checks the CRC */
  gzerror(stream, &error);
  if (next == -1 && error == Z_OK) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s is damaged: it does not end with its last row and a right checksum. Copy or download it again.",
      t->path);
}

static dt_status read_header(table *t) {
  gzFile stream = gzdopen(dup(strided_of(t)->file.descriptor), "rb");
  if (!stream)
    return DT_FAIL(DT_FAILED, "cannot read %s: too many files are open. Raise `ulimit -n`.", t->path);
  gzbuffer(stream, 128 << 10);
  dt_status status;
  DT_TRY_GOTO(read_shape(t, stream));
  if (gzdirect(stream)) {
    strided_of(t)->offset = MAGIC_BYTES + 4 * (t->row.rank + 1);
    status = strided_check_size(t, 0);
  } else {
    status = unpack_rows(t, stream);
  }
done:
  gzclose(stream);
  return status;
}

static dt_status open_table(table *t) { return strided_open(t, read_header); }

/* ---- Writing ---- */

/* The writer's state is zlib's stream, or NULL for a plain file. */

static dt_status fail_to_compress(const table_writer *w) {
  return DT_FAIL(DT_FAILED, "cannot write %s: %s.", w->file.path, strerror(errno));
}

static dt_status put(table_writer *w, const void *content, size_t bytes) {
  if (!w->state) return file_write(&w->file, content, bytes);
  return gzfwrite(content, 1, bytes, w->state) == bytes ? DT_OK : fail_to_compress(w);
}

static dt_status start(table_writer *w) {
  if (file_has_suffix(w->file.path, ".gz")) {
    w->state = gzdopen(dup(fileno(w->file.stream)), "wb");
    if (!w->state) return fail_to_compress(w);
  }
  const table_layout *layout = &w->layout;
  char header[MAGIC_BYTES + 4 * MAX_RANK] = {0};
  static const stored_type types[] = {
      [ELEMENT_BYTE] = STORED_U8, [ELEMENT_INTEGER] = STORED_I32, [ELEMENT_REAL] = STORED_F32};
  size_t rank = (size_t)layout->row.rank + 1;
  header[2] = (char)type_codes[types[layout->row.kind]];
  header[3] = (char)rank;
  for (size_t axis = 0; axis < rank && axis < MAX_RANK; axis++)
    field_store(header + MAGIC_BYTES + 4 * axis, 4, true,
                (uint64_t)(axis ? layout->row.dims[axis - 1] : layout->rows));
  return put(w, header, MAGIC_BYTES + 4 * rank);
}

static dt_status append(table_writer *w, const void *values, int64_t count) {
  size_t row_bytes = table_layout_row_bytes(&w->layout);
  if (w->layout.row.kind == ELEMENT_BYTE) return put(w, values, (size_t)count * row_bytes);
  for (int64_t row = 0; row < count; row++)
    DT_TRY(put(w, table_encode_row(w, values, row, false, true), row_bytes));
  return DT_OK;
}

static dt_status finish(table_writer *w, dt_status status) {
  return w->state && gzclose(w->state) != Z_OK && status == DT_OK ? fail_to_compress(w) : status;
}

const file_format idx_format = {
    .name = "IDX",
    .label = "IDX",
    .holds = HOLDS_ROWS,
    .endings = {".idx", ".idx.gz", "-ubyte", "-ubyte.gz"},
    .match = match,
    .reader = &(const table_reader_ops){.open = open_table, .read = strided_read, .close = strided_close},
    .writer =
        &(const table_writer_ops){.max_rows = INT32_MAX, .start = start, .append = append, .finish = finish},
};
