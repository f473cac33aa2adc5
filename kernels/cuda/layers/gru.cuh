/* The GRU's recurrence (kernels/gru.h): one kernel takes the rows through time, and one takes them back. The
 * weight gradient needs no order, so it is a single GEMM over all frames, dw = da' h. */
#pragma once

#include "kernels/cuda/plan.cuh"
#include "kernels/gru.h"

/* What the two kernels work on. A tensor's pixels are its frames. */
struct GruTensors {
  Weights weights;
  WeightLayout place;
  int units;
  Tensor x, out; /* backward has the gradient at each in its place */
  Tensor h, da;  /* for wgrad: the state before each frame, and the gradient at its a */
  float4 *gates; /* [rows][frames][units] of gru_gates. NULL in evaluation, which leaves h alone too */
  float *state;  /* [rows][place.pitch]: where forward leaves the last h */
  float *sums;   /* [rows][place.rows], scratch */
  const LaunchArgs *carries; /* NULL, unless a row may start from `state` */

  __device__ float first_state(int row, int unit) const {
    return carries && carries->continues(row) ? state[size_t(row) * place.pitch + unit] : 0.f;
  }
  __device__ float4 *gates_at(int row, int frame, int unit) const {
    return gates + (size_t(row) * x.pixels + frame) * units + unit;
  }
};

/* The general path's kernels, which a faster layer replaces. */
class Gru : public Layer {
public:
  Gru(Plan &plan, int index);
  dt_status forward(const Context &context) override;
  dt_status dgrad(const Context &context) override;
  dt_status wgrad(const Context &context) override;

private:
  virtual dt_status run_forward(const Stream &stream, const GruTensors &tensors) const;
  virtual dt_status run_backward(const Stream &stream, const GruTensors &tensors) const;
  GruTensors with(const Context &context, const Tensor &x, const Tensor &out) const;

  int stage;
  GruTensors own = {};
  float *bias_scratch = nullptr;
};
