/* mma.sync in bf16, from Ampere on. Lane l of a warp has g = l / 4 and t = l % 4. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

/* sums[16][8] += a[16][16] b[16][8]. A word is two values, at k = 2 t and then at k = 2 t + 8: of a's row g
 * in `upper`, of its row g + 8 in `lower`, and of b's column g. A lane's sums are columns 2 t and 2 t + 1, of
 * row g and then of row g + 8. */
__device__ inline void mma_bf16(float (&sums)[4], uint2 upper, uint2 lower, uint2 b) {
#if __CUDA_ARCH__ >= 800
  asm("mma.sync.aligned.m16n8k16.row.col.f32.bf16.bf16.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(sums[0]), "+f"(sums[1]), "+f"(sums[2]), "+f"(sums[3])
      : "r"(upper.x), "r"(lower.x), "r"(upper.y), "r"(lower.y), "r"(b.x), "r"(b.y));
#endif
}

/* The same over 32 values of k. A sum does not mind their order, so lane t may hold any eight, as long as
 * they are the same in a and b: one 16-byte load of each is a fragment. */
__device__ inline void mma_vec8(float (&sums)[4], uint4 upper, uint4 lower, uint4 b) {
  mma_bf16(sums, {upper.x, upper.y}, {lower.x, lower.y}, {b.x, b.y});
  mma_bf16(sums, {upper.z, upper.w}, {lower.z, lower.w}, {b.z, b.w});
}

/* Of an 8x8 matrix, in which a lane holds columns 2 t and 2 t + 1 of row g. */
__device__ inline uint32_t transpose_8x8(uint32_t pair) {
#if __CUDA_ARCH__ >= 800
  asm volatile("movmatrix.sync.aligned.m8n8.trans.b16 %0, %0;" : "+r"(pair));
#endif
  return pair;
}
