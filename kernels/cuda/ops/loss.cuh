/* A row's loss and its gradient at the logits z, by one warp. Softmax is fused with cross-entropy, by
 * log-sum-exp. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"

#include <math_constants.h>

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
   * lane j % 32, and gives every lane the row's loss. Where `warps` share the row, each gets a partial sum of
   * the loss. */
  template <class Targets, class Emit>
  __device__ float of_row(const float *z, const Targets &t, Emit emit, int warp = 0, int warps = 1) const {
    loss_row row = common();
    if (kind == LOSS_XENT) add_softmax(z, t, row);
    float sum = 0.f;
#pragma unroll 1
    for (int j = 32 * warp + threadIdx.x % 32; j < outputs; j += 32 * warps) {
      const loss_term term = of_output(row, z[j], t[j]);
      sum += term.loss;
      emit(j, term.dz);
    }
    return warp_sum(sum);
  }

private:
  template <class Targets>
  __device__ void add_softmax(const float *z, const Targets &t, loss_row &row) const {
    float largest = -CUDART_INF_F, sum = 0.f, target_sum = 0.f;
#pragma unroll 1
    for (int j = threadIdx.x % 32; j < outputs; j += 32)
      largest = fmaxf(largest, activation_value(last, z[j]));
    for (int distance = 16; distance > 0; distance /= 2)
      largest = fmaxf(largest, __shfl_xor_sync(~0u, largest, distance));
#pragma unroll 1
    for (int j = threadIdx.x % 32; j < outputs; j += 32) {
      sum += expf(activation_value(last, z[j]) - largest);
      target_sum += t[j];
    }
    row.largest = largest, row.log_sum = logf(warp_sum(sum)), row.target_sum = warp_sum(target_sum);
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
