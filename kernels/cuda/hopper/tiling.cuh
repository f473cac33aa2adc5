/* GEMM tile shapes, and the heuristic that picks one. The choice depends on the problem shape and the GPU
 * alone. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

#include <string>

enum { CONSUMER_THREADS = 256, MAX_PIPE_STAGES = 8 };

/* C[m][n] = A[m][k] B[k][n]. The grid is (tiles along n, tiles along m, splits of k). */
struct GemmParams {
  int m, n, k;
  int pipe_stages, cluster_splits;
  bool multicast;
  bool is_independent; /* as the stream is. Only a wgrad heeds it */
};

template <int TILE_M_, int TILE_N_, int BLOCKS_PER_SM_>
struct Tiling {
  enum : int {
    TILE_M = TILE_M_, /* a warpgroup for each 64 rows */
    TILE_N = TILE_N_,
    BLOCKS_PER_SM = BLOCKS_PER_SM_, /* as registers allow */
    PIPE_STAGE_BYTES = (TILE_M + TILE_N) / BOX * BOX_BYTES,
    ACC_PITCH = TILE_N + VEC, /* padded against bank conflicts among a warp's rows */
    ACC_BYTES = TILE_M * ACC_PITCH * 4,
  };

  /* The staged accumulators reuse the pipeline's buffers. The peers' split-K partials come after both, as
   * they may arrive while the mainloop still runs. */
  __host__ __device__ static int partials_offset(const GemmParams &params) {
    return params.pipe_stages * PIPE_STAGE_BYTES > ACC_BYTES ? params.pipe_stages * PIPE_STAGE_BYTES
                                                             : ACC_BYTES;
  }
  static size_t shared_bytes(const GemmParams &params) {
    return partials_offset(params) + (params.cluster_splits > 1 ? ACC_BYTES : 0);
  }
};

using SmallTiles = Tiling<64, 64, 2>;
using MediumTiles = Tiling<128, 128, 2>;
using BroadTiles = Tiling<128, 192, 1>;
using LargeTiles = Tiling<128, 256, 1>;

/* There are two kinds of split-K. Cluster split-K reduces over DSMEM, which is fast but limited to eight
 * blocks. Global split-K writes partials to memory (epilogue/split_k.cuh), for a wgrad of few weights over
 * many rows. */
struct TileChoice {
  enum { SMALL, MEDIUM, BROAD, LARGE } size;
  int pipe_bytes;
  bool multicast = false;
  int cluster_splits = 1, global_splits = 1;

  /* For plan_describe: "64x64-split". */
  std::string name() const;
};

/* What the epilogue writes: a forward's output in either type, dx, or weights. Broad and large tiles run in
 * persistent.cu, for bf16 operands and a bf16 result. Everything else runs in gemm.cu. */
enum EpilogueKind { EPILOGUE_BF16, EPILOGUE_FP32, EPILOGUE_DGRAD, EPILOGUE_WGRAD };
inline EpilogueKind epilogue_storing(dt_type type) { return type == DT_BF16 ? EPILOGUE_BF16 : EPILOGUE_FP32; }

TileChoice choose_tiles(const Device &device, dt_type type, int m, int n, int k, EpilogueKind epilogue);
