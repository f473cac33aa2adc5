/* A product's output: an epilogue addressed by row and column, and how the product's operands are stored.
 *
 * An epilogue branches on its settings for every vec. Beside a memory access that is free, but here few warps
 * run and each branch is waited for. So specialised() calls its body with a copy whose settings are
 * constants, for each common case, and the compiler folds the branches away. The copy reads the step from
 * registers. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"
#include "kernels/cuda/epilogue/update.cuh"

template <dt_type TYPE_, class Epilogue, bool IS_FORWARD>
struct TensorOutput {
  static constexpr dt_type TYPE = TYPE_;
  enum : bool {
    A_TURNED = false,
    B_TURNED = !IS_FORWARD,
    IS_GRADIENT = false,
    FETCHES_BY_COLUMN = IS_FORWARD
  };
  static constexpr int FETCHES_AHEAD = IS_FORWARD ? 1 : 4;
  using Fetched = typename Epilogue::Fetched;
  Epilogue epilogue;

  __device__ Fetched fetch(int row, int column) const {
    return epilogue.fetch(epilogue.out.place(row, column));
  }
  __device__ void put(int row, int column, const Vec8 &sum, const Fetched &fetched) const {
    const Place place = epilogue.out.place(row, column);
    epilogue.out.store_in_pairs(epilogue.out.index(place), epilogue.apply(place, sum, fetched));
  }

  /* Backward reads the stage's values, long since gone from L2. Asked for now, they are back when the sums
   * are. */
  __device__ void prefetch(int row, int column, int count) const {
    if constexpr (!IS_FORWARD)
      if (epilogue.activation.kind != ACTIVATION_NONE)
        prefetch_to_l2(epilogue.kept.address(size_t(row) * epilogue.out.pitch() + column),
                       count * value_bytes(TYPE));
  }

  __device__ step_args read_step() const {
    return epilogue.dropout.threshold ? *epilogue.dropout.draws.step : step_args{};
  }

  template <class Body>
  __device__ void specialised(const step_args &step, Body body) const {
    TensorOutput lean = *this;
    lean.epilogue.dropout.draws.step = &step;
    if constexpr (!IS_FORWARD) lean.epilogue.out.type = lean.epilogue.kept.type = TYPE;
    const activation_kind kind = epilogue.activation.kind;
    const bool is_cheap = kind == ACTIVATION_SIGMOID || kind == ACTIVATION_RELU || kind == ACTIVATION_TANH;
    if (epilogue.out.pixels > 1 || epilogue.out.type != TYPE || !is_cheap) return body(lean);
    lean.epilogue.out.pixels = 1;
    lean.epilogue.out.type = TYPE;
    auto with = [&](activation_kind constant) {
      lean.epilogue.activation.kind = constant;
      body(lean);
    };
    if (kind == ACTIVATION_SIGMOID) return with(ACTIVATION_SIGMOID);
    if (kind == ACTIVATION_RELU) return with(ACTIVATION_RELU);
    if (kind == ACTIVATION_TANH) return with(ACTIVATION_TANH);
  }
};

template <dt_type TYPE>
using ForwardOutput = TensorOutput<TYPE, ForwardEpilogue, true>;
template <dt_type TYPE>
using BackwardOutput = TensorOutput<TYPE, BackwardEpilogue, false>;

/* In tf32, a is a transposed copy of the errors. */
template <dt_type TYPE_>
struct GradientOutput {
  static constexpr dt_type TYPE = TYPE_;
  enum : bool { A_TURNED = TYPE == DT_BF16, B_TURNED = true, IS_GRADIENT = true, FETCHES_BY_COLUMN = false };
  static constexpr int FETCHES_AHEAD = 2;
  using Fetched = UpdateEpilogue::Fetched;
  UpdateEpilogue epilogue;
  size_t weights;
  int pitch;
  int part_size; /* where the epilogue stores parts */

  __device__ void move_to_part(size_t part) {
    weights += part * part_size, epilogue.biases += part * part_size;
  }

  __device__ size_t index(int row, int column) const { return weights + size_t(row) * pitch + column; }
  __device__ Fetched fetch(int row, int column) const { return epilogue.fetch(index(row, column)); }
  __device__ void put(int row, int column, const Vec8 &sum, const Fetched &fetched) const {
    epilogue.store(index(row, column), sum, fetched);
  }

  /* Prefetching the weights and moments only pushes other blocks' out of L2. */
  __device__ void prefetch(int, int, int) const {}

  __device__ step_args read_step() const { return *epilogue.step; }

  template <class Body>
  __device__ void specialised(const step_args &step, Body body) const {
    GradientOutput lean = *this;
    lean.epilogue.step = &step;
    lean.epilogue.biases = lean.epilogue.end = SIZE_MAX; /* only weights come this way */
    lean.epilogue.weights.operand.type = TYPE;
    if constexpr (TYPE == DT_BF16)
      __builtin_assume(lean.epilogue.weights.remainder != nullptr);
    else
      lean.epilogue.weights.remainder = nullptr;
    if (epilogue.deferred.data) return body(lean);
    lean.epilogue.deferred.data = nullptr;
    if (epilogue.second_moment.words) return body(lean);
    lean.epilogue.second_moment.words = nullptr;
    body(lean);
  }
};
