/* CIFAR-10's binary version: records of a label byte and 3 x 32 x 32 pixels, with no header. */
#include "base/integer.h"
#include "src/formats/tables/labels.h"
#include "src/formats/tables/strided.h"

#include <string.h>

enum { CLASSES = 10, RECORD_BYTES = 1 + 3 * 32 * 32, SAMPLED_RECORDS = 64 };

/* Flat weights end in .bin too, and those of dense:10 on such pictures fill a whole number of records. But
 * some of the bytes that would be their labels are exponents, which are small only where a float is zero. */
static bool has_labels(const file_head *head) {
  file_reader file;
  uint8_t label = 0, largest = 0;
  if (file_open(head->path, &file) != DT_OK) return false;
  for (int64_t i = 0; i < min64(file.bytes / RECORD_BYTES, SAMPLED_RECORDS); i++)
    if (file_read_at(&file, i * RECORD_BYTES, &label, 1) == DT_OK && label > largest) largest = label;
  file_close(&file);
  return largest < CLASSES && (largest > 0 || head->file_bytes % sizeof(float) != 0);
}

/* Under one of the download's own names, a file that is cut off counts too. */
static format_match match(const file_head *head) {
  if (head->bytes[0] >= CLASSES) return MATCH_NONE;
  const char *name = basename(head->path);
  bool is_named =
      strncmp(name, "data_batch_", strlen("data_batch_")) == 0 || strcmp(name, "test_batch.bin") == 0;
  if (is_named && file_has_suffix(name, ".bin")) return MATCH_CERTAIN;
  return head->file_bytes % RECORD_BYTES == 0 && has_labels(head) ? MATCH_CERTAIN : MATCH_NONE;
}

static dt_status read_labels(table *t) {
  int32_t *labels;
  DT_TRY(labels_attach(t, &labels));
  for (int64_t row = 0; row < t->rows; row++) {
    uint8_t label;
    DT_TRY(file_read_at(&strided_of(t)->file, row * RECORD_BYTES, &label, 1));
    if (label >= CLASSES)
      return DT_FAIL(DT_BAD_INPUT, "%s is damaged: record %lld (from 0) has the label %d. Download it again.",
                     t->path, (long long)row, label);
    labels[row] = label;
  }
  return DT_OK;
}

static dt_status read_header(table *t) {
  strided *s = strided_of(t);
  s->element.type = STORED_U8;
  DT_TRY(strided_set_shape(t, (uint64_t[]){(uint64_t)divide_up(s->file.bytes, RECORD_BYTES), 3, 32, 32}, 4));
  s->row_bytes = RECORD_BYTES;
  s->skip = 1;
  DT_TRY(strided_check_size(t, 0));
  return t->request->wants == WANTS_INPUTS ? DT_OK : read_labels(t);
}

static dt_status open_table(table *t) { return strided_open(t, read_header); }

const file_format cifar_format = {
    .name = "CIFAR-10",
    .label = "CIFAR-10's .bin",
    .holds = HOLDS_ROWS,
    .match = match,
    .reader = &(const table_reader_ops){.open = open_table, .read = strided_read, .close = strided_close},
};
