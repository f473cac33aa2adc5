/* The one symbol that the CUDA module exports. */
#include "kernels/cuda/blas.cuh"
#include "kernels/cuda/mix.cuh"
#include "kernels/cuda/plan.cuh"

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
  ops.plan_create = plan_create;
  ops.plan_destroy = plan_destroy;
  ops.plan_describe = plan_describe;
  ops.state_import = state_import;
  ops.snapshot = state_snapshot;
  ops.snapshot_export = state_export;
  ops.launch = plan_launch;
  ops.collect = plan_collect;
  ops.evaluate = plan_evaluate;
  ops.block_begin = block_begin;
  ops.block_end = block_end;
  return ops;
}

extern "C" __attribute__((visibility("default"))) const backend cuda_backend = table();
