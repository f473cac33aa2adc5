/* The three poolings of kernels/stage.h, an octet at a time. */
#pragma once

#include "kernels/cuda/image/window.cuh"
#include "kernels/cuda/pointwise.cuh"

#include <cmath>

enum { NO_TAP = -1 };

struct Pooled {
  Octet value;
  int tap[OCTET]; /* the cell that gets the error, or NO_TAP; an average has none */
};

/* Each of these takes `cells`, which calls its argument with (tap, values) for every cell inside the image,
 * in row order. NaN goes through all of them. */

template <class Cells>
__device__ Pooled pool_average(Cells cells, float share) {
  Pooled pooled = {};
  cells([&](int, const Octet &cell) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) pooled.value[i] = fmaf(cell[i], share, pooled.value[i]);
  });
  return pooled;
}

/* A window with no cell above `floor` gives that, and passes no error. */
template <class Cells>
__device__ Pooled pool_maximum(Cells cells, float floor) {
  Pooled pooled;
#pragma unroll
  for (int i = 0; i < OCTET; i++) pooled.value[i] = floor, pooled.tap[i] = NO_TAP;
  cells([&](int tap, const Octet &cell) {
#pragma unroll
    for (int i = 0; i < OCTET; i++)
      if (cell[i] > pooled.value[i] || isnan(cell[i])) pooled.value[i] = cell[i], pooled.tap[i] = tap;
  });
  return pooled;
}

__device__ inline float positive_part(float value) { return activation_value(ACTIVATION_RELU, value); }

/* Stochastic pooling in training. */
template <class Cells>
__device__ Pooled pool_by_lot(Cells cells, uint4 drawn) {
  float mark[OCTET] = {}, running[OCTET] = {};
  cells([&](int, const Octet &cell) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) mark[i] += positive_part(cell[i]);
  });
  Pooled pooled;
#pragma unroll
  for (int i = 0; i < OCTET; i++) {
    mark[i] *= (float(Draws::pick(drawn, i)) + 0.5f) / 65536.f;
    pooled.value[i] = mark[i]; /* it stays only if no cell is picked: zero, or not finite */
    pooled.tap[i] = NO_TAP;
  }
  cells([&](int tap, const Octet &cell) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) {
      running[i] += positive_part(cell[i]);
      if (pooled.tap[i] == NO_TAP && running[i] > mark[i]) pooled.value[i] = cell[i], pooled.tap[i] = tap;
    }
  });
  return pooled;
}

/* Stochastic pooling in evaluation: what the lot gives on average. */
template <class Cells>
__device__ Pooled pool_expectation(Cells cells) {
  Pooled pooled = {};
  float sum[OCTET] = {};
  cells([&](int, const Octet &cell) {
#pragma unroll
    for (int i = 0; i < OCTET; i++) {
      const float a = positive_part(cell[i]);
      sum[i] += a;
      pooled.value[i] = fmaf(a, a, pooled.value[i]);
    }
  });
#pragma unroll
  for (int i = 0; i < OCTET; i++) pooled.value[i] /= sum[i] == 0.f ? 1.f : sum[i];
  return pooled;
}

inline Draws pool_draws(const stage &s, uint64_t seed, const step_args *step) {
  return {{uint32_t(seed), uint32_t(seed >> 32)}, RANDOM_TAG(RANDOM_POOL, s.layer), step};
}

/* An octet's chosen taps. Tap is a byte, unless the window has too many cells for that. */
template <class Tap>
struct alignas(OCTET * sizeof(Tap)) Choices {
  Tap tap[OCTET];
};

struct Pooling {
  stage_kind kind;
  Sweep sweep;
  float share;             /* of each cell in an average; else 1 */
  float floor = -INFINITY; /* see pool_maximum */

  explicit Pooling(const stage &s)
      : kind(s.kind), sweep(s), share(kind == STAGE_AVGPOOL ? 1.f / float(sweep.taps()) : 1.f) {}
};

/* The octet of output at `spot`. Records its choices, unless `choices` is NULL. */
template <class Tap>
__device__ Octet pool_window(const Pooling &pooling, const Tensor &in, Spot spot, const Draws &draws,
                             Choices<Tap> *choices) {
  if (spot.channel >= in.channels) return {};
  const Sweep &sweep = pooling.sweep;
  const Array image = in.from(in.index({spot.row, 0, spot.channel}));
  auto cells = [&](auto use) {
    for_points<3>(
        sweep.y.cells(spot.point.y), sweep.x.cells(spot.point.x),
        [&](Point cell) { return image.fetch((cell.y * sweep.x.in + cell.x) * in.channel_pitch); },
        [&](Point cell, const Raw &raw) { use(sweep.tap(spot.point, cell), image.decode(raw)); });
  };

  const Pooled pooled = pooling.kind == STAGE_AVGPOOL   ? pool_average(cells, pooling.share)
                        : pooling.kind == STAGE_MAXPOOL ? pool_maximum(cells, pooling.floor)
                        : draws.step
                            ? pool_by_lot(cells, draws.of(spot.row, spot.pixel * in.channels + spot.channel))
                            : pool_expectation(cells);
  if (choices) {
    Choices<Tap> chosen;
#pragma unroll
    for (int i = 0; i < OCTET; i++) chosen.tap[i] = Tap(pooled.tap[i]);
    *choices = chosen;
  }
  return pooled.value;
}

/* The error of the octet of input at `spot`, gathered from the windows that hold it. `choices` has an entry
 * for each octet of `errors`, and is NULL for an average. */
template <class Tap>
__device__ Octet pool_errors(const Pooling &pooling, const Tensor &errors, Spot spot,
                             const Choices<Tap> *choices) {
  if (spot.channel >= errors.channels) return {};
  struct Window {
    Raw errors;
    Choices<Tap> chosen;
  };
  const Sweep &sweep = pooling.sweep;
  const size_t image = errors.index({spot.row, 0, spot.channel});
  Octet sum = {};
  for_points<2>(
      sweep.y.windows(spot.point.y), sweep.x.windows(spot.point.x),
      [&](Point output) {
        const size_t at = image + (output.y * sweep.x.out + output.x) * errors.channel_pitch;
        return Window{errors.fetch(at), choices ? choices[at / OCTET] : Choices<Tap>{}};
      },
      [&](Point output, const Window &window) {
        const Octet error = errors.decode(window.errors);
        const Tap tap = choices ? Tap(sweep.tap(output, spot.point)) : 0;
#pragma unroll
        for (int i = 0; i < OCTET; i++)
          if (window.chosen.tap[i] == tap) sum[i] = fmaf(error[i], pooling.share, sum[i]);
      });
  return sum;
}
