#include "kernels/cpu/packed.h"

#include "kernels/portable.h"

void packed_arrange(operand w, span rows, size_t k, float *packed) {
  size_t down = w.transposed ? 1 : w.pitch, across = w.transposed ? w.pitch : 1;
  SPAN_EACH(panel, rows, PANEL_WIDTH) {
    float *to = packed + panel.first * k;
    for (size_t i = 0; i < k; i++)
      for (size_t row = panel.first; row < span_end(panel); row++) *to++ = w.values[row * down + i * across];
  }
}

/* A block's part of x stays in the second level of cache while the panels pass. Each output is summed in
 * order within a block's depth, and then over the blocks. */
enum { BLOCK_ROWS = 192, BLOCK_DEPTH = 512, MOST_PANELS = 4 };

/* z[rows][some panels] (+)= x[rows][depth] w[depth][those panels] */
typedef struct {
  const float *x, *w;
  float *z;
  size_t x_pitch, panel_floats, z_pitch;
  size_t rows, depth;
  bool add;
} block;

PORTABLE void multiply_blocks(const gemm *p, tile t, float *corner, size_t pitch, bool add,
                              size_t (*take_columns)(block b, size_t columns)) {
  span all = {0, p->k};
  SPAN_EACH(rows, t.rows, BLOCK_ROWS) {
    SPAN_EACH(depth, all, BLOCK_DEPTH) {
      for (size_t done = 0; done < t.columns.count;) {
        size_t left = t.columns.count - done, width = left < PANEL_WIDTH ? left : PANEL_WIDTH;
        block b = {.x = p->a.values + rows.first * p->a.pitch + depth.first,
                   .w = p->b.values + (t.columns.first + done) * p->k + depth.first * width,
                   .z = corner + (rows.first - t.rows.first) * pitch + done,
                   .x_pitch = p->a.pitch,
                   .panel_floats = PANEL_WIDTH * p->k,
                   .z_pitch = pitch,
                   .rows = rows.count,
                   .depth = depth.count,
                   .add = add || depth.first > 0};
        done += take_columns(b, left);
      }
    }
  }
}

/* A loop that is always unrolled. */
#define EACH(index, count)                                                                                   \
  _Pragma("GCC unroll 16") for (size_t index = 0; (index) < (size_t)(count); (index)++)

#define KERNEL(name) name##_plain
#define TARGET
#define LANES 4
#define ROWS 2
#define PANELS 1
#include "kernels/cpu/packed_kernel.h"

#ifdef __x86_64__
#define KERNEL(name) name##_avx2
#define TARGET __attribute__((target("avx2,fma")))
#define LANES 8
#define ROWS 6
#define PANELS 1
#include "kernels/cpu/packed_kernel.h"

#define KERNEL(name) name##_avx512
#define TARGET __attribute__((target("avx512f,fma")))
#define LANES 16
#define ROWS 6
#define PANELS 4
#include "kernels/cpu/packed_kernel.h"
#endif

const gemm_kernel *packed_kernels(void) {
#ifdef __x86_64__
  static const gemm_kernel kernels[] = {{"packed-avx512", multiply_avx512},
                                        {"packed-avx2", multiply_avx2},
                                        {"packed-plain", multiply_plain},
                                        {0}};
  if (!__builtin_cpu_supports("avx2") || !__builtin_cpu_supports("fma")) return kernels + 2;
  return __builtin_cpu_supports("avx512f") ? kernels : kernels + 1;
#else
  static const gemm_kernel kernels[] = {{"packed-plain", multiply_plain}, {0}};
  return kernels;
#endif
}
