/* The one symbol that the CUDA module exports. */
#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/ops/mix.cuh"
#include "kernels/cuda/runtime/runtime.cuh"

static constexpr backend table() {
  backend ops = {};
  ops.name = "cuda";
  ops.device_count = device_count;
  ops.device_open = device_open;
  ops.device_close = device_close;
  ops.free_bytes = device_free_bytes;
  ops.alloc = device_alloc;
  ops.release = device_release;
  ops.alloc_pinned = device_alloc_pinned;
  ops.release_pinned = device_release_pinned;
  ops.stream_create = stream_create;
  ops.stream_destroy = stream_destroy;
  ops.stream_wait = stream_wait;
  ops.copy = device_copy;
  ops.stream_follow_steps = stream_follow_steps;
  ops.matmul = blas_matmul;
  ops.mix = device_mix;
  ops.place = cuda_place;
  ops.create = cuda_create;
  ops.destroy = cuda_destroy;
  ops.describe = cuda_describe;
  ops.state_import = cuda_state_import;
  ops.snapshot = cuda_snapshot;
  ops.snapshot_export = cuda_snapshot_export;
  ops.launch = cuda_launch;
  ops.collect = cuda_collect;
  ops.evaluate = cuda_evaluate;
  ops.block_begin = cuda_block_begin;
  ops.block_end = cuda_block_end;
  return ops;
}

extern "C" __attribute__((visibility("default"))) const backend cuda_backend = table();
