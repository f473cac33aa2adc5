/* Two slabs on the device, one in use while a thread fills the other. Every source and iterator is built on
 * it, and supplies only how a slab is filled. */
#pragma once

#include "kernels/backend.h"

typedef struct {
  void *frames, *targets;
  row_descriptor *rows;
} slab_memory;

typedef struct {
  size_t frames, targets, rows;
} slab_bytes;

/* One slab to fill, on the loader's thread. Write a part to `host` and say in `upload` how much of it to copy
 * to the device, or write it to `device` by work on `stream` that has ended on return. Where the device
 * is_host, the two are the same memory. Work on `stream` waits for the steps that read the old content. */
typedef struct {
  int epoch;
  int64_t index; /* within the epoch */
  slab_memory host, device;
  backend_stream *stream;
  slab_bytes upload; /* zero on entry */
} slab_job;

typedef struct {
  backend_device *device;
  int epochs;    /* nothing is prepared beyond the last; INT_MAX for no end */
  int64_t slabs; /* in an epoch */
  bool repeats;  /* every epoch is the same, so a lone slab is filled only once */

  slab_bytes capacity; /* of each of the two slabs */
  slab_bytes staging;  /* of `host`: as `capacity`, but 0 for a part that is written on the device */
  slab fixed;          /* the types, and the device memory of any part whose capacity is 0 */

  /* The loader owns `context` from loader_open on, even if that fails. `close` may be NULL. */
  void *context;
  dt_status (*fill)(void *context, slab_job *job);
  void (*close)(void *context);
} loader_spec;

typedef struct loader loader;

dt_status loader_open(const loader_spec *spec, loader **out);

/* Waits for a slab, in any order, and starts on the one after it. The slab got before is overwritten once the
 * steps launched so far have run. From the thread that drives the plan. */
dt_status loader_get(loader *self, int epoch, int64_t index, slab *out);

/* Takes NULL. No launched step may still be reading a slab. */
void loader_close(loader *self);
