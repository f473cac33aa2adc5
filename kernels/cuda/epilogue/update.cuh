/* The optimiser step, as wgrad's epilogue (see activation.cuh). With gradient g, as in torch.optim:
 *
 *   SGD    m = momentum m + g + decay w;  w -= lr m, or with Nesterov lr (g + decay w + momentum m)
 *   AdamW  m = b1 m + (1 - b1) g;  v = b2 v + (1 - b2) g^2;
 *          w = (1 - lr decay) w - lr m / (1 - b1^t) / (sqrt(v / (1 - b2^t)) + eps) */
#pragma once

#include "kernels/cuda/core/weights.cuh"

/* Takes the gradient of the parameters at `at`. A fused update applies it there and then, inside the wgrad
 * kernel, and it never reaches memory. Any other stores it, for the exchange or for clipping. */
struct UpdateEpilogue {
  struct Fetched {
    RawVec8 weights, moment, second_moment;
  };

  Array deferred; /* where gradients wait; without data, they are applied */
  Weights weights;
  Moments moment, second_moment; /* AdamW alone has the second */
  size_t biases;                 /* where the stage's biases start: they do not decay */
  size_t end = SIZE_MAX;         /* of its parameters. The gradient of biases that it lacks is dropped */
  float weight_decay;
  bool nesterov;
  const step_args *step;
  float *fault;       /* set where a gradient is not finite */
  const float *scale; /* of a gradient that is applied; NULL without clipping */
  bool streams;       /* bf16 weights that outgrow L2: trying to keep them there only slows DRAM */

  __device__ Fetched fetch(size_t at) const {
    return deferred.data ? Fetched{}
                         : Fetched{weights.fetch(at, streams), moment.fetch(at), second_moment.fetch(at)};
  }

  __device__ void store(size_t at, Vec8 gradient, const Fetched &old) const {
    if (at >= end) return;
    if (deferred.data) return deferred.store_full_sectors(at, gradient);

    if (scale) {
#pragma unroll
      for (int i = 0; i < VEC; i++) gradient[i] *= *scale;
    }
    float poison = 0.f; /* 0 times a finite value is 0, and else NaN */
#pragma unroll
    for (int i = 0; i < VEC; i++) poison = fmaf(gradient[i], 0.f, poison);
    if (poison != 0.f) *fault = 1.f;

    /* Multiply-adds are spelled out, so that every kernel that ends here rounds alike. */
    Vec8 w = weights.decode(old.weights), first = decode_f32(old.moment);
    const float lr = step->lr, decay = at < biases ? weight_decay : 0.f;
    if (second_moment.words) {
      Vec8 second = decode_f32(old.second_moment);
      const float rate = lr * step->adam_first, correction = step->adam_second;
#pragma unroll
      for (int i = 0; i < VEC; i++) {
        first[i] = fmaf(float(1 - ADAMW_BETA1), gradient[i] - first[i], first[i]);
        second[i] = fmaf(float(1 - ADAMW_BETA2) * gradient[i], gradient[i], float(ADAMW_BETA2) * second[i]);
        float deviation = fmaf(sqrt_approx(second[i]), correction, float(ADAMW_EPSILON));
        w[i] = fmaf(-rate, __fdividef(first[i], deviation), w[i] * fmaf(-lr, decay, 1.f));
      }
      second_moment.store(at, second);
    } else {
      const float momentum = step->momentum, by_gradient = nesterov ? lr : 0.f,
                  by_velocity = nesterov ? lr * momentum : lr;
#pragma unroll
      for (int i = 0; i < VEC; i++) {
        const float decayed = fmaf(decay, w[i], gradient[i]);
        first[i] = fmaf(momentum, first[i], decayed);
        w[i] = fmaf(-by_velocity, first[i], fmaf(-by_gradient, decayed, w[i]));
      }
    }
    if (moment.words) moment.store(at, first);
    weights.store(at, w, streams);
  }

  __device__ void store(size_t at, const Vec8 &gradient) const { store(at, gradient, fetch(at)); }

  /* Within 2 ulp, in one instruction. */
  __device__ static float sqrt_approx(float value) {
    asm("sqrt.approx.f32 %0, %0;" : "+f"(value));
    return value;
  }
};

/* Passes the stored gradient of a stage's matrix through the epilogue. */
dt_status update_matrix(const Stream &stream, Array gradients, const WeightLayout &place,
                        UpdateEpilogue epilogue);

/* A thread block's parameters, all of one stage. A table of them lets one kernel take many stages. */
struct ParameterSpan {
  enum { MOST = BLOCK_THREADS * VEC };
  size_t first, biases, end;
};

struct SpanTable {
  const ParameterSpan *each; /* on the device */
  int count;
};

dt_status update_spans(const Stream &stream, Array gradients, SpanTable spans,
                       const UpdateEpilogue &epilogue);
