/* What the CPU backend's inner loops need in order to vectorise. Nothing here hides a NaN. */
#pragma once

#include <stdint.h>
#include <string.h>

/* Compiles a static function once for each instruction set. The loader picks the widest that the host has. */
#if defined(__x86_64__) && defined(__GLIBC__)
#define VECTORIZED __attribute__((target_clones("avx512f", "avx2", "default")))
#else
#define VECTORIZED
#endif

/* A helper of such a function: inlined, so that it too is compiled for each set. */
#define VECTOR_INLINE static inline __attribute__((always_inline))

VECTOR_INLINE uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

VECTOR_INLINE float float_from_bits(uint32_t bits) {
  float value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* exp(x) - 1, to a few units in the last place, with x held to where exp(x) is a normal float.
 * With x = n ln 2 + r, it is 2^n (exp(r) - 1) + (2^n - 1), and |r| < 0.35 needs seven terms of the series. */
VECTOR_INLINE float vector_expm1(float x) {
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  x = x < -87.0f ? -87.0f : x;
  x = x > 88.0f ? 88.0f : x;
  float shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  float r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts, of which the first is exact */
  float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  float series = r + r * r * (1.0f / 2 + r * (1.0f / 6 + r * tail));
  float power = float_from_bits((float_bits(shifted) + 127u) << 23);
  return power * series + (power - 1.0f);
}
