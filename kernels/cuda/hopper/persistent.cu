/* A large tile fills a multiprocessor, so no second block can hide its epilogue, which takes a quarter of its
 * time. Here a pair of blocks stays and works through many tiles. A warp parks its 16 rows of sums in shared
 * memory, and hands them to the epilogue a row at a time while the tensor cores work on the next tile. */
#include "kernels/cuda/hopper/persistent.cuh"

#include "kernels/cuda/hopper/gemm.cuh"
#include "kernels/cuda/hopper/mainloop.cuh"

enum { THREADS = WORKERS + WARPGROUP_THREADS }; /* registers are traded by whole warpgroups */

/* Shared memory holds the ring, and then the parked sums in bf16. */
template <class Tiling>
struct Room {
  enum : int {
    STAGES = (160 << 10) / Tiling::STAGE_BYTES, /* what the widest parked sums leave of 227 KB */
    RING_BYTES = STAGES * Tiling::STAGE_BYTES,
    PARKED_PITCH = Tiling::PITCH * 2, /* bytes */
    BYTES = SWIZZLE_BYTES + RING_BYTES + Tiling::HEIGHT * PARKED_PITCH,
  };
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Calls `each` with the tile moved to each of this block's in turn. Pairs are dealt out in row order. */
template <class Tile, class Each>
static __device__ void for_tiles(Tile &tile, Each each) {
  const unsigned columns = divide_up<unsigned>(tile.job.n, Tile::WIDTH),
                 pairs = divide_up<unsigned>(tile.job.m, 2 * Tile::HEIGHT) * columns;
#pragma unroll 1
  for (unsigned pair = blockIdx.x; pair < pairs; pair += gridDim.x) {
    tile.row = (pair / columns * 2 + blockIdx.y) * Tile::HEIGHT;
    tile.column = pair % columns * Tile::WIDTH;
    each();
  }
}

/* A warp's parked rows. A lane has a vec8 of each, as far as the tile is wide. */
template <class Tiling, class Output>
struct Parked {
  static constexpr int PARKED_PITCH = Room<Tiling>::PARKED_PITCH;
  const Output &output;
  char *memory;
  int top = 0, column = 0, next = 0, end = 0;
  bool in_row = false;
  typename Output::Fetched fetched = {};

  __device__ void park(const float (&sums)[Tiling::WIDTH / 2], const TileJob &job, int first_row,
                       int first_column) {
    const int lane = threadIdx.x % 32;
    char *corner = memory + lane / 4 * PARKED_PITCH + lane % 4 * 4;
    __syncwarp();
#pragma unroll
    for (int i = 0; i < Tiling::WIDTH / 2; i += 2)
      *reinterpret_cast<uint32_t *>(corner + i % 4 / 2 * 8 * PARKED_PITCH + i / 4 * 16) =
          encode_bf16_pair(sums[i], sums[i + 1]);
    __syncwarp();
    top = first_row, column = first_column + lane * VEC, next = 0, end = min(int(WARP_ROWS), job.m - top);
    in_row = column < job.n && lane * VEC < Tiling::WIDTH;
    if (in_row && end > 0) fetched = output.fetch(top, column);
  }

  __device__ void hand_over_row() {
    if (in_row) {
      const uint4 sums =
          *reinterpret_cast<const uint4 *>(memory + next * PARKED_PITCH + threadIdx.x % 32 * 16);
      const typename Output::Fetched now = fetched;
      if (!Output::FETCHES_BY_COLUMN && next + 1 < end) fetched = output.fetch(top + next + 1, column);
      output.put(top + next, column, decode_bf16(sums), now);
    }
    next++;
    __syncwarp();
  }

  __device__ void hand_over_rest() {
#pragma unroll 1
    while (next < end) hand_over_row();
  }
};

template <class Tile, class Output>
static __device__ void work_through(Tile &tile, const Output &output, int warp) {
  Parked<Tile, Output> parked = {output, tile.ring + Room<Tile>::RING_BYTES +
                                             warp * WARP_ROWS * Room<Tile>::PARKED_PITCH};
  /* Where k is long enough the warpgroups take turns, so that one always has products queued. */
  const int turn_mask = tile.end_box >= 2 * WARP_ROWS ? 1 : 0;
  Cursor at;
  for_tiles(tile, [&] {
    const int first_row = tile.row + warp * WARP_ROWS, lane = threadIdx.x % 32;
    if (lane < WARP_ROWS && first_row + lane < tile.job.m)
      output.prefetch(first_row + lane, tile.column, min(int(Tile::WIDTH), tile.job.n - tile.column));
    float sums[Tile::WIDTH / 2] = {};
    tile.accumulate(warp / 4, at, sums, [&](int box) {
      if (((box ^ warp / 4) & turn_mask) == 0 && parked.next < parked.end) parked.hand_over_row();
    });
    parked.hand_over_rest();
    parked.park(sums, tile.job, first_row, tile.column);
  });
  parked.hand_over_rest();
}
#endif

template <class Tiling, class Output>
static __global__ void __launch_bounds__(THREADS, 1)
    persistent_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b,
                      TileJob job, Output output) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char memory[];
  __shared__ TileBarriers barriers;
  job.stages = Room<Tiling>::STAGES, job.paired = true; /* as constants */
  Tile<Tiling, Output> tile(job, barriers, memory);
  const int warp = uniform_warp();
  if (warp == WORKERS / 32 && elected()) tile.init_barriers(0);
  tile.await_barriers();
  await_previous_kernel();

  if (warp < WORKERS / 32) {
    take_registers<232>(); /* a tile's sums and an epilogue at once */
    output.specialised(output.read_step(), [&](const Output &lean) { work_through(tile, lean, warp); });
  } else {
    give_up_registers<40>();
    if (warp > WORKERS / 32 || !elected()) return;
    Cursor at;
    for_tiles(tile, [&] { tile.copy_operands(a, b, at); });
    tile.await_pair(at);
  }
#endif
}

template <class Tiling, class Output>
dt_status run_persistent(const Stream &stream, const Gemm &gemm, const Output &output) {
  const int pairs = divide_up(gemm.m, 2 * Tiling::HEIGHT) * divide_up<int>(gemm.n, Tiling::WIDTH);
  const int rounds = divide_up(pairs, stream.device->multiprocessors / 2);
  const Grid grid = {dim3(divide_up(pairs, rounds), 2), THREADS, Room<Tiling>::BYTES, {1, 2, 1}};

  CUtensorMap a, b;
  DT_TRY(map_matrix(&a, gemm.a, gemm.m, gemm.k));
  DT_TRY(map_matrix(&b, gemm.b, gemm.k, gemm.n));
  return launch(stream, grid, persistent_kernel<Tiling, Output>, a, b,
                {gemm.m, gemm.n, gemm.k, Room<Tiling>::STAGES, 1, true}, output);
}

template dt_status run_persistent<BroadTiles>(const Stream &, const Gemm &, const ForwardOutput<DT_BF16> &);
template dt_status run_persistent<BroadTiles>(const Stream &, const Gemm &, const BackwardOutput<DT_BF16> &);
template dt_status run_persistent<LargeTiles>(const Stream &, const Gemm &, const ForwardOutput<DT_BF16> &);
template dt_status run_persistent<LargeTiles>(const Stream &, const Gemm &, const BackwardOutput<DT_BF16> &);
