/* Hopper's asynchronous instructions, one small function each: barriers in shared memory, the tensor copy
 * engine (TMA) and warpgroup products (wgmma). Device code that calls these compiles for sm_90a alone. */
#pragma once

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

/* A barrier over the cluster's running threads, in two halves. It orders no memory, and so waits for no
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

/* ---- Boxes: 64 by 64 bf16 values, in 128-byte rows whose 16-byte pieces are swizzled over 8 rows ---- */

enum { BOX = 64, BOX_BYTES = BOX * BOX * 2, SWIZZLE_BYTES = 1024 };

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

/* ---- Warpgroup products: sums[64][n] += a[64][16] b[16][n], by four warps, from boxes ---- */

/* Describes the `slice`-th 16 of k in consecutive boxes. k runs along their rows, or down if TURNED. */
template <bool TURNED>
__device__ uint64_t describe_operand(const void *boxes, int slice) {
  const uint32_t start = shared_address(boxes) & 0x3FFFF, to_next_slice = TURNED ? 16 * BOX * 2 : 16 * 2;
  const uint32_t to_next_box = BOX_BYTES, to_next_eight_rows = SWIZZLE_BYTES, swizzle_128 = 1;
  const uint32_t low = (start >> 4) + slice * (to_next_slice >> 4) + (to_next_box >> 4 << 16);
  return uint64_t(to_next_eight_rows >> 4 | swizzle_128 << 30) << 32 | low;
}

__device__ inline void warpgroup_begin() { asm volatile("wgmma.fence.sync.aligned;" ::: "memory"); }
__device__ inline void warpgroup_commit() { asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory"); }

/* Waits until at most PENDING committed groups still run. */
template <int PENDING>
__device__ void warpgroup_wait() {
  asm volatile("wgmma.wait_group.sync.aligned %0;" ::"n"(PENDING) : "memory");
}

/* Keeps the compiler from moving uses of the sums across this point: products write them behind its back. */
template <int COUNT>
__device__ void pin_sums(float (&sums)[COUNT]) {
#pragma unroll
  for (int i = 0; i < COUNT; i++) asm volatile("" : "+f"(sums[i])::"memory");
}

/* n is twice a thread's sums. Lane l of warp w holds, as sums[4 j + 2 h + c], row 16 w + l / 4 + 8 h and
 * column 8 j + 2 (l % 4) + c. */
#define EIGHT_SUMS(i)                                                                                        \
  "+f"(sums[i]), "+f"(sums[i + 1]), "+f"(sums[i + 2]), "+f"(sums[i + 3]), "+f"(sums[i + 4]),                 \
      "+f"(sums[i + 5]), "+f"(sums[i + 6]), "+f"(sums[i + 7])

template <bool TURN_A, bool TURN_B>
__device__ void warpgroup_multiply(float (&sums)[32], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
               "%32, %33, 1, 1, 1, %34, %35;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24)
               : "l"(a), "l"(b), "n"(int(TURN_A)), "n"(int(TURN_B)));
}

template <bool TURN_A, bool TURN_B>
__device__ void warpgroup_multiply(float (&sums)[64], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "
               "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
               "%56, %57, %58, %59, %60, %61, %62, %63}, "
               "%64, %65, 1, 1, 1, %66, %67;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40),
                 EIGHT_SUMS(48), EIGHT_SUMS(56)
               : "l"(a), "l"(b), "n"(int(TURN_A)), "n"(int(TURN_B)));
}

template <bool TURN_A, bool TURN_B>
__device__ void warpgroup_multiply(float (&sums)[96], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n192k16.f32.bf16.bf16 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "
               "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
               "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, "
               "%74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "
               "%92, %93, %94, %95}, "
               "%96, %97, 1, 1, 1, %98, %99;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40),
                 EIGHT_SUMS(48), EIGHT_SUMS(56), EIGHT_SUMS(64), EIGHT_SUMS(72), EIGHT_SUMS(80),
                 EIGHT_SUMS(88)
               : "l"(a), "l"(b), "n"(int(TURN_A)), "n"(int(TURN_B)));
}

template <bool TURN_A, bool TURN_B>
__device__ void warpgroup_multiply(float (&sums)[128], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n256k16.f32.bf16.bf16 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "
               "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
               "%56, %57, %58, %59, %60, %61, %62, %63, %64, %65, %66, %67, %68, %69, %70, %71, %72, %73, "
               "%74, %75, %76, %77, %78, %79, %80, %81, %82, %83, %84, %85, %86, %87, %88, %89, %90, %91, "
               "%92, %93, %94, %95, %96, %97, %98, %99, %100, %101, %102, %103, %104, %105, %106, %107, "
               "%108, %109, %110, %111, %112, %113, %114, %115, %116, %117, %118, %119, %120, %121, %122, "
               "%123, %124, %125, %126, %127}, "
               "%128, %129, 1, 1, 1, %130, %131;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40),
                 EIGHT_SUMS(48), EIGHT_SUMS(56), EIGHT_SUMS(64), EIGHT_SUMS(72), EIGHT_SUMS(80),
                 EIGHT_SUMS(88), EIGHT_SUMS(96), EIGHT_SUMS(104), EIGHT_SUMS(112), EIGHT_SUMS(120)
               : "l"(a), "l"(b), "n"(int(TURN_A)), "n"(int(TURN_B)));
}

/* A warp's 16 by 16 part of `a`, in registers. */
struct Fragment {
  uint32_t word[4];
};

/* Each lane gives the shared address of eight values. Lane l's are of row l % 16, from k = 8 (l / 16); or, if
 * TURNED, of k = 8 (l / 16) + l % 8, from row 8 (l / 8 % 2). */
template <bool TURNED>
__device__ Fragment load_fragment(uint32_t address) {
  Fragment a;
  if (TURNED)
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.trans.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a.word[0]), "=r"(a.word[1]), "=r"(a.word[2]), "=r"(a.word[3])
                 : "r"(address));
  else
    asm volatile("ldmatrix.sync.aligned.m8n8.x4.shared.b16 {%0, %1, %2, %3}, [%4];"
                 : "=r"(a.word[0]), "=r"(a.word[1]), "=r"(a.word[2]), "=r"(a.word[3])
                 : "r"(address));
  return a;
}

template <bool TURN_B>
__device__ void warpgroup_multiply(float (&sums)[32], const Fragment &a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.bf16.bf16 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
               "{%32, %33, %34, %35}, %36, 1, 1, 1, %37;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24)
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b), "n"(int(TURN_B)));
}

template <bool TURN_B>
__device__ void warpgroup_multiply(float (&sums)[64], const Fragment &a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n128k16.f32.bf16.bf16 "
               "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15, %16, %17, %18, %19, "
               "%20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31, %32, %33, %34, %35, %36, %37, "
               "%38, %39, %40, %41, %42, %43, %44, %45, %46, %47, %48, %49, %50, %51, %52, %53, %54, %55, "
               "%56, %57, %58, %59, %60, %61, %62, %63}, "
               "{%64, %65, %66, %67}, %68, 1, 1, 1, %69;"
               : EIGHT_SUMS(0), EIGHT_SUMS(8), EIGHT_SUMS(16), EIGHT_SUMS(24), EIGHT_SUMS(32), EIGHT_SUMS(40),
                 EIGHT_SUMS(48), EIGHT_SUMS(56)
               : "r"(a.word[0]), "r"(a.word[1]), "r"(a.word[2]), "r"(a.word[3]), "l"(b), "n"(int(TURN_B)));
}

#undef EIGHT_SUMS

/* Adds up each row of a turned `a`, into all eight columns. `ones` is 128 published bytes of shared memory:
 * an operand with no swizzle and no strides, so that they stand for all of it. */
__device__ inline void warpgroup_sum_rows(float (&sums)[4], uint64_t a, const void *ones) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n8k16.f32.bf16.bf16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 1, 0;"
               : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
               : "l"(a), "l"(uint64_t((shared_address(ones) & 0x3FFFF) >> 4)));
}
