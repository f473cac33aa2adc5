/* Rows whose frames and targets stay on the device, so that only descriptors travel. */
#pragma once

#include "src/data/loader/memory_budget.h"
#include "src/data/loader/source.h"
#include "src/data/rows/rowset.h"

typedef struct {
  backend_device *device;
  slab_memory memory; /* frames and targets on the device; descriptors on the host, in file order */
  dt_type frame_type, target_type;
  int64_t rows;
  uint64_t fingerprint; /* of every frame and target */
} resident;

/* Whether rows row .. row + rows - 1 can be resident, with all that shuffling them takes. */
bool resident_fits(const rowset *set, int64_t row, int64_t rows, memory_budget available);

/* Memory for `rows` rows, with frames and targets of the given sizes, not yet filled. */
dt_status resident_create(backend_device *device, slab_bytes bytes, int64_t rows, resident **out);

/* Reads and checks rows row .. row + rows - 1. The host holds only a few pieces of them at a time. */
dt_status resident_load(const rowset *set, int64_t row, int64_t rows, backend_device *device, int threads,
                        resident **out);

/* The fingerprint that all of these rows would have if they were resident. Reads them, and keeps none. */
dt_status resident_fingerprint(const rowset *set, int threads, uint64_t *hash);

void resident_free(resident *data); /* takes NULL */

/* The frames, targets and types, as loader_spec.fixed wants them. */
slab resident_slab(const resident *data);

/* One slab an epoch, of all the rows in a new order. Owns `data` even on failure. */
dt_status resident_source_open(resident *data, const source_options *options, source **out);
