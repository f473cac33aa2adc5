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

  /* z is a row before the last activation, t its targets. Calls emit(j, d loss / d z[j]) for each output, on
   * lane j % 32, and gives every lane the row's loss. Where `warps` share the row, each gets a partial sum of
   * the loss. */
  template <class Emit>
  __device__ float of_row(const float *z, const float *t, Emit emit, int warp = 0, int warps = 1) const {
    loss_row row = {1.f / float(outputs), exponent};
    if (kind == LOSS_XENT) add_softmax(z, t, row);
    float sum = 0.f;
#pragma unroll 1
    for (int j = 32 * warp + threadIdx.x % 32; j < outputs; j += 32 * warps) {
      const float y = activation_value(last, z[j]);
      const loss_term term = loss_of_output(
          kind, row, {z[j], y, activation_slope(last, activation_keeps_input(last) ? z[j] : y), t[j]});
      sum += term.loss;
      emit(j, term.dz);
    }
    return warp_sum(sum);
  }

private:
  __device__ void add_softmax(const float *z, const float *t, loss_row &row) const {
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

/* Writes each row's loss, and its dy times step->row_weight. Both are zero for rows past step->rows. */
dt_status loss_backward(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                        const step_args *step, const Tensor &dy, float *row_losses);

/* What evaluation adds up on the device. */
struct Tally {
  double loss;
  long long wrong;
};

/* For each row of z: adds its loss and whether its guess misses its label to the tally, writes its guess, and
 * replaces z by the net's outputs. Without targets, `targets` has no data; without class labels, `labels` is
 * NULL. */
dt_status loss_evaluate(const Stream &stream, const Loss &loss, const Tensor &z, const Tensor &targets,
                        const int32_t *labels, float *row_losses, int32_t *guesses, Tally *tally);
