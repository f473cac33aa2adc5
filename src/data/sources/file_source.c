#include "src/data/sources/file_source.h"

#include "base/integer.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/data/loader/memory_budget.h"
#include "src/data/loader/reading.h"
#include "src/data/loader/resident.h"
#include "src/data/sources/stream.h"

#include <stdlib.h>
#include <string.h>

/* A default cache is a power of two up to this, so that the order does not follow every change in free
 * memory. A larger one would only delay the first step. */
enum { LARGEST_DEFAULT_CACHE = 1 << 30 };

typedef struct {
  memory_budget budget;
  uint8_t uuid[16];
} rank_budget;

/* The smallest budget of any rank. Ranks that share a GPU share its memory. Collective. */
static dt_status agree_on_budget(backend_device *device, comm *ranks, memory_budget *least) {
  if (!ranks) return memory_budget_measure(device, 1, least);
  int size = comm_size(ranks);
  rank_budget mine = {0}, *all = NULL;
  memcpy(mine.uuid, device->uuid, sizeof mine.uuid);
  DT_TRY(memory_budget_measure(device, comm_node_size(ranks), &mine.budget));
  DT_TRY(DT_NEW(all, (size_t)size));
  dt_status status = comm_gather(ranks, &mine, sizeof mine, all);
  *least = (memory_budget){INT64_MAX, INT64_MAX};
  for (int rank = 0; status == DT_OK && rank < size; rank++) {
    int sharing = 1;
    for (int other = 0; !device->is_host && other < size; other++)
      sharing += other != rank && memcmp(all[rank].uuid, all[other].uuid, sizeof mine.uuid) == 0;
    least->host = min64(least->host, all[rank].budget.host);
    least->device = min64(least->device, all[rank].budget.device / sharing);
  }
  free(all);
  return status;
}

static int64_t default_cache(memory_budget available) {
  int64_t cache = LARGEST_DEFAULT_CACHE;
  while (cache > 1 << 20 && cache > min64(available.host, available.device)) cache /= 2;
  return cache;
}

dt_status stream_order_settle(const rowset *rows, const source_options *options, int64_t cache, comm *ranks,
                              stream_order *order) {
  memory_budget available = {cache, cache};
  if (cache == 0) DT_TRY(agree_on_budget(options->device, ranks, &available));
  *order = (stream_order){0};
  if (resident_fits(rows, 0, rows->rows, available)) return DT_OK;
  if (cache == 0) cache = default_cache(available);
  int64_t needed = 0;
  *order = stream_order_for(rows, options->bunch, options->shuffle, cache, &needed);
  if (needed > cache)
    log_warning("cache is too small for two bunches, so %.0f kB are held and rows are barely shuffled. Raise "
                "cache, in a new run.",
                (double)needed / 1e3);
  return DT_OK;
}

bool stream_order_fits(const rowset *rows, const source_options *options, int64_t cache, stream_order order) {
  if (order.slab_steps == 0) return resident_fits(rows, 0, rows->rows, (memory_budget){cache, cache});
  return stream_bytes(rows, options->bunch, options->shuffle, order) <= cache;
}

dt_status file_source_open(rowset *rows, const source_options *options, stream_order order, source **out) {
  if (order.slab_steps != 0) return stream_source_open(rows, options, order, out);
  resident *data = NULL;
  DT_TRY(resident_load(rows, 0, rows->rows, options->device, options->threads, &data));
  return resident_source_open(data, options, out);
}
