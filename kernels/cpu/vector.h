/* What the CPU backend's inner loops need in order to vectorise. */
#pragma once

#include "kernels/portable.h"

/* Compiles a static function once for each instruction set. The loader picks the widest that the host has.
 * Its helpers are PORTABLE, so that they too are compiled for each. ThreadSanitizer is not up by then. */
#if defined(__x86_64__) && defined(__GLIBC__) && !defined(__SANITIZE_THREAD__)
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif
