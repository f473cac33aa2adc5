/* One kernel for a dense layer's three products.
 *
 *   1. One warp copies boxes of both operands into a ring of stages, and warpgroups multiply them (tile.cuh).
 *   2. The sums go to shared memory, over the ring, which turns the tensor cores' layout into vecs.
 *   3. The workers hand the vecs to the epilogue (outputs.cuh).
 *
 * In a gradient, one more warp adds up the biases' gradient from the errors as they pass through the ring. */
#include "kernels/cuda/hopper/gemm.cuh"

#include "kernels/cuda/hopper/epilogue.cuh"
#include "kernels/cuda/hopper/mainloop.cuh"
#include "kernels/cuda/hopper/persistent.cuh"

#include <algorithm>
#include <cudaTypedefs.h>

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* A worker keeps its column and goes down the block's band, with the epilogue's loads some rows ahead. */
template <class Tile, class Output>
static __device__ void hand_over(const Tile &tile, const Output &output) {
  constexpr int VECS = Tile::WIDTH / VEC, STRIDE = WORKERS / VECS, AHEAD = Output::FETCHES_AHEAD;
  const int offset = threadIdx.x % VECS * VEC, column = tile.column + offset, first = threadIdx.x / VECS;
  const int top = tile.band_row(), end = column < tile.job.n ? min(tile.band_rows(), tile.job.m - top) : 0;

  typename Output::Fetched fetched[AHEAD];
#pragma unroll
  for (int i = 0; i < AHEAD; i++)
    if (first + i * STRIDE < end) fetched[i] = output.fetch(top + first + i * STRIDE, column);
  tile.await_sums();

#pragma unroll 1
  for (int next = first; next < end; next += AHEAD * STRIDE) {
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
      const int row = next + i * STRIDE;
      if (row < end) output.put(top + row, column, tile.sums_at(row, offset), fetched[i]);
      if (!Output::FETCHES_BY_COLUMN && row + AHEAD * STRIDE < end)
        fetched[i] = output.fetch(top + row + AHEAD * STRIDE, column);
    }
  }
  tile.leave();
}
#endif

template <class Tiling, class Output>
static __global__ void __launch_bounds__(WORKERS + 64, Tiling::BLOCKS)
    gemm_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, TileJob job,
                Output output) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char memory[];
  __shared__ TileBarriers barriers;
  const Tile<Tiling, Output> tile(job, barriers, memory);
  const int warp = uniform_warp();
  if constexpr (Output::IS_GRADIENT) output.move_to_part(blockIdx.z);

  if (warp == WORKERS / 32 && elected()) {
    prefetch_map(a);
    prefetch_map(b);
    tile.init_barriers(Output::IS_GRADIENT ? 1 : 0);
  }
  tile.await_barriers();
  await_previous_kernel();

  if (warp < WORKERS / 32) {
    const step_args step = output.read_step(); /* arrives during the products */
    if (const int row = tile.band_row() + threadIdx.x; int(threadIdx.x) < tile.band_rows() && row < job.m)
      output.prefetch(row, tile.column, min(int(Tiling::WIDTH), job.n - tile.column));
    tile.multiply(warp, Output::IS_GRADIENT ? 32 : 0);
    output.specialised(step, [&](const Output &lean) { hand_over(tile, lean); });
  } else if (warp == WORKERS / 32) {
    if (!elected()) return;
    Cursor at;
    tile.copy_operands(a, b, at);
    tile.await_pair(at);
  } else if constexpr (Output::IS_GRADIENT) {
    tile.sum_rows_of_a(
        [&](int row, const Vec8 &sum) { output.epilogue.store(output.epilogue.biases + row, sum); });
  }
#endif
}

/* ---- The host's side ---- */

/* The module does not link the driver, so it asks for the call. */
dt_status map_matrix(CUtensorMap *map, const Matrix &matrix, int rows, int columns, int box_lines) {
  static PFN_cuTensorMapEncodeTiled_v12000 encode;
  void **address = reinterpret_cast<void **>(&encode);
#if CUDART_VERSION >= 13000
  if (!encode)
    CUDA_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", address, 12000, cudaEnableDefault));
#else
  if (!encode) CUDA_TRY(cudaGetDriverEntryPoint("cuTensorMapEncodeTiled", address, cudaEnableDefault));
#endif
  if (matrix.transposed) std::swap(rows, columns);
  const dt_type type = matrix.values.type;
  const cuuint64_t extent[] = {cuuint64_t(columns), cuuint64_t(rows)},
                   pitch_bytes[] = {cuuint64_t(matrix.pitch) * value_bytes(type)};
  const cuuint32_t box[] = {cuuint32_t(line_values(type)), cuuint32_t(box_lines)}, steps[] = {1, 1};
  /* The copy engine rounds to the nearest tf32. The tensor cores would cut the last bits off. */
  const auto format = type == DT_BF16 ? CU_TENSOR_MAP_DATA_TYPE_BFLOAT16 : CU_TENSOR_MAP_DATA_TYPE_TFLOAT32;
  const CUresult result = encode(map, format, 2, matrix.values.data, extent, pitch_bytes, box, steps,
                                 CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B,
                                 CU_TENSOR_MAP_L2_PROMOTION_L2_256B, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS
             ? DT_OK
             : DT_FAIL(DT_FAILED, "CUDA: error %d, in cuTensorMapEncodeTiled for a %d x %d matrix.", result,
                       rows, columns);
}

template <class Tiling, class Output>
static dt_status run_tiles(const Stream &stream, const Gemm &gemm, const Output &output,
                           const TileChoice &choice) {
  const int stretches = choice.split * choice.parts;
  const int stages = std::min({int(MOST_STAGES), choice.ring_bytes / Tiling::STAGE_BYTES,
                               std::max(2, divide_up(gemm.k, line_values(Output::TYPE) * stretches))});
  const TileJob job = {gemm.m, gemm.n, gemm.k, stages, choice.split, choice.paired};
  const dim3 cluster(1, choice.paired ? 2 : 1, choice.split);
  const dim3 blocks(divide_up<int>(gemm.n, Tiling::WIDTH),
                    round_up<int>(divide_up<int>(gemm.m, Tiling::HEIGHT), cluster.y), stretches);

  CUtensorMap a, b;
  DT_TRY(map_matrix(&a, gemm.a, gemm.m, gemm.k));
  DT_TRY(map_matrix(&b, gemm.b, gemm.k, gemm.n, Output::B_TURNED ? line_values(Output::TYPE) : +BOX));
  return launch(stream,
                {blocks, WORKERS + (Output::IS_GRADIENT ? 64 : 32), Tiling::shared_bytes(job), cluster},
                gemm_kernel<Tiling, Output>, a, b, job, output);
}

template <class Output>
static dt_status run_gemm(const Stream &stream, const Gemm &gemm, const Output &output, GemmEnd end) {
  const TileChoice choice = choose_tiles(*stream.device, Output::TYPE, gemm.m, gemm.n, gemm.k, end);

  if constexpr (Output::TYPE == DT_BF16) {
    if constexpr (Output::IS_GRADIENT) {
      if (choice.size == TileChoice::LARGE) return run_tiles<LargeTiles>(stream, gemm, output, choice);
    } else {
      if (choice.size == TileChoice::BROAD) return run_persistent<BroadTiles>(stream, gemm, output);
      if (choice.size == TileChoice::LARGE) return run_persistent<LargeTiles>(stream, gemm, output);
    }
  }
  return choice.size == TileChoice::SMALL ? run_tiles<SmallTiles>(stream, gemm, output, choice)
                                          : run_tiles<MediumTiles>(stream, gemm, output, choice);
}

/* Makes the output for the operands' type from `fields`. */
template <template <dt_type> class Output, class... Fields>
static dt_status run_typed(const Stream &stream, const Gemm &gemm, GemmEnd end, Fields... fields) {
  return gemm.a.values.type == DT_BF16 ? run_gemm(stream, gemm, Output<DT_BF16>{fields...}, end)
                                       : run_gemm(stream, gemm, Output<DT_F32>{fields...}, end);
}

dt_status hopper_forward(const Stream &stream, const Gemm &gemm, const ForwardEpilogue &epilogue) {
  return run_typed<ForwardOutput>(stream, gemm, ends_in(epilogue.out.type), epilogue);
}

dt_status hopper_dgrad(const Stream &stream, const Gemm &gemm, const BackwardEpilogue &epilogue) {
  return run_typed<BackwardOutput>(stream, gemm, ends_in(epilogue.out.type), epilogue);
}

dt_status hopper_wgrad(const Stream &stream, const Gemm &gemm, const SplitK &parts,
                       const UpdateEpilogue &epilogue) {
  if (parts.count == 1)
    return run_typed<GradientOutput>(stream, gemm, ENDS_IN_GRADIENT, epilogue, parts.first, gemm.n, 0);
  UpdateEpilogue store = epilogue;
  store.deferred = {parts.values, DT_F32};
  store.biases -= parts.first;
  store.end = SIZE_MAX;
  DT_TRY(run_typed<GradientOutput>(stream, gemm, ENDS_IN_GRADIENT, store, size_t(0), gemm.n, parts.size));
  return split_k_reduce(stream, parts, epilogue);
}
