/* Squares are summed in double: a gradient that needs clipping may overflow a float when squared. The Gram
 * matrices are floats, so a row of x or dy with a norm past 1e19 overflows them. */
#include "kernels/cuda/epilogue/clip.cuh"

#include "kernels/cuda/core/mma.cuh"

namespace {

enum { GRAM_TILE = 16, GRAM_THREADS = 512, GRAM_WARPS = GRAM_THREADS / 32, IN_FLIGHT = 4 };

__global__ void __launch_bounds__(BLOCK_THREADS)
    partial_norms_kernel(Array gradients, SpanTable spans, float *norms) {
  await_previous_kernel();
  double sum = 0.;
#pragma unroll 2
  for (int n = blockIdx.x; n < spans.count; n += CLIP_BLOCKS) {
    const size_t at = spans.each[n].first + threadIdx.x * VEC;
    const Vec8 gradient = at < spans.each[n].end ? gradients.load(at) : Vec8{};
#pragma unroll
    for (int i = 0; i < VEC; i++) sum += double(gradient[i]) * gradient[i];
  }
  sum = block_sum(sum);
  if (threadIdx.x == 0) norms[blockIdx.x] = float(sqrt(sum));
}

/* This warp's split-K partial of the block's tile of a Gram matrix, as two MMAs' sums for each lane. */
__device__ void gram_partial(const Tensor &rows, float4 (&partial)[2][32]) {
  const int lane = threadIdx.x % 32, vecs = rows.pitch() / VEC;
  float sums[2][4] = {};
  for (int first = uniform_warp() * 4; first < vecs; first += IN_FLIGHT * GRAM_WARPS * 4) {
    uint4 loaded[IN_FLIGHT][4]; /* the tile's two halves down, and its two across */
#pragma unroll
    for (int i = 0; i < IN_FLIGHT * 4; i++) {
      const int row = (i % 4 < 2 ? blockIdx.y : blockIdx.x) * GRAM_TILE + i % 2 * 8 + lane / 4;
      const int vec = first + i / 4 * GRAM_WARPS * 4 + lane % 4;
      loaded[i / 4][i % 4] = row < rows.rows && vec < vecs
                                 ? static_cast<const uint4 *>(rows.data)[size_t(row) * vecs + vec]
                                 : uint4{};
    }
#pragma unroll
    for (const auto &four : loaded)
      mma_vec8(sums[0], four[0], four[1], four[2]), mma_vec8(sums[1], four[0], four[1], four[3]);
  }
#pragma unroll
  for (int i = 0; i < 2; i++) partial[i][lane] = {sums[i][0], sums[i][1], sums[i][2], sums[i][3]};
}

/* A block for each tile. The matrices are symmetric, so a tile above the diagonal counts for two. A bias is a
 * weight whose input is 1. */
__global__ void __launch_bounds__(GRAM_THREADS)
    gram_norms_kernel(Tensor x, Tensor dy, float bias_input, float *norms) {
  __shared__ float4 of_x[GRAM_WARPS][2][32], of_dy[GRAM_WARPS][2][32];
  await_previous_kernel();
  if (blockIdx.x < blockIdx.y) return;
  gram_partial(x, of_x[threadIdx.x / 32]);
  gram_partial(dy, of_dy[threadIdx.x / 32]);
  __syncthreads();
  float inputs = bias_input, errors = 0.f;
  for (int warp = 0; warp < GRAM_WARPS && threadIdx.x < GRAM_TILE * GRAM_TILE; warp++) {
    inputs += reinterpret_cast<const float *>(of_x[warp])[threadIdx.x];
    errors += reinterpret_cast<const float *>(of_dy[warp])[threadIdx.x];
  }
  const double sum = block_sum<GRAM_THREADS>(double(inputs) * errors) * (blockIdx.x == blockIdx.y ? 1 : 2);
  if (threadIdx.x == 0)
    norms[blockIdx.x * (blockIdx.x + 1) / 2 + blockIdx.y] = float(copysign(sqrt(fabs(sum)), sum));
}

/* A norm that is NaN gives such a scale, which ends the run: the gradient itself may be finite, and must not
 * pass unclipped. */
__global__ void __launch_bounds__(BLOCK_THREADS)
    clip_scale_kernel(const float *norms, int count, float clip, float *scale) {
  await_previous_kernel();
  double sum = 0.;
  for (int i = threadIdx.x; i < count; i += BLOCK_THREADS) sum += double(norms[i]) * fabsf(norms[i]);
  sum = block_sum(sum);
  if (threadIdx.x == 0) *scale = isnan(sum) ? NAN : float(fmin(1., clip / (sqrt(fmax(sum, 0.)) + 1e-6)));
}

} // namespace

dt_status clip_partial_norms(const Stream &stream, Array gradients, SpanTable spans, float *norms) {
  return launch(stream, {CLIP_BLOCKS, BLOCK_THREADS}, partial_norms_kernel, gradients, spans, norms);
}

dt_status clip_gram_norms(const Stream &stream, const Tensor &x, const Tensor &dy, bool has_bias,
                          float *norms) {
  const unsigned tiles = divide_up<int>(x.rows, GRAM_TILE);
  return launch(stream, {{tiles, tiles}, GRAM_THREADS}, gram_norms_kernel, x, dy, has_bias, norms);
}

int clip_gram_norm_count(int rows) {
  const int tiles = divide_up<int>(rows, GRAM_TILE);
  return tiles * (tiles + 1) / 2;
}

/* The tiles read 2 bytes of L2 for every 16 of rows^2 (in + out), where a stored gradient moves 12 bytes of
 * DRAM for each weight. A small stage's wgrad gains more by running beside the dgrads. */
bool clip_grams_are_faster(int rows, const WeightLayout &place) {
  const double weights = double(place.rows) * place.pitch;
  return weights >= 1 << 19 && double(rows) * rows * (place.rows + place.pitch) <= 64 * weights;
}

dt_status clip_find_scale(const Stream &stream, const float *norms, int count, float clip, float *scale) {
  return launch(stream, {1, BLOCK_THREADS}, clip_scale_kernel, norms, count, clip, scale);
}
