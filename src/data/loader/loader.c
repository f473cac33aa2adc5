#include "src/data/loader/loader.h"

#include "base/failure.h"
#include "base/memory.h"
#include "base/thread.h"

#include <pthread.h>
#include <stdlib.h>

typedef struct {
  slab_memory memory;
  int epoch;
  int64_t index;        /* the slab that it holds or is being filled with; -1 for none */
  kept_failure failure; /* of filling it */
} buffer;

struct loader {
  loader_spec spec;
  backend_stream *stream;
  slab_memory staging; /* pinned; unused where the device is_host */
  buffer buffers[2];
  buffer *front, *back; /* the one handed out, and the one to fill: the same if only one slab ever exists */

  pthread_t thread;
  bool has_thread;
  pthread_mutex_t lock; /* guards the two flags; while `filling`, the back buffer is the thread's */
  pthread_cond_t changed;
  bool filling, closing;
};

static dt_status upload(const loader *self, void *to, const void *from, size_t bytes) {
  backend_device *device = self->spec.device;
  return bytes > 0 && to != from ? device->ops->copy(device, to, from, bytes, self->stream) : DT_OK;
}

static dt_status fill(const loader *self, const buffer *target) {
  slab_job job = {.epoch = target->epoch,
                  .index = target->index,
                  .host = self->spec.device->is_host ? target->memory : self->staging,
                  .device = target->memory,
                  .stream = self->stream};
  DT_TRY(self->spec.fill(self->spec.context, &job));
  DT_TRY(upload(self, job.device.frames, job.host.frames, job.upload.frames));
  DT_TRY(upload(self, job.device.targets, job.host.targets, job.upload.targets));
  return upload(self, job.device.rows, job.host.rows, job.upload.rows);
}

static void set_flag(loader *self, bool *flag, bool value) {
  pthread_mutex_lock(&self->lock);
  *flag = value;
  pthread_cond_broadcast(&self->changed);
  pthread_mutex_unlock(&self->lock);
}

/* Returns false when the loader is closing. */
static bool wait_for_work(loader *self) {
  pthread_mutex_lock(&self->lock);
  while (!self->filling && !self->closing) pthread_cond_wait(&self->changed, &self->lock);
  bool has_work = !self->closing;
  pthread_mutex_unlock(&self->lock);
  return has_work;
}

static void wait_until_filled(loader *self) {
  pthread_mutex_lock(&self->lock);
  while (self->filling) pthread_cond_wait(&self->changed, &self->lock);
  pthread_mutex_unlock(&self->lock);
}

static void *fill_on_demand(void *argument) {
  loader *self = argument;
  while (wait_for_work(self)) {
    failure_keep(&self->back->failure, fill(self, self->back));
    set_flag(self, &self->filling, false);
  }
  return NULL;
}

static dt_status allocate_part(backend_device *device, size_t bytes, bool pinned, void **memory) {
  if (bytes == 0) return DT_OK;
  if (pinned) return device->ops->alloc_pinned(device, bytes, memory);
  return device->ops->alloc(device, bytes, "a slab of data (lower cache, or traincache for bptrain)", memory);
}

static dt_status allocate(backend_device *device, slab_bytes bytes, bool pinned, slab_memory *memory) {
  DT_TRY(allocate_part(device, bytes.frames, pinned, &memory->frames));
  DT_TRY(allocate_part(device, bytes.targets, pinned, &memory->targets));
  void *rows = NULL;
  DT_TRY(allocate_part(device, bytes.rows, pinned, &rows));
  memory->rows = rows;
  return DT_OK;
}

static void release(backend_device *device, bool pinned, slab_memory memory) {
  void *parts[] = {memory.frames, memory.targets, memory.rows};
  for (size_t i = 0; i < sizeof parts / sizeof *parts; i++)
    if (parts[i]) (pinned ? device->ops->release_pinned : device->ops->release)(device, parts[i]);
}

static dt_status start(loader *self) {
  const loader_spec *spec = &self->spec;
  bool one_slab = spec->slabs <= 1 && (spec->repeats || spec->epochs <= 1);
  self->buffers[0].index = self->buffers[1].index = -1;
  self->back = &self->buffers[0];
  self->front = &self->buffers[one_slab ? 0 : 1];
  DT_TRY(spec->device->ops->stream_create(spec->device, &self->stream));
  DT_TRY(allocate(spec->device, spec->capacity, false, &self->back->memory));
  if (!one_slab) DT_TRY(allocate(spec->device, spec->capacity, false, &self->front->memory));
  if (!spec->device->is_host) DT_TRY(allocate(spec->device, spec->staging, true, &self->staging));
  DT_TRY(thread_start(&self->thread, fill_on_demand, self, "to load data"));
  self->has_thread = true;
  return DT_OK;
}

dt_status loader_open(const loader_spec *spec, loader **out) {
  loader *self = NULL;
  if (DT_NEW(self, 1) != DT_OK) {
    if (spec->close) spec->close(spec->context);
    return DT_FAILED;
  }
  self->spec = *spec;
  pthread_mutex_init(&self->lock, NULL);
  pthread_cond_init(&self->changed, NULL);
  dt_status status = start(self);
  if (status == DT_OK)
    *out = self;
  else
    loader_close(self);
  return status;
}

static bool holds(const loader *self, const buffer *candidate, int epoch, int64_t index) {
  return candidate->index == index && (self->spec.repeats || candidate->epoch == epoch);
}

/* Starts on a slab that will be asked for next, and returns at once. */
static dt_status prepare(loader *self, int epoch, int64_t index) {
  if (holds(self, self->front, epoch, index) || holds(self, self->back, epoch, index)) return DT_OK;
  wait_until_filled(self);
  DT_TRY(self->spec.device->ops->stream_follow_steps(self->spec.device, self->stream));
  self->back->epoch = epoch;
  self->back->index = index;
  set_flag(self, &self->filling, true);
  return DT_OK;
}

/* Brings the back buffer to the front once it is full, and starts on the slab after it. */
static dt_status advance(loader *self, int epoch, int64_t index) {
  wait_until_filled(self);
  buffer *full = self->back;
  DT_TRY(failure_raise(&full->failure));
  self->back = self->front;
  self->front = full;
  if (index + 1 < self->spec.slabs) return prepare(self, epoch, index + 1);
  return epoch + 1 < self->spec.epochs ? prepare(self, epoch + 1, 0) : DT_OK;
}

dt_status loader_get(loader *self, int epoch, int64_t index, slab *out) {
  DT_TRY(prepare(self, epoch, index));
  if (holds(self, self->back, epoch, index)) DT_TRY(advance(self, epoch, index));
  slab_memory memory = self->front->memory;
  *out = self->spec.fixed;
  if (memory.frames) out->frames = memory.frames;
  if (memory.targets) out->targets = memory.targets;
  if (memory.rows) out->rows = memory.rows;
  return DT_OK;
}

void loader_close(loader *self) {
  if (!self) return;
  if (self->has_thread) {
    set_flag(self, &self->closing, true);
    pthread_join(self->thread, NULL);
  }
  backend_device *device = self->spec.device;
  if (self->spec.close) self->spec.close(self->spec.context);
  release(device, true, self->staging);
  release(device, false, self->buffers[0].memory);
  release(device, false, self->buffers[1].memory);
  if (self->stream) device->ops->stream_destroy(device, self->stream);
  pthread_cond_destroy(&self->changed);
  pthread_mutex_destroy(&self->lock);
  free(self);
}
