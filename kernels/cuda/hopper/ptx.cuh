/* Thin wrappers for Hopper's asynchronous PTX: mbarriers, cluster barriers, distributed shared memory (DSMEM)
 * and TMA. Device code that calls these, or those of wgmma.cuh, compiles for sm_90a only. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

#include <cstdint>
#include <cuda.h>

__device__ inline uint32_t shared_address(const void *pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

/* ---- mbarrier: a phase completes when all arrivals and all expected transaction bytes are in ---- */

struct Mbarrier {
  uint64_t state;

  __device__ void init(unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  __device__ void arrive_remote(unsigned block) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(this)),
                 "r"(block)
                 : "memory");
  }
  __device__ void arrive_expect_tx(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  /* Waits for the latest phase of this parity to complete. On a new mbarrier, parity 1 passes at once. */
  __device__ void wait(unsigned phase) {
    for (unsigned ended = 0; !ended;)
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(shared_address(this)), "r"(phase)
          : "memory");
  }
};

/* Makes initialised mbarriers visible to TMA and to the cluster. */
__device__ inline void fence_mbarrier_init() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* A position in a circular pipeline, as cutlass::PipelineState. The phase bit flips on each wrap-around. */
struct PipelineState {
  int stage = 0;
  unsigned phase = 0;
  __device__ void advance(int stages) {
    if (++stage == stages) stage = 0, phase ^= 1;
  }
};

/* A split arrive/wait barrier over the cluster's running threads. Relaxed: it orders no memory, and so waits
 * for no store. */
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/* True in one lane of a converged warp. The compiler then knows that a TMA instruction is issued once. */
__device__ inline bool elect_one() {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

/* setmaxnreg: a warpgroup sets its registers per thread. It can only take what others have released. */
template <int COUNT>
__device__ void warpgroup_reg_alloc() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
__device__ void warpgroup_reg_dealloc() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/* Makes this thread's shared-memory writes visible to the async proxy (TMA and wgmma). */
__device__ inline void fence_proxy_async() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* A bulk copy from this block's shared memory to that of cluster rank `block`. `to` and `full` are mapped
 * into that block. */
__device__ inline void dsmem_copy(unsigned block, void *to, const void *from, unsigned bytes,
                                  Mbarrier &full) {
  asm volatile(
      "{ .reg .b32 to, landed; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 landed, %4, %0; "
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%2], %3, [landed]; }" ::
          "r"(block),
      "r"(shared_address(to)), "r"(shared_address(from)), "r"(bytes), "r"(shared_address(&full))
      : "memory");
}

/* Writes one word to the shared memory of cluster rank `block`, as the only arrival that `full` there awaits.
 */
__device__ inline void dsmem_send(unsigned block, unsigned *to, unsigned value, Mbarrier &full) {
  asm volatile(
      "{ .reg .b32 to, full; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 full, %3, %0; "
      "mbarrier.arrive.expect_tx.shared::cluster.b64 _, [full], 4; "
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.u32 [to], %2, [full]; }" ::"r"(block),
      "r"(shared_address(to)), "r"(value), "r"(shared_address(&full))
      : "memory");
}

/* Writes 16 bytes to the shared memory of cluster rank `block`, and counts them on its `full`. */
__device__ inline void dsmem_store(unsigned block, uint4 *to, uint4 value, Mbarrier &full) {
  asm volatile(
      "{ .reg .b32 to, full; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 full, %2, %0; "
      "st.async.weak.shared::cluster.mbarrier::complete_tx::bytes.v4.b32 [to], {%3, %4, %5, %6}, [full]; }" ::
          "r"(block),
      "r"(shared_address(to)), "r"(shared_address(&full)), "r"(value.x), "r"(value.y), "r"(value.z),
      "r"(value.w)
      : "memory");
}

/* ---- TMA boxes: 64 lines of 128 bytes. The 128-byte swizzle permutes 16-byte chunks over 8 lines ---- */

enum { BOX = 64, LINE_BYTES = 128, BOX_BYTES = BOX * LINE_BYTES, SWIZZLE_BYTES = 1024 };

__host__ __device__ constexpr int line_values(dt_type type) { return LINE_BYTES / value_bytes(type); }

/* The swizzled offset of `byte` within line number `line`. */
__device__ inline uint32_t swizzled(int line, int byte) { return byte ^ (line & 7) * 16; }

/* Loads the box at (column, row) of the tensor map's matrix. Out-of-bounds elements are zero-filled. */
__device__ inline void tma_load(void *to, const CUtensorMap &map, int column, int row, Mbarrier &full) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
               "%3}], [%4];" ::"r"(shared_address(to)),
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full))
               : "memory");
}

/* The same, multicast to the same offset in both blocks of a 2-CTA cluster. */
__device__ inline void tma_load_multicast(void *to, const CUtensorMap &map, int column, int row,
                                          Mbarrier &full) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
               "cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&full)), "h"(uint16_t(3))
               : "memory");
}

__device__ inline void prefetch_tensor_map(const CUtensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
