/* stream MODEL IN.f32 OUT.f32 LIMIT BLOCK...: one stream takes the recording once for each size of block, in
 * place, in a program that rounds upwards and traps. Prints the rate and the delay. */
#include "tests/library/watch.h"

#include <math.h>
#include <string.h>

enum { MOST_SAMPLES = 1 << 18 };

static float recording[MOST_SAMPLES], samples[2 * MOST_SAMPLES];

int main(int argc, char **argv) {
  CHECK(argc > 5);
  FILE *in = fopen(argv[2], "rb"), *out = fopen(argv[3], "wb");
  CHECK(in && out);
  size_t count = fread(recording, sizeof *recording, MOST_SAMPLES, in);
  double limit = strtod(argv[4], NULL);
  fesetround(FE_UPWARD);
  feenableexcept(TRAPS);
  dtrain_model *model;
  dtrain_stream *stream;
  CHECK(dtrain_model_open(argv[1], &model) == DTRAIN_OK);
  CHECK(dtrain_stream_create(model, &stream) == DTRAIN_OK);
  size_t delay = dtrain_stream_delay(stream);
  for (int i = 5; i < argc; i++) {
    size_t block = strtoul(argv[i], NULL, 10), before = allocated_bytes;
    CHECK(dtrain_stream_set_limit(stream, limit) == DTRAIN_OK);
    CHECK(dtrain_stream_set_limit(stream, NAN) == DTRAIN_BAD_INPUT);
    CHECK(dtrain_stream_process(stream, recording, count / 4, samples) == DTRAIN_OK);
    CHECK(dtrain_stream_finish(stream, NULL) == DTRAIN_OK);
    CHECK(dtrain_stream_process(stream, (float[]){0.5f, NAN}, 2, samples) == DTRAIN_BAD_INPUT);
    CHECK(dtrain_stream_process(stream, NULL, 0, NULL) == DTRAIN_OK);
    memcpy(samples, recording, count * sizeof *samples);
    for (size_t at = 0; at < count; at += block)
      CHECK(dtrain_stream_process(stream, samples + at, count - at < block ? count - at : block,
                                  samples + at) == DTRAIN_OK);
    CHECK(dtrain_stream_finish(stream, samples + count) == DTRAIN_OK);
    CHECK(allocated_bytes == before && fegetround() == FE_UPWARD && fegetexcept() == TRAPS);
    CHECK(fwrite(samples, sizeof *samples, count + delay, out) == count + delay);
  }
  printf("%d %zu\n", dtrain_stream_rate(stream), delay);
  dtrain_stream_destroy(stream);
  dtrain_model_close(model);
  CHECK(fclose(in) == 0 && fclose(out) == 0);
  return 0;
}
