#include "base/random.h"

#ifdef __x86_64__
#include <immintrin.h>

/* random_philox for four groups. A word lies in the low half of a 64-bit lane, and the multiplication ignores
 * the high half. Compilers miss this, and spend most of their vector code on shuffles. */
__attribute__((target("avx2"))) static void philox_four(uint64_t seed, uint32_t group, uint32_t row,
                                                        uint32_t step, uint32_t tag, random_block blocks[4]) {
  uint32_t key0 = (uint32_t)seed, key1 = (uint32_t)(seed >> 32);
  __m256i c0 = _mm256_setr_epi64x(group, group + 2, group + 1, group + 3), /* unpacking restores the order */
      c1 = _mm256_set1_epi64x(row), c2 = _mm256_set1_epi64x(step), c3 = _mm256_set1_epi64x(tag);
  for (int round = 0; round < RANDOM_ROUNDS; round++) {
    __m256i first = _mm256_mul_epu32(c0, _mm256_set1_epi64x(RANDOM_FACTOR_0));
    __m256i second = _mm256_mul_epu32(c2, _mm256_set1_epi64x(RANDOM_FACTOR_1));
    c0 = _mm256_srli_epi64(second, 32) ^ c1 ^ _mm256_set1_epi64x(key0);
    c1 = second;
    c2 = _mm256_srli_epi64(first, 32) ^ c3 ^ _mm256_set1_epi64x(key1);
    c3 = first;
    key0 += RANDOM_KEY_STEP_0;
    key1 += RANDOM_KEY_STEP_1;
  }
  __m256i low = _mm256_blend_epi32(c0, _mm256_slli_epi64(c1, 32), 0xAA);
  __m256i high = _mm256_blend_epi32(c2, _mm256_slli_epi64(c3, 32), 0xAA);
  _mm256_storeu_si256((__m256i *)blocks, _mm256_unpacklo_epi64(low, high));
  _mm256_storeu_si256((__m256i *)(blocks + 2), _mm256_unpackhi_epi64(low, high));
}

/* Returns how many blocks it made. In one loop, the work on the keys is done once. */
__attribute__((target("avx2"), flatten)) static uint32_t philox_fours(uint64_t seed, uint32_t group,
                                                                      uint32_t row, uint32_t step,
                                                                      uint32_t tag, uint32_t count,
                                                                      random_block *blocks) {
  uint32_t done = 0;
  for (; count - done >= 4; done += 4) philox_four(seed, group + done, row, step, tag, blocks + done);
  return done;
}
#endif

void random_philox_run(uint64_t seed, uint32_t group, uint32_t row, uint32_t step, uint32_t tag,
                       uint32_t count, random_block *blocks) {
  uint32_t done = 0;
#ifdef __x86_64__
  if (__builtin_cpu_supports("avx2")) done = philox_fours(seed, group, row, step, tag, count, blocks);
#endif
  for (; done < count; done++) blocks[done] = random_philox(seed, group + done, row, step, tag);
}
