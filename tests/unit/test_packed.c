/* Every packed GEMM that this host can run. */
#include "kernels/cpu/packed.h"

#include <math.h>
#include <setjmp.h>
#include <stdarg.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

static float *random_floats(size_t count) {
  float *values = malloc(count * sizeof *values);
  assert_non_null(values);
  for (size_t i = 0; i < count; i++) values[i] = (float)(drand48() - 0.5);
  return values;
}

static void check_shape(const gemm_kernel *kernel, size_t m, size_t n, size_t k, bool add) {
  size_t pitch = n + 3;
  float *x = random_floats(m * k), *w = random_floats(n * k), *packed = random_floats(n * k + PANEL_WIDTH);
  float *before = random_floats(m * pitch), *z = random_floats(m * pitch), *alone = random_floats(pitch);
  packed_arrange((operand){w, k, false}, (span){0, n}, k, packed);
  gemm product = {{x, k, false}, {packed, k, true}, k};
  kernel->multiply(&product, (tile){{0, m}, {0, n}}, memcpy(z, before, m * pitch * sizeof *z), pitch, add);

  for (size_t row = 0; row < m; row++) {
    for (size_t column = 0; column < n; column++) {
      double sum = add ? before[row * pitch + column] : 0;
      for (size_t i = 0; i < k; i++) sum += (double)x[row * k + i] * w[column * k + i];
      assert_true(fabs(z[row * pitch + column] - sum) < 1e-5);
    }
    assert_memory_equal(z + row * pitch + n, before + row * pitch + n, (pitch - n) * sizeof *z);

    /* The same bits alone, and in two tiles. */
    size_t cut = n > PANEL_WIDTH ? PANEL_WIDTH : n;
    memcpy(alone, before + row * pitch, pitch * sizeof *alone);
    kernel->multiply(&product, (tile){{row, 1}, {0, cut}}, alone, pitch, add);
    kernel->multiply(&product, (tile){{row, 1}, {cut, n - cut}}, alone + cut, pitch, add);
    assert_memory_equal(alone, z + row * pitch, pitch * sizeof *z);
  }
  free(x), free(w), free(packed), free(before), free(z), free(alone);
}

static void test_a_row_is_right_and_the_same_in_any_tile(void **state) {
  (void)state;
  static const size_t shapes[][3] = {{1, 1, 1}, {1, 64, 16}, {5, 4, 64}, {13, 101, 530}, {200, 83, 9}};
  assert_non_null(packed_kernels()->name);
  for (const gemm_kernel *kernel = packed_kernels(); kernel->name; kernel++)
    for (size_t i = 0; i < 2 * sizeof shapes / sizeof *shapes; i++)
      check_shape(kernel, shapes[i / 2][0], shapes[i / 2][1], shapes[i / 2][2], i % 2);
}

int main(void) {
  const struct CMUnitTest tests[] = {cmocka_unit_test(test_a_row_is_right_and_the_same_in_any_tile)};
  return cmocka_run_group_tests(tests, NULL, NULL);
}
