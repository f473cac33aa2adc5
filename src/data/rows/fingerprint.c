#include "src/data/rows/fingerprint.h"

#include "base/integer.h"
#include "base/memory.h"

#include <stdlib.h>
#include <sys/stat.h>
#include <xxhash.h>

enum { SAMPLE_PLACES = 128, SAMPLE_PLACE_BYTES = 8192, SAMPLE_ONE_IN = 100 };

uint64_t fingerprint_add(uint64_t hash, const void *bytes, size_t count) {
  return count > 0 ? XXH3_64bits_withSeed(bytes, count, hash) : hash;
}

uint64_t fingerprint_layout(const rowset *set) {
  uint64_t sizes[] = {dataset_frame_bytes(set->data), dataset_target_bytes(set->data)};
  return fingerprint_add(fingerprint_add(0, sizes, sizeof sizes), set->runs,
                         ((size_t)set->run_count + 1) * sizeof *set->runs);
}

/* Adds up to `rows` anchors and their targets, from `row` on within its run. */
static dt_status add_place(const rowset *set, int64_t row, int64_t rows, void *scratch, uint64_t *hash) {
  const dataset *data = set->data;
  rows = min64(rows, rowset_find(set, row)[1].row - row);
  DT_TRY(rowset_read(set, data->inputs, row, rows, data->frame_type, scratch));
  *hash = fingerprint_add(*hash, scratch, (size_t)rows * dataset_frame_bytes(data));
  DT_TRY(rowset_read(set, data->targets, row, rows, data->target_type, scratch));
  *hash = fingerprint_add(*hash, scratch, (size_t)rows * dataset_target_bytes(data));
  return DT_OK;
}

dt_status fingerprint_sample(const rowset *set, uint64_t *hash) {
  if (set->by_frame) set = set->by_frame;
  int64_t row_bytes = (int64_t)(dataset_frame_bytes(set->data) + dataset_target_bytes(set->data));
  int64_t sampled =
      max64(min64(set->rows / SAMPLE_ONE_IN, (int64_t)SAMPLE_PLACES * SAMPLE_PLACE_BYTES / row_bytes), 2);
  int64_t places = min64(sampled, SAMPLE_PLACES), rows = sampled / places;
  char *scratch = NULL;
  DT_TRY(DT_NEW(scratch, (size_t)(rows * row_bytes)));
  *hash = fingerprint_layout(set);
  dt_status status = DT_OK;
  for (int64_t i = 0; status == DT_OK && i < places; i++)
    status = add_place(set, (set->rows - rows) * i / (places - 1), rows, scratch, hash);
  free(scratch);
  return status;
}

static uint64_t add_times(uint64_t hash, const file_list *list) {
  for (int i = 0; list && i < list->count; i++) {
    struct stat about;
    member_path path = format_split_path(list->tables[i]->path);
    if (stat(path.file, &about) == 0) hash = fingerprint_add(hash, &about.st_mtim, sizeof about.st_mtim);
  }
  return hash;
}

uint64_t fingerprint_stamp(const dataset *data) {
  return add_times(add_times(0, data->inputs), data->targets) | 1;
}
