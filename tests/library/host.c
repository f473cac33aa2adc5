/* host MODEL ROWS.f32 OUT.f32: a program that makes things hard for the library. It takes its locale from the
 * environment, rounds upwards, traps on floating-point errors, and predicts on eight threads at once. */
#include "tests/library/watch.h"

#include <locale.h>
#include <pthread.h>
#include <string.h>

enum { THREADS = 8, MOST_VALUES = 1 << 20 };

static dtrain_model *model;
static float x[MOST_VALUES], y[THREADS][MOST_VALUES];
static size_t rows, context_bytes[THREADS];

/* Each thread cuts the rows into calls of another length, if they stand alone. */
static void *predict(void *outputs) {
  size_t thread = (size_t)((float(*)[MOST_VALUES])outputs - y), inputs = dtrain_model_inputs(model);
  size_t most = thread == 0 || dtrain_model_takes_sentences(model) ? rows : thread;
  dtrain_context *context;
  CHECK(dtrain_context_create(model, &context) == DTRAIN_OK);
  context_bytes[thread] = allocated_bytes;
  if (thread % 2)
    CHECK(dtrain_predict(context, x, (rows + 1) / 2, y[thread]) == DTRAIN_OK); /* leaves no trace */
  for (size_t row = 0; row < rows; row += most)
    CHECK(dtrain_predict(context, x + row * inputs, rows - row < most ? rows - row : most,
                         y[thread] + row * dtrain_model_outputs(model)) == DTRAIN_OK);
  CHECK(dtrain_predict(context, NULL, 0, NULL) == DTRAIN_OK && !*dtrain_last_error());
  CHECK(dtrain_predict(context, NULL, 1, NULL) == DTRAIN_BAD_INPUT && *dtrain_last_error());
  CHECK(dtrain_predict(context, x, (size_t)-1, y[thread]) == DTRAIN_BAD_INPUT);
  CHECK(allocated_bytes == context_bytes[thread]);
  CHECK(fegetround() == FE_UPWARD && fegetexcept() == TRAPS);
  volatile float one = 1;
  CHECK(one + 0x1p-30f > one); /* the vector unit's own mode */
  dtrain_context_destroy(context);
  return NULL;
}

int main(int argc, char **argv) {
  CHECK(argc == 4 && setlocale(LC_ALL, ""));
  fesetround(FE_UPWARD);
  feenableexcept(TRAPS);
  CHECK(dtrain_model_open(argv[1], &model) == DTRAIN_OK);
  FILE *in = fopen(argv[2], "rb"), *out = fopen(argv[3], "wb");
  CHECK(in && out);
  rows = fread(x, sizeof *x, MOST_VALUES, in) / dtrain_model_inputs(model);

  pthread_t threads[THREADS];
  for (int i = 0; i < THREADS; i++) CHECK(pthread_create(&threads[i], NULL, predict, y[i]) == 0);
  size_t count = rows * dtrain_model_outputs(model);
  for (int i = 0; i < THREADS; i++)
    CHECK(pthread_join(threads[i], NULL) == 0 && fwrite(y[i], sizeof(float), count, out) == count);
  dtrain_model_close(model);
  CHECK(fclose(in) == 0 && fclose(out) == 0);
  printf("%.1f %zu\n", 0.5, context_bytes[0]);
  return 0;
}
