/* A persistent, warp-specialised GEMM on 2-CTA clusters with TMA multicast.
 *
 * A large tile fills an SM, so no second block can hide its epilogue, which takes a quarter of its time. Here
 * a cluster stays resident and loops over tiles. Each consumer warp stages its 16 rows of accumulators in
 * shared memory, and runs their epilogue a row at a time during the next tile's mainloop. */
#include "kernels/cuda/hopper/persistent.cuh"

#include "kernels/cuda/hopper/mainloop.cuh"
#include "kernels/cuda/hopper/tensor_map.cuh"

enum { THREADS = CONSUMER_THREADS + WARPGROUP_THREADS }; /* setmaxnreg acts on whole warpgroups */

/* Shared memory holds the pipeline, and then the staged accumulators in bf16. */
template <class Tiling>
struct SmemLayout {
  enum : int {
    PIPE_STAGES = (160 << 10) / Tiling::PIPE_STAGE_BYTES, /* what the widest staging leaves of 227 KB */
    PIPE_BYTES = PIPE_STAGES * Tiling::PIPE_STAGE_BYTES,
    STAGING_PITCH = Tiling::ACC_PITCH * 2, /* bytes */
    BYTES = PIPE_BYTES + Tiling::TILE_M * STAGING_PITCH,
  };
};

/* The dynamic tile scheduler. Clusters take pairs of tiles, in row-major order, from a counter in global
 * memory, so one that cannot start while NCCL holds its SMs delays no tile. The first block's producer takes
 * each pair and posts it to both blocks.
 *
 * One slot is enough: a tile has more k-tiles than the pipeline has stages, so by the time that its last load
 * is issued, every reader has begun the tile. */
struct TileScheduler {
  Mbarrier posted;
  unsigned slot;

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  /* Calls `each` with `tile` moved to each of this block's tiles. Only the thread that posts has `counter`.
   */
  template <class Mainloop, class Each>
  __device__ __forceinline__ void for_tiles(Mainloop &tile, unsigned *counter, Each each) {
    const unsigned columns = divide_up<unsigned>(tile.params.n, Mainloop::TILE_N),
                   pairs = divide_up<unsigned>(tile.params.m, 2 * Mainloop::TILE_M) * columns;
#pragma unroll 1
    for (unsigned phase = 0;; phase ^= 1) {
      if (counter) {
        /* Each cluster takes one number past the last pair, and the very last wraps the counter to zero. */
        const unsigned taken = atomicInc(counter, pairs + gridDim.x - 1);
        dsmem_send(0, &slot, taken, posted), dsmem_send(1, &slot, taken, posted);
      }
      posted.wait(phase);
      const unsigned pair = slot;
      if (pair >= pairs) return;
      tile.row = (pair / columns * 2 + blockIdx.y) * Mainloop::TILE_M;
      tile.column = pair % columns * Mainloop::TILE_N;
      each();
    }
  }
#endif
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* The epilogue of a warp's staged rows. A lane has a Vec8 of each row, as far as the tile is wide. */
template <class Tiling, class Op>
struct DeferredEpilogue {
  static constexpr int STAGING_PITCH = SmemLayout<Tiling>::STAGING_PITCH;
  const Op &op;
  char *memory;
  int top = 0, column = 0, next = 0, end = 0;
  bool in_row = false;
  typename Op::Fetched fetched = {};

  __device__ void stage_accumulators(const float (&acc)[Tiling::TILE_N / 2], const GemmParams &params,
                                     int first_row, int first_column) {
    const int lane = threadIdx.x % 32;
    char *corner = memory + lane / 4 * STAGING_PITCH + lane % 4 * 4;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Tiling::TILE_N / 2; i += 2)
      *reinterpret_cast<uint32_t *>(corner + i % 4 / 2 * 8 * STAGING_PITCH + i / 4 * 16) =
          encode_bf16_pair(acc[i], acc[i + 1]);
    __syncwarp();
    top = first_row, column = first_column + lane * VEC, next = 0, end = min(int(WARP_ROWS), params.m - top);
    in_row = column < params.n && lane * VEC < Tiling::TILE_N;
    if (in_row && end > 0) fetched = op.fetch(top, column);
  }

  __device__ void store_row() {
    if (in_row) {
      const uint4 acc =
          *reinterpret_cast<const uint4 *>(memory + next * STAGING_PITCH + threadIdx.x % 32 * 16);
      const typename Op::Fetched now = fetched;
      if (!Op::FETCH_IS_PER_COLUMN && next + 1 < end) fetched = op.fetch(top + next + 1, column);
      op.store(top + next, column, decode_bf16(acc), now);
    }
    next++;
    __syncwarp();
  }

  __device__ void drain() {
#pragma unroll 1
    while (next < end) store_row();
  }
};

template <class Mainloop, class Op>
static __device__ __forceinline__ void consume_tiles(TileScheduler &scheduler, Mainloop &tile, const Op &op,
                                                     int warp) {
  DeferredEpilogue<Mainloop, Op> deferred = {op, tile.smem + SmemLayout<Mainloop>::PIPE_BYTES +
                                                     warp * WARP_ROWS * SmemLayout<Mainloop>::STAGING_PITCH};
  /* Where k is long enough the warpgroups run epilogue rows on alternate k-tiles, so that one always has MMAs
   * in flight. */
  const int alternate_mask = tile.end_k_tile >= 2 * WARP_ROWS ? 1 : 0;
  PipelineState pipe;
  scheduler.for_tiles(tile, nullptr, [&] {
    const int first_row = tile.row + warp * WARP_ROWS, lane = threadIdx.x % 32;
    if (lane < WARP_ROWS && first_row + lane < tile.params.m)
      op.prefetch(first_row + lane, tile.column, min(int(Mainloop::TILE_N), tile.params.n - tile.column));
    float acc[Mainloop::TILE_N / 2] = {};
    tile.consumer_mainloop(warp / 4, pipe, acc, [&](int k_tile) {
      if (((k_tile ^ warp / 4) & alternate_mask) == 0 && deferred.next < deferred.end) deferred.store_row();
    });
    deferred.drain();
    deferred.stage_accumulators(acc, tile.params, first_row, tile.column);
  });
  deferred.drain();
}
#endif

template <class Tiling, class Op>
static __global__ void __launch_bounds__(THREADS, 1)
    persistent_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                      GemmParams params, unsigned *tile_counter, Op op) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ __align__(SWIZZLE_BYTES) char memory[];
  __shared__ PipelineBarriers barriers;
  __shared__ TileScheduler scheduler;
  params.pipe_stages = SmemLayout<Tiling>::PIPE_STAGES, params.multicast = true; /* as constants */
  Mainloop<Tiling, Op> tile(params, barriers, memory);
  const int warp = uniform_warp();
  if (warp == CONSUMER_THREADS / 32 && elect_one()) {
    prefetch_tensor_map(a);
    prefetch_tensor_map(b);
    scheduler.posted.init(1);
    tile.init_barriers(0);
  }
  tile.await_barriers();
  await_previous_kernel();

  if (warp < CONSUMER_THREADS / 32) {
    warpgroup_reg_alloc<232>(); /* accumulators and an epilogue at once */
    op.with_constants(
        op.read_step(), [&](const Op &folded)
                            __attribute__((always_inline)) { consume_tiles(scheduler, tile, folded, warp); });
  } else {
    warpgroup_reg_dealloc<40>();
    if (warp > CONSUMER_THREADS / 32 || !elect_one()) return;
    PipelineState pipe;
    scheduler.for_tiles(tile, blockIdx.y == 0 ? tile_counter : nullptr,
                        [&] { tile.producer_mainloop(a, b, pipe); });
    tile.producer_tail(pipe);
  }
#endif
}

/* A cluster that cannot start delays no tile, but it holds up the launch of later kernels. So the grid leaves
 * out the SMs that NCCL is expected to hold. */
template <class Tiling, class Op>
dt_status run_persistent(const Stream &stream, const Gemm &gemm, const Op &op) {
  const int cluster_tiles = divide_up(gemm.m, 2 * Tiling::TILE_M) * divide_up<int>(gemm.n, Tiling::TILE_N);
  const int waves = divide_up(cluster_tiles, (stream.device->sm_count - stream.busy_sms) / 2);
  const Grid grid = {dim3(divide_up(cluster_tiles, waves), 2), THREADS, SmemLayout<Tiling>::BYTES, {1, 2, 1}};

  CUtensorMap a, b;
  DT_TRY(make_tensor_map(&a, gemm.a, gemm.m, gemm.k));
  DT_TRY(make_tensor_map(&b, gemm.b, gemm.k, gemm.n));
  return launch(stream, grid, persistent_kernel<Tiling, Op>, a, b,
                {gemm.m, gemm.n, gemm.k, SmemLayout<Tiling>::PIPE_STAGES, 1, true}, stream.tile_counter, op);
}

template dt_status run_persistent<BroadTiles>(const Stream &, const Gemm &, const ForwardOp<DT_BF16> &);
template dt_status run_persistent<BroadTiles>(const Stream &, const Gemm &, const DgradOp<DT_BF16> &);
template dt_status run_persistent<LargeTiles>(const Stream &, const Gemm &, const ForwardOp<DT_BF16> &);
template dt_status run_persistent<LargeTiles>(const Stream &, const Gemm &, const DgradOp<DT_BF16> &);
