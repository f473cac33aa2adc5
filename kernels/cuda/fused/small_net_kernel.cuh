/* A megakernel for a small convolutional net, which is launch-bound. One block, or two, runs a row through
 * all of it, forward, loss and backward, in fp32 shared memory. A second kernel reduces the blocks'
 * gradients, as in split-K.
 *
 * The host lays that memory out and precomputes every index into tables, so the kernel knows neither windows
 * nor convolutions: only indirect GEMMs and pools. Offsets count 4-byte words from the memory's start. */
#pragma once

#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/ops/loss.cuh"
#include "kernels/cuda/ops/pool.cuh"

enum { SMALL_NET_WARPS = 20, SMALL_NET_THREADS = 32 * SMALL_NET_WARPS, SMALL_NET_STAGES = 16 };

/* sums[m][n] = the sum over k of the floats at rows[m] + terms[k].x and at terms[k].y + n * n_step. These
 * four count bytes. With the right tables this is any weighted stage's forward, dgrad or wgrad.
 *
 * A warp takes a tile of TILE_ROWS by a Vec8, and one split of k (split-K). */
struct alignas(16) TableGemm {
  enum { TILE_ROWS = 32 };
  int rows, terms; /* padded to whole tiles and Vec8s of k, and in the order in which lanes read them */
  int n_step;
  int m, n, steps;        /* k in Vec8s */
  int sums, splits;       /* [splits][m][n] */
  FastDivmod tiles, vecs; /* of all the gemm, and of n */
};

/* For each pixel, `count` links to pixels of another tensor: pixel << 8 | tap. Spare links change nothing. */
struct Links {
  int table, count;
};

/* A second copy of an image, for a convolution: a plane for each channel with a border of zeros, so that
 * GEMMs check no bounds. */
struct Planes {
  int places; /* a table of where each pixel lies in the first plane; 0 for no copy */
  int plane;
};

/* One row of a tensor, and then a pixel of zeros. In backward, its dy takes the values' place. */
struct alignas(16) SmallTensor {
  int values;
  int vecs, channels;
  FastDivmod pixel_vecs;
  Planes value_planes, dy_planes;
};

struct SmallStage {
  SmallTensor out;
  stage_kind kind;
  bool weighted;
  activation function;
  Dropout dropout; /* without its step */

  /* A pool. */
  Links cells, windows;
  float share;
  int choices;
  uint32_t pool_tag;

  /* A weighted stage. The k of `forward`, and the m of `wgrad`, are a window's values and then a 1, whose
   * weight is the bias. */
  TableGemm forward, dgrad, wgrad;
  int gradients; /* a table of where output channel 0's gradient lies for each of these, */
  int pitch;     /* and how far on the next channel's does */
};

/* The wgrads of one block. Where SMs are spare, two blocks take a row: each runs forward, and the dgrads that
 * its share needs. */
struct WgradShare {
  Span stages, parameters;
};

struct SmallNet {
  /* The memory's first words: the SmallStages, then tables. The rest starts as zero. */
  const uint4 *constants;
  int constant_words, words;
  int stages;
  SmallTensor input; /* only its planes are stored */
  int targets;
  /* A table with an int2 for each Vec8 of the parameters: where it lies, and its values' distance. */
  int parameter_map;
  int to_gradient; /* from a parameter to its gradient */
  Loss loss;
  bool precise;   /* 3xTF32 GEMMs; else plain tf32 */
  SplitK split_k; /* a partial for each blockIdx.x */
  WgradShare shares[2];
  int share_count;

  __device__ WgradShare share() const { return blockIdx.y ? shares[1] : shares[0]; }
};

/* What a step reads and writes in global memory, beside the partials. */
struct SmallStep {
  Weights weights;
  Tensor input, targets;
  const step_args *step;
  float *row_losses;
  bool just_gathered; /* by the kernel before this one */
};

dt_status small_net_launch(const Stream &stream, const SmallNet &net, const SmallStep &step);
