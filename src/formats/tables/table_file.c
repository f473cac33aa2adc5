#include "src/formats/tables/table_file.h"

#include "base/clock.h"
#include "base/integer.h"
#include "base/log.h"

#include <stdatomic.h>
#include <sys/resource.h>
#include <xxhash.h>

enum { SAMPLE_PLACES = 8, SAMPLE_PLACE_BYTES = 512 };

/* Reads may be of a few rows each, and a system call more for every one would show. */
static const double CHECK_PAUSE_SECONDS = 0.01;

static dt_status hash_sample(const file_reader *file, uint64_t *hash) {
  char place[SAMPLE_PLACE_BYTES];
  int64_t bytes = min64(file->bytes, SAMPLE_PLACE_BYTES);
  int64_t places = min64(divide_up(file->bytes, SAMPLE_PLACE_BYTES), SAMPLE_PLACES);
  *hash = (uint64_t)file->bytes;
  for (int64_t i = 0; i < places; i++) {
    DT_TRY(file_read_at(file, (file->bytes - bytes) * i / max64(places - 1, 1), place, (size_t)bytes));
    *hash = XXH3_64bits_withSeed(place, (size_t)bytes, *hash);
  }
  return DT_OK;
}

/* The system hands out the lowest free number, so tables take at most half, and leave the rest to MPI and
 * CUDA. */
static bool can_keep(int descriptor) {
  struct rlimit limit;
  return getrlimit(RLIMIT_NOFILE, &limit) == 0 && (rlim_t)descriptor < limit.rlim_cur / 2;
}

dt_status table_file_watch(file_reader *file, table_watch *watch) {
  watch->modified_ns = file->modified_ns;
  DT_TRY(hash_sample(file, &watch->sample));
  watch->keeps_descriptor = can_keep(file->descriptor);
  if (!watch->keeps_descriptor) file_close_descriptor(file);
  return DT_OK;
}

/* `now` has the file's present size and time. */
static dt_status compare(const file_reader *now, int64_t first_bytes, table_watch *watch) {
  if (now->modified_ns == watch->modified_ns && now->bytes == first_bytes) return DT_OK;
  uint64_t sample = 0;
  if (hash_sample(now, &sample) != DT_OK || sample != watch->sample)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has changed while dtrain was reading it. Put back what it held, or start again once "
                   "nothing writes to it.",
                   now->path);
  if (atomic_exchange(&watch->modified_ns, now->modified_ns) != now->modified_ns)
    log_warning("%s was modified while dtrain was reading it. A sample of it is the same; any row that has "
                "changed is used as it is now.",
                now->path);
  return DT_OK;
}

static dt_status read_reopened(const file_reader *file, table_watch *watch, int64_t offset, void *to,
                               size_t bytes) {
  file_reader now;
  DT_TRY(file_open(file->path, &now));
  dt_status status = compare(&now, file->bytes, watch);
  if (status == DT_OK) status = file_read_at(&now, offset, to, bytes);
  file_close(&now);
  return status;
}

dt_status table_file_watch_path(file_reader *file, table_watch *watch) {
  DT_TRY(table_file_watch(file, watch));
  watch->keeps_descriptor = false;
  file_close_descriptor(file);
  return DT_OK;
}

dt_status table_file_check(const file_reader *file, table_watch *watch) {
  return read_reopened(file, watch, 0, NULL, 0);
}

dt_status table_file_read(const file_reader *file, table_watch *watch, int64_t offset, void *to,
                          size_t bytes) {
  if (!watch->keeps_descriptor) return read_reopened(file, watch, offset, to, bytes);
  dt_status status = file_read_at(file, offset, to, bytes);
  double time = clock_seconds();
  if (status == DT_OK && time - watch->checked_at < CHECK_PAUSE_SECONDS) return DT_OK;
  watch->checked_at = time;
  file_reader now = *file;
  DT_TRY(file_refresh(&now));
  DT_TRY(compare(&now, file->bytes, watch));
  return status;
}
