/* The wgrad of narrow_conv.cuh. Its K is the pixels, so both operands are transposed in registers. */
#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/fused/narrow_conv.cuh"

namespace narrow {
namespace {

/* Turns Vec8s of pixels g and g + 8 into fragments whose k is those 16 pixels. Row g of fragment j is then
 * value 2 j + g % 2 of the Vec8s that the lanes with t = g / 2 had. */
__device__ void transpose_pixels(uint4 early, uint4 late, uint2 (&fragments)[4]) {
  fragments[0] = {transpose_8x8(early.x), transpose_8x8(late.x)};
  fragments[1] = {transpose_8x8(early.y), transpose_8x8(late.y)};
  fragments[2] = {transpose_8x8(early.z), transpose_8x8(late.z)};
  fragments[3] = {transpose_8x8(early.w), transpose_8x8(late.w)};
}

/* A warp has one step by all of dy's channels, in one of split-K's partials. */
template <int GROUPS>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    narrow_wgrad_kernel(Gathered x, Slices x_slices, Slices dy, WeightLayout place, SplitK split_k) {
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, item = blockIdx.x * WARPS + uniform_warp();
  const int dy_vecs = place.rows / VEC, step = item % x.steps, split = item / x.steps;
  const Tap tap = x.column(step);
  await_previous_kernel();
  if (split >= split_k.count) return;

  float sums[GROUPS][2][4][4] = {}; /* [group][dy's fragments 2 m and 2 m + 1][x's fragment] */
#pragma unroll 1
  for (int tile = split; tile < x.tiles(); tile += split_k.count) {
    if (step == 0) x_slices.prefetch(tile + 2 * split_k.count), dy.prefetch(tile + 2 * split_k.count);
    Anchor anchors[4];
    uint4 xs[4], dys[GROUPS][4];
#pragma unroll
    for (int i = 0; i < 4 * GROUPS; i++) {
      const int pixel = tile * SIDE + g + 8 * (i % 4), vec = i / 4 * 4 + t;
      dys[i / 4][i % 4] = pixel < x.map.targets && vec < dy_vecs ? dy.vecs[pixel * dy_vecs + vec] : uint4{};
    }
    x.find_anchors(tile * SIDE, anchors);
#pragma unroll
    for (int i = 0; i < 4; i++) xs[i] = x.load(anchors[i], tap);
#pragma unroll
    for (int half = 0; half < 2; half++) {
      uint2 a[4], b[4];
      transpose_pixels(xs[2 * half], xs[2 * half + 1], b);
#pragma unroll
      for (int group = 0; group < GROUPS; group++) {
        transpose_pixels(dys[group][2 * half], dys[group][2 * half + 1], a);
#pragma unroll
        for (int j = 0; j < 4; j++)
          mma_bf16(sums[group][0][j], a[0], a[1], b[j]), mma_bf16(sums[group][1][j], a[2], a[3], b[j]);
      }
    }
  }

  /* A lane has its own Vec8 of the step again, for four of a group's channels. */
  const FastDivmod::Result k = x.tap_vecs.divmod(4 * step + t);
  float *partial = split_k.values + size_t(split) * split_k.size + k.quotient * place.channel_pitch;
#pragma unroll
  for (int n = 0; n < 4 * GROUPS; n++)
#pragma unroll
    for (int c = 0; c < VEC; c++) {
      const int i = n % 4, out = n / 4 * SIDE + g / 2 * VEC + 2 * i + g % 2, in = k.remainder * VEC + c;
      if (k.quotient < x.map.geometry.taps() && out < place.rows && in < place.channel_pitch)
        partial[out * place.pitch + in] = sums[n / 4][i / 2][c / 2][i % 2 * 2 + c % 2];
    }
}

} // namespace

dt_status wgrad_partials(const Stream &stream, const Gathered &x, const Tensor &dy, const WeightLayout &place,
                         const SplitK &split_k) {
  return launch(stream, grid_over(size_t(split_k.count) * x.steps * 32),
                place.rows > SIDE ? narrow_wgrad_kernel<2> : narrow_wgrad_kernel<1>, x,
                Slices(x.source, x.tiles()), Slices(dy, x.tiles()), place, split_k);
}

} // namespace narrow
