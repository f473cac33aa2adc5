/* A product's output: a sink addressed by row and column, and how the product's operands are stored. An
 * operand is *turned* if k runs down its stored rows.
 *
 * A sink branches on its settings for every octet. Beside a memory access that is free, but here few warps
 * run and each branch is waited for. So specialised() calls its body with a copy whose settings are
 * constants, for each common case, and the compiler folds the branches away. The copy reads the step from
 * registers. */
#pragma once

#include "kernels/cuda/pointwise.cuh"
#include "kernels/cuda/update.cuh"

template <class Sink, bool IS_FORWARD>
struct TensorOutput {
  enum : bool {
    A_TURNED = false,
    B_TURNED = !IS_FORWARD,
    SUMS_BIASES = false,
    FETCHES_BY_COLUMN = IS_FORWARD
  };
  static constexpr int FETCHES_AHEAD = IS_FORWARD ? 1 : 4;
  using Fetched = typename Sink::Fetched;
  Sink sink;

  __device__ Fetched fetch(int row, int column) const { return sink.fetch(sink.out.place(row, column)); }
  __device__ void put(int row, int column, const Octet &sum, const Fetched &fetched) const {
    sink.put(sink.out.place(row, column), sum, fetched);
  }

  /* Backward reads the stage's values, long since gone from L2. Asked for now, they are back when the sums
   * are. */
  __device__ void prefetch(int row, int column, int count) const {
    if constexpr (!IS_FORWARD)
      if (sink.kind != ACTIVATION_NONE)
        prefetch_to_l2(sink.values.address(size_t(row) * sink.out.pitch() + column), 2 * count);
  }

  __device__ step_args read_step() const {
    return sink.dropout.threshold ? *sink.dropout.draws.step : step_args{};
  }

  template <class Body>
  __device__ void specialised(const step_args &step, Body body) const {
    TensorOutput lean = *this;
    lean.sink.dropout.draws.step = &step;
    if constexpr (!IS_FORWARD) lean.sink.out.type = lean.sink.values.type = DT_BF16;
    if (sink.out.pixels > 1 || sink.out.type != DT_BF16 || sink.kind == ACTIVATION_NONE) return body(lean);
    lean.sink.out.pixels = 1;
    lean.sink.out.type = DT_BF16;
    auto with = [&](activation kind) {
      lean.sink.kind = kind;
      body(lean);
    };
    if (sink.kind == ACTIVATION_SIGMOID)
      with(ACTIVATION_SIGMOID);
    else if (sink.kind == ACTIVATION_RELU)
      with(ACTIVATION_RELU);
    else
      with(ACTIVATION_TANH);
  }
};

using ForwardOutput = TensorOutput<Activate, true>;
using BackwardOutput = TensorOutput<Backpropagate, false>;

struct GradientOutput {
  enum : bool { A_TURNED = true, B_TURNED = true, SUMS_BIASES = true, FETCHES_BY_COLUMN = false };
  static constexpr int FETCHES_AHEAD = 2;
  using Fetched = GradientSink::Fetched;
  GradientSink sink;
  size_t weights;
  int pitch;
  int part_size; /* where the sink stores parts */

  __device__ void move_to_part(size_t part) { weights += part * part_size, sink.biases += part * part_size; }

  __device__ size_t index(int row, int column) const { return weights + size_t(row) * pitch + column; }
  __device__ Fetched fetch(int row, int column) const { return sink.fetch(index(row, column)); }
  __device__ void put(int row, int column, const Octet &sum, const Fetched &fetched) const {
    sink.put(index(row, column), sum, fetched);
  }

  /* Prefetching the weights and moments only pushes other blocks' out of L2. */
  __device__ void prefetch(int, int, int) const {}

  __device__ step_args read_step() const { return *sink.step; }

  template <class Body>
  __device__ void specialised(const step_args &step, Body body) const {
    GradientOutput lean = *this;
    lean.sink.step = &step;
    lean.sink.biases = SIZE_MAX; /* only weights come this way */
    lean.sink.weights.operand.type = DT_BF16;
    __builtin_assume(lean.sink.weights.remainder != nullptr);
    if (sink.deferred.data) return body(lean);
    lean.sink.deferred.data = nullptr;
    if (sink.second_moment.words) return body(lean);
    lean.sink.second_moment.words = nullptr;
    body(lean);
  }
};
