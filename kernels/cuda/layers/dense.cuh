/* A dense layer is three GEMMs over x [rows][in], w [out][in] and dy [rows][out]:
 *
 *   forward  z = x w'      dgrad  dx = dy w      wgrad  dw = dy' x
 *
 * In a sequence, each frame is a row of those. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/plan.cuh"

struct Dense : Layer {
  int stage, frames;
  WeightLayout place;

  Dense(const Plan &plan, int index)
      : stage(index), frames(plan.stages[index].out.height), place(plan.places[index]) {}

  Matrix weights(const Context &context, bool transposed) const {
    return {context.plan.weights.operand.from(place.weights), place.pitch, transposed};
  }
  Gemm forward_gemm(const Context &context) const {
    const Tensor x = context.x(stage).by_frame(frames);
    return {x.rows, place.rows, x.pitch(), {x, x.pitch()}, weights(context, true)};
  }
  Gemm dgrad_gemm(const Context &context) const {
    const Tensor dy = context.dy(stage).by_frame(frames);
    return {dy.rows, place.pitch, dy.pitch(), {dy, dy.pitch()}, weights(context, false)};
  }
  Gemm wgrad_gemm(const Context &context) const {
    const Tensor x = context.wgrad_operand(stage, context.x(stage)).by_frame(frames),
                 dy = context.wgrad_operand(stage, context.dy(stage)).by_frame(frames);
    return {dy.pitch(), x.pitch(), x.rows, {dy, dy.pitch(), true}, {x, x.pitch()}};
  }

  /* Calls multiply(epilogue), with the GEMM's rows as its own. Dropout draws by a sequence's whole row, so
   * there it runs afterwards. */
  template <class Epilogue, class Multiply>
  dt_status by_frame(const Context &context, Epilogue epilogue, Multiply multiply) const {
    if (frames > 1 && epilogue.dropout.threshold) {
      DT_TRY(multiply(Epilogue::storing(epilogue.out.by_frame(frames))));
      return finish(context.stream, epilogue);
    }
    epilogue.out = epilogue.out.by_frame(frames);
    return multiply(epilogue);
  }
};

/* cuBLASLt computes each GEMM, and a second kernel runs its epilogue. */
class CublasDense : public Dense {
public:
  /* A layer with a wgrad of its own names that. */
  CublasDense(Plan &plan, int index, const char *wgrad_name = "gradient-cublas");
  dt_status forward(const Context &context) override;
  dt_status dgrad(const Context &context) override;
  dt_status wgrad(const Context &context) override;

private:
  template <class Epilogue>
  dt_status multiply(const Context &context, const Gemm &gemm, const Epilogue &epilogue) const;

  float *bias_scratch = nullptr;
  float *accumulators = nullptr; /* in bf16, so that a value is rounded once, after its epilogue */
};
