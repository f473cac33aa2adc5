/* How a product is cut into tiles, each one block's work. The choice follows from the shapes and the GPU
 * alone. */
#pragma once

#include "kernels/cuda/hopper/ptx.cuh"
#include "kernels/cuda/tensor.cuh"

#include <string>

enum { WORKERS = 256, MOST_STAGES = 8 };

/* c[m][n] = a[m][k] b[k][n]. The grid is (columns of tiles, rows of tiles, split). */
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
    PITCH = WIDTH + OCTET, /* of the sums: the padding spreads the rows that a warp writes over the banks */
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
using LargeTiles = Tiling<128, 256, 1>;

struct TileChoice {
  enum { SMALL, MEDIUM, LARGE } size;
  int split;
  bool paired;
  int ring_bytes;

  /* For plan_describe: "64x64-split". */
  std::string name() const;
};

/* Large tiles that end in bf16 values run in persistent.cu, and all others in product.cu. */
enum ProductEnd { ENDS_IN_BF16, ENDS_IN_FP32, ENDS_IN_GRADIENT };

TileChoice choose_tiles(const Device &device, int m, int n, int k, ProductEnd end);

/* False for few weights and many rows: a gradient's tiles do not split k, and would leave the GPU idle. */
bool tiles_suit_gradient(const Device &device, int m, int n, int k);
