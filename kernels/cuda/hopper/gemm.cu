/* A warp-specialised TMA + wgmma GEMM for a dense layer's forward, dgrad and wgrad. One tile for each block.
 *
 * 1. Mainloop: a producer warp loads A and B into a pipeline, and consumers run wgmma (mainloop.cuh).
 * 2. The accumulators are staged through shared memory, which turns wgmma's layout into rows of Vec8s.
 * 3. Epilogue: the consumers pass those to the Op (epilogue.cuh).
 *
 * In wgrad, one more warp reduces the bias gradient from dy as it passes through the pipeline. */
#include "kernels/cuda/hopper/gemm.cuh"

#include "kernels/cuda/hopper/epilogue.cuh"
#include "kernels/cuda/hopper/mainloop.cuh"
#include "kernels/cuda/hopper/persistent.cuh"
#include "kernels/cuda/hopper/tensor_map.cuh"

#include <algorithm>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* A consumer thread keeps its column and goes down the block's rows, with the epilogue's loads some rows
 * ahead. */
template <class Mainloop, class Op>
struct EpilogueColumn {
  static constexpr int VECS = Mainloop::TILE_N / VEC, STRIDE = CONSUMER_THREADS / VECS,
                       ROWS = Mainloop::TILE_M / STRIDE,
                       AHEAD = Op::PREFETCH_DEPTH < ROWS ? Op::PREFETCH_DEPTH : ROWS;
  const Mainloop &tile;
  const int offset = threadIdx.x % VECS * VEC, column = tile.column + offset, first = threadIdx.x / VECS;
  const int top = tile.first_owned_row(),
            end = column < tile.params.n ? min(tile.owned_rows(), tile.params.m - top) : 0;
  typename Op::Fetched fetched[AHEAD];

  __device__ explicit EpilogueColumn(const Mainloop &its_tile) : tile(its_tile) {}

  /* Of the first AHEAD rows, those from `from` up to `to`. */
  __device__ void fetch_first(const Op &op, int from, int to) {
#pragma unroll
    for (int i = from; i < to && i < AHEAD; i++)
      if (first + i * STRIDE < end) fetched[i] = op.fetch(top + first + i * STRIDE, column);
  }

  __device__ void store(const Op &op) {
    tile.await_accumulators();
#pragma unroll 1
    for (int next = first; next < end; next += AHEAD * STRIDE) {
#pragma unroll
      for (int i = 0; i < AHEAD; i++) {
        const int row = next + i * STRIDE;
        if (row < end) op.store(top + row, column, tile.accumulators_at(row, offset), fetched[i]);
        if (!Op::FETCH_IS_PER_COLUMN && AHEAD < ROWS && row + AHEAD * STRIDE < end)
          fetched[i] = op.fetch(top + row + AHEAD * STRIDE, column);
      }
      if (AHEAD == ROWS) break; /* told so, the compiler frees each row's registers once it is stored */
    }
    tile.await_cluster();
  }
};

template <class Op>
static __device__ void await_operands(const GemmParams &params) {
  if (Op::IS_WGRAD && params.is_independent)
    start_next_kernel();
  else
    await_previous_kernel();
}

/* A small tile is bound by latency, and has the registers for its epilogue's first loads to arrive during the
 * mainloop. A wgrad need not wait for the previous kernel to issue them: that one never writes this stage's
 * weights or moments. */
template <class Mainloop, class Op>
static __device__ __forceinline__ void run_consumer(const Mainloop &tile, const Op &op, int warp) {
  constexpr bool IS_SMALL = Mainloop::TILE_M == BOX;
  constexpr int EARLY_ROWS = IS_SMALL ? Op::EARLY_DEPTH : 0;
  EpilogueColumn<Mainloop, Op> epilogue(tile);
  if (Op::IS_WGRAD) epilogue.fetch_first(op.typed(), 0, EARLY_ROWS);
  await_operands<Op>(tile.params);
  const step_args step = op.read_step(); /* arrives during the mainloop */
  if (!Op::IS_WGRAD) epilogue.fetch_first(op.typed(), 0, EARLY_ROWS);
  if (const int row = tile.row + threadIdx.x;
      !IS_SMALL && threadIdx.x < Mainloop::TILE_M && row < tile.params.m)
    op.prefetch(row, tile.column, min(int(Mainloop::TILE_N), tile.params.n - tile.column));
  tile.consume(warp, Op::IS_WGRAD ? 32 : 0);
  op.with_constants(
      step, [&](const Op &folded) __attribute__((always_inline)) {
        epilogue.fetch_first(folded, EARLY_ROWS, Op::PREFETCH_DEPTH);
        epilogue.store(folded);
      });
}
#endif

template <class Tiling, class Op>
static __global__ void __launch_bounds__(CONSUMER_THREADS + 64, Tiling::BLOCKS_PER_SM)
    gemm_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                GemmParams params, Op op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(SWIZZLE_BYTES) char memory[];
  __shared__ PipelineBarriers barriers;
  const Mainloop<Tiling, Op> tile(params, barriers, memory);
  const int warp = uniform_warp();
  if constexpr (Op::IS_WGRAD) op.select_partial(blockIdx.z);

  if (warp == CONSUMER_THREADS / 32 && elect_one()) {
    prefetch_tensor_map(a);
    prefetch_tensor_map(b);
    tile.init_barriers(Op::IS_WGRAD ? 1 : 0);
  }
  tile.await_barriers();
  if (warp < CONSUMER_THREADS / 32) return run_consumer(tile, op, warp);

  await_operands<Op>(params);
  if (warp == CONSUMER_THREADS / 32) {
    if (!elect_one()) return;
    PipelineState pipe;
    tile.producer_mainloop(a, b, pipe);
    tile.producer_tail(pipe);
    const bool is_last_block = blockIdx.x == gridDim.x - 1 && blockIdx.y == gridDim.y - 1;
    if (Op::IS_WGRAD && params.is_independent && is_last_block) await_previous_kernel();
  } else if constexpr (Op::IS_WGRAD) {
    tile.reduce_rows_of_a(op.epilogue, op.epilogue.biases);
  }
#endif
}

/* ---- Host side ---- */

template <class Tiling, class Op>
static dt_status run_tiles(const Stream &stream, const Gemm &gemm, const Op &op, const TileChoice &choice) {
  const int k_splits = choice.cluster_splits * choice.global_splits;
  const int pipe_stages = std::min({int(MAX_PIPE_STAGES), choice.pipe_bytes / Tiling::PIPE_STAGE_BYTES,
                                    std::max(2, divide_up(gemm.k, line_values(Op::TYPE) * k_splits))});
  const GemmParams params = {
      gemm.m, gemm.n, gemm.k, pipe_stages, choice.cluster_splits, choice.multicast, stream.is_independent};
  const dim3 cluster(1, choice.multicast ? 2 : 1, choice.cluster_splits);
  const dim3 blocks(divide_up<int>(gemm.n, Tiling::TILE_N),
                    round_up<int>(divide_up<int>(gemm.m, Tiling::TILE_M), cluster.y), k_splits);

  CUtensorMap a, b;
  DT_TRY(make_tensor_map(&a, gemm.a, gemm.m, gemm.k));
  DT_TRY(make_tensor_map(&b, gemm.b, gemm.k, gemm.n, Op::B_MN_MAJOR ? line_values(Op::TYPE) : +BOX));
  return launch(stream,
                {blocks, CONSUMER_THREADS + (Op::IS_WGRAD ? 64 : 32), Tiling::shared_bytes(params), cluster},
                gemm_kernel<Tiling, Op>, a, b, params, op);
}

template <class Op>
static dt_status run_gemm(const Stream &stream, const Gemm &gemm, const Op &op, EpilogueKind kind) {
  const TileChoice choice = choose_tiles(*stream.device, Op::TYPE, gemm.m, gemm.n, gemm.k, kind);

  if constexpr (Op::TYPE == DT_BF16 && !Op::IS_WGRAD) {
    if (choice.size == TileChoice::BROAD) return run_persistent<BroadTiles>(stream, gemm, op);
    if (choice.size == TileChoice::LARGE) return run_persistent<LargeTiles>(stream, gemm, op);
  }
  return choice.size == TileChoice::SMALL ? run_tiles<SmallTiles>(stream, gemm, op, choice)
                                          : run_tiles<MediumTiles>(stream, gemm, op, choice);
}

/* Builds the Op for the operands' type from `fields`. */
template <template <dt_type> class Op, class... Fields>
static dt_status run_typed(const Stream &stream, const Gemm &gemm, EpilogueKind kind, Fields... fields) {
  return gemm.a.values.type == DT_BF16 ? run_gemm(stream, gemm, Op<DT_BF16>{fields...}, kind)
                                       : run_gemm(stream, gemm, Op<DT_F32>{fields...}, kind);
}

dt_status hopper_forward(const Stream &stream, const Gemm &gemm, const ForwardEpilogue &epilogue) {
  return run_typed<ForwardOp>(stream, gemm, epilogue_storing(epilogue.out.type), epilogue);
}

dt_status hopper_dgrad(const Stream &stream, const Gemm &gemm, const BackwardEpilogue &epilogue) {
  return run_typed<DgradOp>(stream, gemm, EPILOGUE_DGRAD, epilogue);
}

dt_status hopper_wgrad(const Stream &stream, const Gemm &gemm, const SplitK &split_k,
                       const UpdateEpilogue &epilogue) {
  if (split_k.count == 1)
    return run_typed<WgradOp>(stream, gemm, EPILOGUE_WGRAD, epilogue, split_k.first, gemm.n, 0);
  UpdateEpilogue store = epilogue;
  store.deferred = {split_k.values, DT_F32};
  store.biases -= split_k.first;
  store.end = SIZE_MAX;
  DT_TRY(run_typed<WgradOp>(stream, gemm, EPILOGUE_WGRAD, store, size_t(0), gemm.n, split_k.size));
  return split_k_reduce(stream, split_k, epilogue);
}
