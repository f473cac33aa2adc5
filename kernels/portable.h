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

/* Each side has the quickest form that is good to a few units in the last place: a GPU its special function
 * units, and the CPU a series that the compiler can vectorise, which libm's calls are not. */
#ifdef __CUDA_ARCH__

PORTABLE float math_exp(float x) { return __expf(x); }
PORTABLE float math_reciprocal(float x) { return __fdividef(1.f, x); }
PORTABLE float math_sigmoid(float x) { return __fdividef(1.f, 1.f + __expf(-x)); }
PORTABLE float math_tanh(float x) { return tanhf(x); }

#else

PORTABLE uint32_t float_bits(float value) {
  uint32_t bits;
  memcpy(&bits, &value, sizeof bits);
  return bits;
}

/* exp(x) = power * (1 + rest), with x held to where exp(x) is a normal float.
 * With x = n ln 2 + r, power = 2^n and rest = exp(r) - 1, and |r| < 0.35 needs seven terms of the series. */
PORTABLE float math_split_exp(float x, float *power) {
  const float rounder = 0x1.8p23f; /* adding it leaves the nearest integer in the low bits */
  x = x < -87.0f ? -87.0f : x;
  x = x > 88.0f ? 88.0f : x;
  float shifted = x * 1.44269504f + rounder, n = shifted - rounder;
  float r = x - n * 0.693359375f + n * 2.12194440e-4f; /* ln 2 in two parts, of which the first is exact */
  float tail = 1.0f / 24 + r * (1.0f / 120 + r * (1.0f / 720 + r * (1.0f / 5040)));
  uint32_t power_bits = (float_bits(shifted) + 127u) << 23;
  memcpy(power, &power_bits, sizeof *power);
  return r + r * r * (1.0f / 2 + r * (1.0f / 6 + r * tail));
}

PORTABLE float math_exp(float x) {
  float power, rest = math_split_exp(x, &power);
  return power * rest + power;
}

PORTABLE float math_expm1(float x) {
  float power, rest = math_split_exp(x, &power);
  return power * rest + (power - 1.0f);
}

PORTABLE float math_reciprocal(float x) { return 1.0f / x; }
PORTABLE float math_sigmoid(float x) { return 1.0f / (2.0f + math_expm1(-x)); }

PORTABLE float math_tanh(float x) {
  float grown = math_expm1(2.0f * x);
  return grown / (grown + 2.0f);
}

#endif

/* max(x, 0), but a NaN stays one. */
PORTABLE float math_positive_part(float x) { return x < 0.0f ? 0.0f : x; }

PORTABLE float math_normal_density(float x) { return 0.39894228f * math_exp(-0.5f * x * x); }

/* (1 + erf(x / sqrt(2))) / 2, within 7.5e-8 before rounding (Abramowitz and Stegun, 26.2.17). It shares its
 * exponential with the density. */
PORTABLE float math_normal_cdf(float x) {
  const float t = math_reciprocal(1.0f + 0.2316419f * fabsf(x));
  const float tail =
      math_normal_density(x) * t *
      (0.31938153f + t * (-0.356563782f + t * (1.781477937f + t * (-1.821255978f + t * 1.330274429f))));
  return x < 0.0f ? tail : 1.0f - tail;
}
