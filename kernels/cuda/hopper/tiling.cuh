/* How a product is cut into tiles, each one block's work. The choice follows from the shapes and the GPU
 * alone. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"
#include "kernels/cuda/hopper/wgmma.cuh"

#include <string>

enum { WORKERS = 256, MOST_STAGES = 8 };

/* c[m][n] = a[m][k] b[k][n]. The grid is (columns of tiles, rows of tiles, stretches of k). */
struct TileJob {
  int m, n, k;
  int stages, split;
  bool paired;
};

template <int HEIGHT_, int WIDTH_, int BLOCKS_>
struct Tiling {
  enum : int {
    HEIGHT = HEIGHT_, /* a warpgroup for each 64 rows */
    WIDTH = WIDTH_,
    BLOCKS = BLOCKS_, /* that fit in a multiprocessor's registers */
    STAGE_BYTES = (HEIGHT + WIDTH) / BOX * BOX_BYTES,
    PITCH = WIDTH + VEC, /* of the sums: the padding spreads the rows that a warp writes over the banks */
    SUMS_BYTES = HEIGHT * PITCH * 4,
  };

  /* The sums overwrite the ring. A split's inbox comes after both, as it may be written while the ring is in
   * use. */
  __host__ __device__ static int inbox_offset(const TileJob &job) {
    return job.stages * STAGE_BYTES > SUMS_BYTES ? job.stages * STAGE_BYTES : SUMS_BYTES;
  }
  static size_t shared_bytes(const TileJob &job) {
    return SWIZZLE_BYTES + inbox_offset(job) + (job.split > 1 ? SUMS_BYTES : 0);
  }
};

using SmallTiles = Tiling<64, 64, 2>;
using MediumTiles = Tiling<128, 128, 2>;
using BroadTiles = Tiling<128, 192, 1>;
using LargeTiles = Tiling<128, 256, 1>;

/* There are two ways to cut k. A split is added up within its cluster, which is quick but has at most eight
 * blocks. SplitK go through memory (parts.cuh), and are for a gradient of few weights over many rows. */
struct TileChoice {
  enum { SMALL, MEDIUM, BROAD, LARGE } size;
  int ring_bytes;
  bool paired = false;
  int split = 1, parts = 1;

  /* For plan_describe: "64x64-split". */
  std::string name() const;
};

/* Broad and large tiles are for bf16. Those that end in bf16 values run in persistent.cu, and all others in
 * product.cu. */
enum GemmEnd { ENDS_IN_BF16, ENDS_IN_FP32, ENDS_IN_GRADIENT };
inline GemmEnd ends_in(dt_type type) { return type == DT_BF16 ? ENDS_IN_BF16 : ENDS_IN_FP32; }

TileChoice choose_tiles(const Device &device, dt_type type, int m, int n, int k, GemmEnd end);
