/* HTK parameter files: int32 frames, int32 period, int16 bytes a frame, int16 kind, then float32 frames.
 * Nothing marks the format or its byte order, so the order is the one in which the header makes sense. */
#include "src/formats/tables/strided.h"
#include "src/formats/tables/table_writer.h"

enum {
  HEADER_BYTES = 12,
  MAX_WIDTH = 8191, /* a frame's bytes are an int16 */
  PERIOD = 160000,  /* 16 ms, in units of 100 ns */
  KIND_USER = 9,
  KIND_BASE = 0x3F,
  FLOAT_KINDS = 0xBDE, /* a bit for each base kind that is stored as floats */
  KIND_COMPRESSED = 0x400,
  KIND_CHECKSUM = 0x1000, /* two more bytes end the file */
};

typedef struct {
  int32_t frames, period;
  int frame_bytes, kind;
} htk_fields;

static htk_fields read_fields(const uint8_t *head, bool big_endian) {
  return (htk_fields){(int32_t)field_load(head, 4, big_endian), (int32_t)field_load(head + 4, 4, big_endian),
                      (int16_t)field_load(head + 8, 2, big_endian),
                      (int)field_load(head + 10, 2, big_endian)};
}

static int checksum_bytes(htk_fields f) { return f.kind & KIND_CHECKSUM ? 2 : 0; }

static format_match match_order(const uint8_t *head, int64_t file_bytes, bool big_endian) {
  htk_fields f = read_fields(head, big_endian);
  bool floats = (uint64_t)FLOAT_KINDS >> (f.kind & KIND_BASE) & 1;
  if (f.frames < 0 || f.period < 0 || f.frame_bytes <= 0 ||
      f.frame_bytes % (f.kind & KIND_COMPRESSED ? 2 : 4) || !floats)
    return MATCH_NONE;
  if (HEADER_BYTES + (int64_t)f.frames * f.frame_bytes + checksum_bytes(f) == file_bytes)
    return MATCH_CERTAIN;
  return f.period <= 10000000 ? MATCH_POSSIBLE : MATCH_NONE; /* a frame a second or more */
}

static bool is_big_endian(const uint8_t *head, int64_t file_bytes) {
  return match_order(head, file_bytes, true) >= match_order(head, file_bytes, false);
}

static format_match match(const file_head *head) {
  return match_order(head->bytes, head->file_bytes, is_big_endian(head->bytes, head->file_bytes));
}

static dt_status read_header(table *t) {
  strided *s = strided_of(t);
  uint8_t head[HEADER_BYTES];
  DT_TRY(file_read_at(&s->file, 0, head, sizeof head));
  s->element = (element){STORED_F32, is_big_endian(head, s->file.bytes)};
  s->offset = HEADER_BYTES;
  htk_fields f = read_fields(head, s->element.big_endian);
  if (f.kind & KIND_COMPRESSED)
    return DT_FAIL(DT_BAD_INPUT, "%s is a compressed HTK file. Copy it with HCopy and SAVECOMPRESSED = F.",
                   t->path);
  DT_TRY(strided_set_shape(t, (uint64_t[]){(uint64_t)f.frames, (uint64_t)f.frame_bytes / sizeof(float)}, 2));
  return strided_check_size(t, checksum_bytes(f));
}

static dt_status open_table(table *t) { return strided_open(t, read_header); }

/* ---- Writing ---- */

static dt_status write_header(table_writer *w) {
  const table_layout *layout = &w->layout;
  if (layout->row.width > MAX_WIDTH)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s cannot hold %d values a frame: HTK's limit is %d. Write a pfile or a .npy file.",
                   w->file.path, layout->row.width, MAX_WIDTH);
  uint8_t header[HEADER_BYTES];
  bool big_endian = !layout->little_endian;
  field_store(header, 4, big_endian, (uint64_t)layout->rows);
  field_store(header + 4, 4, big_endian, PERIOD);
  field_store(header + 8, 2, big_endian, (uint64_t)layout->row.width * sizeof(float));
  field_store(header + 10, 2, big_endian, KIND_USER);
  return file_write(&w->file, header, sizeof header);
}

static dt_status append(table_writer *w, const void *values, int64_t count) {
  for (int64_t row = 0; row < count; row++)
    DT_TRY(file_write(&w->file, table_encode_row(w, values, row, true, !w->layout.little_endian),
                      (size_t)w->layout.row.width * sizeof(float)));
  return DT_OK;
}

const file_format htk_format = {
    .name = "HTK",
    .label = "HTK",
    .holds = HOLDS_ROWS,
    .endings = {".htk", ".lsp", ".lps", ".fea", ".mfc"},
    .match = match,
    .reader = &(const table_reader_ops){.open = open_table, .read = strided_read, .close = strided_close},
    .writer =
        &(const table_writer_ops){
            .max_rows = INT32_MAX, .floats_only = true, .start = write_header, .append = append},
    .has_byte_order = true,
};
