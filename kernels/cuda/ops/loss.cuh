/* A row's loss and its gradient at the logits z. Softmax is fused with cross-entropy, by
 * log-sum-exp. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"

#include <math_constants.h>

/* The threads that share a row. Each gets the result of a reduction, which goes in a fixed order. */
struct WarpTeam {
  __device__ int rank() const { return threadIdx.x % 32; }
  __device__ int size() const { return 32; }
  __device__ float sum(float value) const { return warp_sum(value); }
  __device__ float largest(float value) const {
#pragma unroll
    for (int distance = 16; distance > 0; distance /= 2)
      value = fmaxf(value, __shfl_xor_sync(~0u, value, distance));
    return value;
  }
};

/* The last stage's activation belongs to the loss, which needs its input to be exact. */
struct Loss {
  loss_kind kind;
  float exponent;
  activation last;
  int outputs;
  float weight_of_0 = 1.f, weight_of_1 = 1.f; /* as in loss_row. Evaluation ignores them */

  /* All of a loss_row but the softmax's part. */
  __device__ loss_row common() const { return {1.f / float(outputs), exponent, weight_of_0, weight_of_1}; }

  __device__ loss_term of_output(const loss_row &row, float z, float target, float noisy = 0.f,
                                 float cosine = 0.f) const {
    const float y = activation_value(last, z);
    return loss_of_output(
        kind, row,
        {z, y, activation_slope(last, activation_keeps_input(last) ? z : y), target, noisy, cosine});
  }

  /* z is a row before the last activation, t its targets. Calls emit(j, d loss / d z[j]) for each output, on
   * the team's thread j % size, and gives every thread the row's loss. */
  template <int IN_FLIGHT = 1, class Targets, class Emit, class Team = WarpTeam>
  __device__ float of_row(const float *z, const Targets &t, Emit emit, const Team &team = {}) const {
    auto for_outputs = [&](auto use) {
#pragma unroll 1
      for (int first = team.rank(); first < outputs; first += IN_FLIGHT * team.size()) {
        float2 loaded[IN_FLIGHT];
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++) {
          const int j = min(first + i * team.size(), outputs - 1);
          loaded[i] = {z[j], t[j]};
        }
#pragma unroll
        for (int i = 0; i < IN_FLIGHT; i++)
          if (const int j = first + i * team.size(); j < outputs) use(j, loaded[i].x, loaded[i].y);
      }
    };

    loss_row row = common();
    if (kind == LOSS_XENT) {
      float largest = -CUDART_INF_F, powers = 0.f, targets = 0.f;
      for_outputs([&](int, float logit, float target) {
        largest = fmaxf(largest, activation_value(last, logit)), targets += target;
      });
      row.largest = team.largest(largest);
      for_outputs(
          [&](int, float logit, float) { powers += expf(activation_value(last, logit) - row.largest); });
      row.log_sum = logf(team.sum(powers)), row.target_sum = team.sum(targets);
    }
    float sum = 0.f;
    for_outputs([&](int j, float logit, float target) {
      const loss_term term = of_output(row, logit, target);
      sum += term.loss;
      emit(j, term.dz);
    });
    return team.sum(sum);
  }

  /* The same, with the usual losses compiled apart: their kinds' branches take longer than their arithmetic.
   */
  template <int IN_FLIGHT, class Emit, class Team = WarpTeam>
  __device__ float of_usual_row(const float *z, const float *t, Emit emit, const Team &team = {}) const {
    auto as = [&](loss_kind its_kind, activation_kind its_last) {
      [[maybe_unused]] Loss known = *this; /* CUDA 12.2 overlooks its use */
      known.kind = its_kind, known.last.kind = its_last;
      return known.of_row<IN_FLIGHT>(z, t, emit, team);
    };
    if (kind == LOSS_XENT && last.kind == ACTIVATION_NONE) return as(LOSS_XENT, ACTIVATION_NONE);
    if (kind == LOSS_MSE && last.kind == ACTIVATION_NONE) return as(LOSS_MSE, ACTIVATION_NONE);
    if (kind == LOSS_SSE && last.kind == ACTIVATION_NONE) return as(LOSS_SSE, ACTIVATION_NONE);
    if (kind == LOSS_SSE && last.kind == ACTIVATION_SIGMOID) return as(LOSS_SSE, ACTIVATION_SIGMOID);
    return of_row(z, t, emit, team);
  }
};

/* For LOSS_LIKELIHOOD: fills sums[outputs + 1] with each output's terms of the loss, summed over this rank's
 * live rows, and then the count of those. */
dt_status loss_sum_outputs(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                           const step_args *step, float *sums);

/* Writes each row's loss, and its dy times step->row_weight. Both are zero for rows past step->rows.
 * `output_sums` are the whole bunch's for LOSS_LIKELIHOOD, and else NULL. */
dt_status loss_backward(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                        const step_args *step, const float *output_sums, const Tensor &dy, float *row_losses);

/* What evaluation adds up on the device. */
struct Tally {
  double loss;
  long long wrong;
};

/* For each row of z: writes its guess and, unless `row_losses` is NULL, its loss, and replaces z by the net's
 * outputs. Without targets, `targets` has no data. */
dt_status loss_evaluate(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                        float *row_losses, int32_t *guesses);

/* Adds the rows' losses, and the guesses that miss a label, to the tally. `labels` may be NULL, and a
 * negative one is none. */
dt_status loss_tally(const Stream &stream, int rows, const float *row_losses, const int32_t *guesses,
                     const int32_t *labels, Tally *tally);
