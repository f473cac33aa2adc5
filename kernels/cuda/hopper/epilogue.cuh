/* The three GEMMs of a dense layer, as an Op each: the operands' layout, and an epilogue addressed by (row,
 * column). A thread fetches PREFETCH_DEPTH rows ahead, and in a small tile EARLY_DEPTH of them before the
 * mainloop.
 *
 * An epilogue branches on its runtime settings for every Vec8. In a memory-bound kernel that is free, but
 * here too few warps run to hide a branch's latency. So with_constants() calls its body with a copy whose
 * settings are compile-time constants, for each common case, and the compiler folds the branches away. The
 * copy reads the step's arguments from registers. It is all inlined, as a call would serialise the body's
 * wgmma. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"
#include "kernels/cuda/epilogue/update.cuh"

template <dt_type TYPE_, class Epilogue, bool IS_FORWARD>
struct TensorOp {
  static constexpr dt_type TYPE = TYPE_;
  enum : bool {
    A_MN_MAJOR = false,
    B_MN_MAJOR = !IS_FORWARD,
    IS_WGRAD = false,
    FETCH_IS_PER_COLUMN = IS_FORWARD
  };
  static constexpr int PREFETCH_DEPTH = IS_FORWARD ? 1 : 4, EARLY_DEPTH = PREFETCH_DEPTH;
  using Fetched = typename Epilogue::Fetched;
  Epilogue epilogue;

  __device__ Fetched fetch(int row, int column) const {
    return epilogue.fetch(epilogue.out.coord(row, column));
  }
  __device__ void store(int row, int column, const Vec8 &sum, const Fetched &fetched) const {
    const Coord coord = epilogue.out.coord(row, column);
    epilogue.out.store_full_sectors(epilogue.out.index(coord), epilogue.apply(coord, sum, fetched));
  }

  /* dgrad reads `kept`, mostly activations long since evicted from L2. Prefetched now, they are back when the
   * mainloop ends. */
  __device__ void prefetch(int row, int column, int count) const {
    if constexpr (!IS_FORWARD)
      if (epilogue.reads_kept())
        prefetch_to_l2(epilogue.kept.address(size_t(row) * epilogue.out.pitch() + column),
                       count * value_bytes(TYPE));
  }

  __device__ step_args read_step() const {
    return epilogue.dropout.threshold ? *epilogue.dropout.draws.step : step_args{};
  }

  /* With what follows from TYPE as constants. */
  __device__ TensorOp typed() const {
    TensorOp folded = *this;
    if constexpr (!IS_FORWARD) folded.epilogue.out.type = folded.epilogue.kept.type = TYPE;
    return folded;
  }

  template <class Body>
  __device__ __forceinline__ void with_constants(const step_args &step, Body body) const {
    TensorOp folded = typed();
    folded.epilogue.dropout.draws.step = &step;
    if (epilogue.out.pixels > 1 || epilogue.out.type != TYPE) return body(folded);
    folded.epilogue.out.pixels = 1;
    folded.epilogue.out.type = TYPE;
    with_constant_kind(
        epilogue.activation, [&](activation constant) __attribute__((always_inline)) {
          folded.epilogue.activation = constant;
          body(folded);
        });
  }
};

template <dt_type TYPE>
using ForwardOp = TensorOp<TYPE, ForwardEpilogue, true>;
template <dt_type TYPE>
using DgradOp = TensorOp<TYPE, BackwardEpilogue, false>;

/* dW = dy^T x. In tf32, A is a transposed copy of dy. */
template <dt_type TYPE_>
struct WgradOp {
  static constexpr dt_type TYPE = TYPE_;
  enum : bool {
    A_MN_MAJOR = TYPE == DT_BF16,
    B_MN_MAJOR = true,
    IS_WGRAD = true,
    FETCH_IS_PER_COLUMN = false
  };
  static constexpr int PREFETCH_DEPTH = 2;
  /* A second early row would spill, and even one slows tf32's mainloop. */
  static constexpr int EARLY_DEPTH = TYPE == DT_BF16 ? 1 : 0;
  using Fetched = UpdateEpilogue::Fetched;
  UpdateEpilogue epilogue;
  size_t weights;
  int pitch;
  int partial_size; /* the stride between split-K partials */

  __device__ void select_partial(size_t split) {
    weights += split * partial_size, epilogue.biases += split * partial_size;
  }

  __device__ size_t index(int row, int column) const { return weights + size_t(row) * pitch + column; }
  __device__ Fetched fetch(int row, int column) const { return epilogue.fetch(index(row, column)); }
  __device__ void store(int row, int column, const Vec8 &sum, const Fetched &fetched) const {
    epilogue.store(index(row, column), sum, fetched);
  }

  /* Prefetching the weights and moments only evicts other blocks' from L2. */
  __device__ void prefetch(int, int, int) const {}

  __device__ step_args read_step() const { return *epilogue.step; }

  __device__ WgradOp typed() const {
    WgradOp folded = *this;
    folded.epilogue.weights.operand.type = TYPE;
    if constexpr (TYPE == DT_BF16)
      __builtin_assume(folded.epilogue.weights.remainder != nullptr);
    else
      folded.epilogue.weights.remainder = nullptr;
    return folded;
  }

  template <class Body>
  __device__ void with_constants(const step_args &step, Body body) const {
    WgradOp folded = typed();
    folded.epilogue.step = &step;
    folded.epilogue.biases = folded.epilogue.end = SIZE_MAX; /* only weights come this way */
    if (epilogue.deferred.data) return body(folded);
    folded.epilogue.deferred.data = nullptr;
    if (epilogue.second_moment.words || epilogue.scale) return body(folded);
    folded.epilogue.second_moment.words = nullptr, folded.epilogue.scale = nullptr;
    body(folded);
  }
};
