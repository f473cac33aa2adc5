/* A device's single operations: GEMMs and copies. */
#include "base/bf16.h"
#include "tests/ops/harness.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

/* Each byte around a matrix and between its rows. Four of them, or two, are a NaN, so reading one
 * shows too. */
enum { GUARD = 0xFF, GUARD_BYTES = 256 };

typedef struct {
  int rows, columns, pitch;
  size_t item_bytes, bytes;
  double *values; /* [rows][columns], as the device has them */
  uint8_t *host, *device;
} matrix;

static uint8_t *item(const matrix *m, int row, int column) {
  return m->host + GUARD_BYTES + ((size_t)row * (size_t)m->pitch + (size_t)column) * m->item_bytes;
}

/* Rows are padded to 16 bytes, and by 16 more. With `draws` it holds random values, and else guard bytes. */
static matrix matrix_create(backend_device *device, int rows, int columns, dt_type type, uint32_t *draws) {
  int grain = 16 / (int)type_bytes(type);
  matrix m = {rows, columns, (columns + 2 * grain - 1) / grain * grain, .item_bytes = type_bytes(type)};
  m.bytes = (size_t)rows * (size_t)m.pitch * m.item_bytes + 2 * (size_t)GUARD_BYTES;
  m.host = memset(test_zeroed(m.bytes, 1), GUARD, m.bytes);
  TEST_NEW(m.values, (size_t)rows * (size_t)columns);
  for (int i = 0; i < rows * columns && draws; i++) {
    float value = test_random(draws);
    uint16_t half = bf16_from_float(value);
    m.values[i] = type == DT_BF16 ? bf16_to_float(half) : value;
    memcpy(item(&m, i / columns, i % columns), type == DT_BF16 ? (void *)&half : (void *)&value,
           m.item_bytes);
  }
  m.device = test_upload(device, m.host, m.bytes);
  return m;
}

static void matrix_destroy(backend_device *device, matrix *m) {
  device->ops->release(device, m->device);
  free(m->host), free(m->values);
}

/* Takes the values out, and checks that all other bytes are still guards. */
static float *matrix_download(backend_device *device, matrix *m) {
  float *values;
  TEST_NEW(values, (size_t)m->rows * (size_t)m->columns);
  CHECK(device->ops->copy(device, m->host, m->device, m->bytes, NULL));
  for (int row = 0; row < m->rows; row++) {
    memcpy(values + (ptrdiff_t)row * m->columns, item(m, row, 0), (size_t)m->columns * sizeof *values);
    memset(item(m, row, 0), GUARD, (size_t)m->columns * sizeof *values);
  }
  for (size_t i = 0; i < m->bytes; i++)
    if (m->host[i] != GUARD)
      fail_msg("byte %zu around a %d by %d result was written", i, m->rows, m->columns);
  return values;
}

static bool check_gemm(backend_device *device, matmul_job job) {
  dt_type type = job.precision == PRECISION_BF16 ? DT_BF16 : DT_F32;
  uint32_t draws = 0;
  matrix a =
      matrix_create(device, job.a_transposed ? job.k : job.m, job.a_transposed ? job.m : job.k, type, &draws);
  matrix b =
      matrix_create(device, job.b_transposed ? job.n : job.k, job.b_transposed ? job.k : job.n, type, &draws);
  matrix c = matrix_create(device, job.m, job.n, DT_F32, NULL);
  job.a = a.device + GUARD_BYTES, job.b = b.device + GUARD_BYTES, job.c = (float *)(c.device + GUARD_BYTES);
  job.a_pitch = a.pitch, job.b_pitch = b.pitch, job.c_pitch = c.pitch;
  CHECK(device->ops->matmul(device, &job));

  for (int i = 0; i < job.m; i++)
    for (int j = 0; j < job.n; j++)
      for (int k = 0; k < job.k; k++)
        c.values[i * job.n + j] += a.values[job.a_transposed ? k * job.m + i : i * job.k + k] *
                                   b.values[job.b_transposed ? j * job.k + k : k * job.n + j];
  float *got = matrix_download(device, &c);
  tensor result = {.count = (size_t)job.m * (size_t)job.n, .width = (size_t)job.n};
  snprintf(result.name, sizeof result.name, "a%s b%s over %d", job.a_transposed ? "'" : "",
           job.b_transposed ? "'" : "", job.k);
  /* bf16 operands are exact here, and their sums are fp32. */
  double tolerance = job.precision == PRECISION_TF32 ? 1.5e-3 : 5e-6;
  bool well =
      compare_tensor(&(comparison){got, c.values, .tolerance = tolerance, .least_scale = 0.3}, &result);
  free(got);
  matrix_destroy(device, &a), matrix_destroy(device, &b), matrix_destroy(device, &c);
  return well;
}

void test_matmul(void **state) {
  static const int sizes[][3] = {{1, 1, 1},   {3, 5, 7},      {1, 67, 33},   {45, 1, 129},
                                 {37, 53, 1}, {131, 257, 67}, {65, 31, 1031}};
  const subject *of = *state;
  bool well = true;
  for (size_t i = 0; i < COUNT_OF(sizes); i++)
    for (int turned = 0; turned < 4; turned++)
      well &= check_gemm(of->device,
                         (matmul_job){sizes[i][0], sizes[i][1], sizes[i][2], .a_transposed = turned & 1,
                                      .b_transposed = turned & 2, .precision = of->precision});
  assert_true(well);
}

/* From pinned memory to the device, within it, and back, on a stream of their own. */
void test_copies(void **state) {
  enum { BYTES = 1021 };
  backend_device *device = ((const subject *)*state)->device;
  const backend *ops = device->ops;
  backend_stream *stream = NULL;
  void *pinned = NULL;
  uint8_t want[2 * BYTES] = {0}, got[2 * BYTES], *memory = test_upload(device, want, sizeof want);
  size_t free_bytes = 0;
  CHECK(ops->free_bytes(device, &free_bytes));
  assert_true(free_bytes > BYTES);
  CHECK(ops->stream_create(device, &stream));
  CHECK(ops->alloc_pinned(device, BYTES, &pinned));
  for (int i = 0; i < BYTES; i++) want[i] = want[BYTES + i] = ((uint8_t *)pinned)[i] = (uint8_t)(i % 251);
  want[BYTES] = 0, want[2 * BYTES - 1] = 0;

  CHECK(ops->stream_follow_steps(device, stream));
  CHECK(ops->copy(device, memory, pinned, BYTES, stream));
  CHECK(ops->copy(device, memory + BYTES + 1, memory + 1, BYTES - 2, stream));
  CHECK(ops->stream_wait(device, stream));
  CHECK(ops->copy(device, got, memory, sizeof got, NULL));
  assert_memory_equal(got, want, sizeof want);
  ops->release_pinned(device, pinned);
  ops->release(device, memory);
  ops->stream_destroy(device, stream);
}
