/* A small convolutional net is bound by launches, not by work. So one block carries a row through all of it,
 * forward, loss and backward, in shared memory and in fp32. A second kernel adds up the blocks' gradients.
 *
 * The host lays that memory out and works out every index that it can. Offsets count 4-byte words from the
 * memory's start. */
#pragma once

#include "kernels/cuda/image/parts.cuh"
#include "kernels/cuda/image/pool.cuh"
#include "kernels/cuda/loss.cuh"
#include "kernels/placement.h"

enum { SMALL_NET_THREADS = 640, SMALL_NET_STAGES = 16, SMALL_TILE_ROWS = 4 };

/* sums[m][n] = the sum over k of word[rows[m] + terms[k].x] * word[terms[k].y + n]. With the right tables
 * this is a convolution's forward, its backward or its gradient.
 *
 * A *tile* is SMALL_TILE_ROWS of m by an octet of n. Between 4 and 32 lanes of a warp share its k. */
struct TableProduct {
  int rows, terms; /* the tables: an int for each m, and an int2 for each k */
  int m, k;
  Divisor tiles_down;
  int tiles;
  int warp_tiles_log2; /* 32 lanes over those that share a tile */
};

/* An image with a plane for each channel and a border of zeros, so that products check no bounds and a warp
 * reads neighbouring words. */
struct Planes {
  int origin; /* of pixel (0, 0) in the first */
  int plane, down, across;

  __host__ __device__ int at(Point p) const { return origin + p.y * down + p.x * across; }
};

/* The k of `forward`, and the m of `gradient`, are a window's values and then a 1, whose weight is the bias.
 */
struct SmallConv {
  TableProduct forward, backward, gradient;
  Planes input, errors;
  int columns; /* for each k, an int2: where output channel 0's parameter lies, and how far on the next one's
                */
  int turned;  /* the parameters as [k][output channel] */
};

/* One row of a tensor. */
struct SmallTensor {
  int values; /* on the way back, its errors take their place */
  int pixels, channels, channel_pitch;
  Raster raster;
};

struct SmallStage {
  SmallTensor in, out;
  Pooling operation; /* the kind of any stage, and the rest of a pool */
  activation kind;
  Dropout dropout;            /* without its step, */
  Draws draws;                /* like these, for a stochastic pool */
  int choices;                /* of a pool that chooses */
  int weights, biases, pitch; /* the first two count from the first parameter */
  SmallConv conv;
};

struct SmallNet {
  const uint4
      *constants; /* the memory's first words: the SmallStages, then tables. The rest starts as zero */
  int constant_words, words;
  int stages;
  int parameters, gradients, targets;
  Loss loss;
  Parts parts; /* one for each block */
  int *stamps;
};

/* What a step reads and writes in global memory, beside the parts. */
struct SmallStep {
  Weights weights;
  Tensor input, targets;
  const step_args *step;
  float *row_losses;
};

dt_status small_net_rows(const Lane &lane, const SmallNet &net, const SmallStep &step);
