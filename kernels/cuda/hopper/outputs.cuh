/* A product's output: a sink addressed by row and column, and how the product's operands are stored.
 *
 * A sink branches on its settings for every octet. Beside a memory access that is free, but here few warps
 * run and each branch is waited for. So specialised() calls its body with a copy whose settings are
 * constants, for each common case, and the compiler folds the branches away. The copy reads the step from
 * registers. */
#pragma once

#include "kernels/cuda/pointwise.cuh"
#include "kernels/cuda/update.cuh"

template <dt_type TYPE_, class Sink, bool IS_FORWARD>
struct TensorOutput {
  static constexpr dt_type TYPE = TYPE_;
  enum : bool {
    A_TURNED = false,
    B_TURNED = !IS_FORWARD,
    IS_GRADIENT = false,
    FETCHES_BY_COLUMN = IS_FORWARD
  };
  static constexpr int FETCHES_AHEAD = IS_FORWARD ? 1 : 4;
  using Fetched = typename Sink::Fetched;
  Sink sink;

  __device__ Fetched fetch(int row, int column) const { return sink.fetch(sink.out.place(row, column)); }
  __device__ void put(int row, int column, const Octet &sum, const Fetched &fetched) const {
    const Place place = sink.out.place(row, column);
    sink.out.store_in_pairs(sink.out.index(place), sink.finish(place, sum, fetched));
  }

  /* Backward reads the stage's values, long since gone from L2. Asked for now, they are back when the sums
   * are. */
  __device__ void prefetch(int row, int column, int count) const {
    if constexpr (!IS_FORWARD)
      if (sink.kind != ACTIVATION_NONE)
        prefetch_to_l2(sink.values.address(size_t(row) * sink.out.pitch() + column),
                       count * value_bytes(TYPE));
  }

  __device__ step_args read_step() const {
    return sink.dropout.threshold ? *sink.dropout.draws.step : step_args{};
  }

  template <class Body>
  __device__ void specialised(const step_args &step, Body body) const {
    TensorOutput lean = *this;
    lean.sink.dropout.draws.step = &step;
    if constexpr (!IS_FORWARD) lean.sink.out.type = lean.sink.values.type = TYPE;
    if (sink.out.pixels > 1 || sink.out.type != TYPE || sink.kind == ACTIVATION_NONE) return body(lean);
    lean.sink.out.pixels = 1;
    lean.sink.out.type = TYPE;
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

template <dt_type TYPE>
using ForwardOutput = TensorOutput<TYPE, Activate, true>;
template <dt_type TYPE>
using BackwardOutput = TensorOutput<TYPE, Backpropagate, false>;

/* In tf32, a is a transposed copy of the errors. */
template <dt_type TYPE_>
struct GradientOutput {
  static constexpr dt_type TYPE = TYPE_;
  enum : bool { A_TURNED = TYPE == DT_BF16, B_TURNED = true, IS_GRADIENT = true, FETCHES_BY_COLUMN = false };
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
    lean.sink.weights.operand.type = TYPE;
    if constexpr (TYPE == DT_BF16)
      __builtin_assume(lean.sink.weights.remainder != nullptr);
    else
      lean.sink.weights.remainder = nullptr;
    if (sink.deferred.data) return body(lean);
    lean.sink.deferred.data = nullptr;
    if (sink.second_moment.words) return body(lean);
    lean.sink.second_moment.words = nullptr;
    body(lean);
  }
};
