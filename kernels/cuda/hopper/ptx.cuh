/* Hopper's asynchronous instructions, one small function each: barriers in shared memory and the tensor copy
 * engine (TMA). Device code that calls these, or those of wgmma.cuh, compiles for sm_90a alone. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

#include <cstdint>
#include <cuda.h>

__device__ inline uint32_t shared_address(const void *pointer) {
  return uint32_t(__cvta_generic_to_shared(pointer));
}

/* ---- A barrier: a phase ends when its threads have arrived and their announced bytes have landed ---- */

struct Barrier {
  uint64_t state;

  __device__ void init(unsigned arrivals) {
    asm volatile("mbarrier.init.shared::cta.b64 [%0], %1;" ::"r"(shared_address(this)), "r"(arrivals));
  }
  __device__ void arrive() {
    asm volatile("mbarrier.arrive.shared::cta.b64 _, [%0];" ::"r"(shared_address(this)) : "memory");
  }
  __device__ void arrive_in_block(unsigned block) {
    asm volatile("{ .reg .b32 there; mapa.shared::cluster.u32 there, %0, %1; "
                 "mbarrier.arrive.shared::cluster.b64 _, [there]; }" ::"r"(shared_address(this)),
                 "r"(block)
                 : "memory");
  }
  __device__ void arrive_expecting(unsigned bytes) {
    asm volatile("mbarrier.arrive.expect_tx.shared::cta.b64 _, [%0], %1;" ::"r"(shared_address(this)),
                 "r"(bytes)
                 : "memory");
  }
  /* Waits for the end of the latest phase with this parity. On a new barrier, parity 1 passes at once. */
  __device__ void wait(unsigned parity) {
    for (unsigned ended = 0; !ended;)
      asm volatile(
          "{ .reg .pred p; mbarrier.try_wait.parity.shared::cta.b64 p, [%1], %2; selp.u32 %0, 1, 0, p; }"
          : "=r"(ended)
          : "r"(shared_address(this)), "r"(parity)
          : "memory");
  }
};

/* Makes new barriers visible to the copy engine and the cluster. */
__device__ inline void publish_barriers() {
  asm volatile("fence.mbarrier_init.release.cluster;" ::: "memory");
}

/* A walk around a ring of stages. The parity tells one lap from the next. */
struct Cursor {
  int stage = 0;
  unsigned parity = 0;
  __device__ void advance(int stages) {
    if (++stage == stages) stage = 0, parity ^= 1;
  }
};

/* A barrier over the cluster's running threads, in two halves. It args no memory, and so waits for no
 * store. */
__device__ inline void cluster_arrive() { asm volatile("barrier.cluster.arrive.relaxed;" ::: "memory"); }
__device__ inline void cluster_wait() { asm volatile("barrier.cluster.wait;" ::: "memory"); }

/* True in one lane of a converged warp. The compiler then knows that the copy engine is called once. */
__device__ inline bool elected() {
  unsigned chosen;
  asm volatile("{ .reg .pred p; elect.sync _|p, 0xFFFFFFFF; selp.u32 %0, 1, 0, p; }" : "=r"(chosen));
  return chosen;
}

/* A warpgroup sets its threads' register count. Others' spare registers are what it takes. */
template <int COUNT>
__device__ void take_registers() {
  asm volatile("setmaxnreg.inc.sync.aligned.u32 %0;" ::"n"(COUNT));
}
template <int COUNT>
__device__ void give_up_registers() {
  asm volatile("setmaxnreg.dec.sync.aligned.u32 %0;" ::"n"(COUNT));
}

/* Makes this thread's writes to shared memory visible to the copy engine. */
__device__ inline void publish_shared() { asm volatile("fence.proxy.async.shared::cta;" ::: "memory"); }

/* Copies from this block's shared memory to that of another block of the cluster, where `to` and `landed` are
 * meant. */
__device__ inline void copy_to_block(unsigned block, void *to, const void *from, unsigned bytes,
                                     Barrier &landed) {
  asm volatile(
      "{ .reg .b32 to, landed; mapa.shared::cluster.u32 to, %1, %0; mapa.shared::cluster.u32 landed, %4, %0; "
      "cp.async.bulk.shared::cluster.shared::cta.mbarrier::complete_tx::bytes [to], [%2], %3, [landed]; }" ::
          "r"(block),
      "r"(shared_address(to)), "r"(shared_address(from)), "r"(bytes), "r"(shared_address(&landed))
      : "memory");
}

/* ---- Boxes: 64 lines of 128 bytes, whose 16-byte pieces are swizzled over 8 lines ---- */

enum { BOX = 64, LINE_BYTES = 128, BOX_BYTES = BOX * LINE_BYTES, SWIZZLE_BYTES = 1024 };

__host__ __device__ constexpr int line_values(dt_type type) { return LINE_BYTES / value_bytes(type); }

/* Where a line's `byte` lies in it, if it is the `line`-th of its boxes. */
__device__ inline uint32_t swizzled(int line, int byte) { return byte ^ (line & 7) * 16; }

/* Copies the box at (column, row) of the map's matrix; what lies outside it arrives as zero. */
__device__ inline void copy_box(void *to, const CUtensorMap &map, int column, int row, Barrier &landed) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, "
               "%3}], [%4];" ::"r"(shared_address(to)),
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed))
               : "memory");
}

/* The same, to the same place in both blocks of a cluster of two. */
__device__ inline void copy_box_to_pair(void *to, const CUtensorMap &map, int column, int row,
                                        Barrier &landed) {
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes.multicast::"
               "cluster [%0], [%1, {%2, %3}], [%4], %5;" ::"r"(shared_address(to)),
               "l"(&map), "r"(column), "r"(row), "r"(shared_address(&landed)), "h"(uint16_t(3))
               : "memory");
}

__device__ inline void prefetch_map(const CUtensorMap &map) {
  asm volatile("prefetch.tensormap [%0];" ::"l"(&map));
}
