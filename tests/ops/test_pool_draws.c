/* Stochastic pooling picks each cell as often as it should, by a chi-square test that does not know the
 * draws.
 *
 * The input has a channel for each pixel, which is 1 at that pixel alone. So a 1x1 convolution's weights are
 * the image that is pooled, and when the loss has a slope of 1 in one window, their gradient counts its
 * picks. */
#include "tests/ops/harness.h"

#include <math.h>
#include <string.h>

enum { HEIGHT = 6, WIDTH = 7, PIXELS = HEIGHT * WIDTH, ROWS = 250, STEPS = 8 };

/* Exact in bf16. The top left corner has nothing positive. */
static float cell(int pixel) {
  return pixel / WIDTH < 2 && pixel % WIDTH < 2 ? -(float)(pixel % 2) : (float)(pixel * 7 % 11 - 2) / 4;
}

static void prepare(trial *t) {
  float *frames = (float *)t->host.frames, *targets = (float *)t->host.targets;
  for (int i = 0; i < t->frame_count * PIXELS * PIXELS; i++)
    frames[i] = (float)(i / PIXELS % PIXELS == i % PIXELS);
  for (int i = 0; i < t->frame_count; i++) targets[i] = -100;
  for (int i = 0; i < STEPS; i++)
    t->steps[i] = (step_args){.rows = ROWS, .step = (uint32_t)i, .row_weight = 1, .momentum = 1};
  trial_upload(t);
  trial_plan(t);
}

static host_state count_picks(trial *t, int unit) {
  float *weights = memset(t->start.parts[PART_WEIGHTS], 0, t->net.parameters * sizeof *weights);
  for (int pixel = 0; pixel < PIXELS; pixel++) weights[pixel] = cell(pixel);
  weights[PIXELS + 1 + unit] = 1;
  trial_import(t, &t->start);
  trial_launch(t, 0, STEPS);
  return trial_export(t);
}

/* What a fair draw exceeds about once in a million tests (Wilson and Hilferty's approximation). */
static double chi_square_limit(int freedom) {
  double variance = 2.0 / (9 * freedom);
  return freedom * pow(1 - variance + 4.75 * sqrt(variance), 3);
}

static void check_window(const stage *pool, int unit, const float *picks) {
  const window *w = &pool->window;
  int top = unit / pool->out.width * w->stride_y - w->pad_y,
      left = unit % pool->out.width * w->stride_x - w->pad_x;
  double odds[PIXELS], sum = 0, total = 0, chi_square = 0;
  for (int pixel = 0; pixel < PIXELS; pixel++) {
    int y = pixel / WIDTH - top, x = pixel % WIDTH - left;
    odds[pixel] = y >= 0 && y < w->height && x >= 0 && x < w->width ? fmaxf(cell(pixel), 0) : 0;
    sum += odds[pixel];
    total += picks[pixel];
  }
  int freedom = -1;
  for (int pixel = 0; pixel < PIXELS; pixel++) {
    if (odds[pixel] == 0 && picks[pixel] != 0)
      fail_msg("window %d took pixel %d, which has no chance", unit, pixel);
    if (odds[pixel] == 0) continue;
    double expected = ROWS * STEPS * odds[pixel] / sum;
    chi_square += (picks[pixel] - expected) * (picks[pixel] - expected) / expected;
    freedom++;
  }
  if (total != (sum > 0 ? ROWS * STEPS : 0)) fail_msg("window %d made %g picks", unit, total);
  if (freedom > 0 && chi_square > chi_square_limit(freedom))
    fail_msg("window %d: chi-square is %.1f with %d degrees of freedom", unit, chi_square, freedom);
}

void test_pool_draws(void **state) {
  static const char *const nets[] = {"conv:1,k=1 stochpool:3,stride=2,pad=1 dense:1",
                                     "conv:1,k=1 stochpool:5x4,stride=3x2,pad=1 dense:1"};
  for (size_t i = 0; i < COUNT_OF(nets); i++) {
    subject of = *(const subject *)*state;
    of.net = &(net_case){"draws", nets[i], {PIXELS, HEIGHT, WIDTH}, .rows = ROWS, .loss = LOSS_MAE};
    trial *t = trial_create(&of);
    prepare(t);
    const stage *pool = &t->spec.stages[1];
    for (int unit = 0; unit < shape_units(pool->out); unit++) {
      host_state counted = count_picks(t, unit);
      check_window(pool, unit, counted.parts[PART_MOMENT]);
      host_state_free(&counted);
    }
    trial_destroy(t);
  }
}
