/* What lets a formula stand once, for the CPU and for a GPU. Nothing here hides a NaN. */
#pragma once

#include <math.h>
#include <stdint.h>
#include <string.h>

/* Always inlined, so that it takes the instruction set of the loop or the kernel that calls it. */
#ifdef __CUDACC__
#define PORTABLE static __host__ __device__ __forceinline__
#else
#define PORTABLE static inline __attribute__((always_inline))
#endif
