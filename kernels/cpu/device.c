/* The CPU as a device, and its table of functions. It works as it is called, so streams have nothing
 * to do. */
#include "base/memory.h"
#include "kernels/cpu/blas.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/mix.h"
#include "kernels/cpu/packed.h"

#include <cblas.h>
#include <omp.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

static dt_status device_count(int *count) {
  *count = 1;
  return DT_OK;
}

static dt_status device_open(int index, int threads, backend_device **opened) {
  (void)index;
  if (threads <= 0) threads = omp_get_num_procs();
  DT_TRY(blas_reserve(threads));
  backend_device *device;
  DT_TRY(DT_NEW(device, 1));
  device->threads = threads;
  device->ops = backend_cpu();
  device->is_host = true;
  snprintf(device->name, sizeof device->name, "CPU, %d thread%s", device->threads,
           device->threads == 1 ? "" : "s");
  snprintf(device->libraries, sizeof device->libraries, "%s", openblas_get_config());
  /* The threads are ours (gemm.h). An OpenMP build of OpenBLAS sets OpenMP's count too, hence
   * the order. */
  openblas_set_num_threads(1);
  omp_set_num_threads(device->threads);
  *opened = device;
  return DT_OK;
}

static void device_close(backend_device *device) { free(device); }

static dt_status free_bytes(backend_device *device, size_t *bytes) {
  (void)device;
  *bytes = SIZE_MAX;
  return DT_OK;
}

static dt_status alloc(backend_device *device, size_t bytes, const char *purpose, void **memory) {
  (void)device;
  *memory = memory_zeroed(bytes, 1);
  return *memory ? DT_OK : memory_fail((double)bytes, purpose);
}

static dt_status alloc_pinned(backend_device *device, size_t bytes, void **memory) {
  return alloc(device, bytes, "a transfer buffer", memory);
}

static void release(backend_device *device, void *memory) {
  (void)device;
  free(memory);
}

static dt_status stream_create(backend_device *device, backend_stream **stream) {
  (void)device;
  *stream = NULL;
  return DT_OK;
}

static void stream_destroy(backend_device *device, backend_stream *stream) { (void)device, (void)stream; }

static dt_status stream_wait(backend_device *device, backend_stream *stream) {
  (void)device, (void)stream;
  return DT_OK;
}

static dt_status copy(backend_device *device, void *to, const void *from, size_t bytes,
                      backend_stream *stream) {
  (void)device, (void)stream;
  if (bytes > 0) memmove(to, from, bytes);
  return DT_OK;
}

static dt_status create(backend_device *device, const plan_layout *layout, cpu_plan **made) {
  char name[64];
  snprintf(name, sizeof name, "openblas-%s", openblas_get_corename());
  gemm_kernel blas = {name, gemm_tile};
  return cpu_create(device, layout, plan_trains(&layout->spec) ? blas : *packed_kernels(), made);
}

const backend *backend_cpu(void) {
  static const backend table = {
      .name = "cpu",
      .device_count = device_count,
      .device_open = device_open,
      .device_close = device_close,
      .free_bytes = free_bytes,
      .alloc = alloc,
      .release = release,
      .alloc_pinned = alloc_pinned,
      .release_pinned = release,
      .stream_create = stream_create,
      .stream_destroy = stream_destroy,
      .stream_wait = stream_wait,
      .copy = copy,
      .stream_follow_steps = stream_wait,
      .matmul = cpu_matmul,
      .mix = cpu_mix,
      .place = cpu_place,
      .create = create,
      .destroy = cpu_destroy,
      .describe = cpu_describe,
      .state_import = cpu_state_import,
      .snapshot = cpu_snapshot,
      .snapshot_export = cpu_snapshot_export,
      .launch = cpu_launch,
      .collect = cpu_collect,
      .evaluate = cpu_evaluate,
      .block_begin = cpu_block_begin,
      .block_end = cpu_block_end,
  };
  return &table;
}
