/* Convolutions of at most 64 channels in bf16, plain or transposed, as implicit GEMMs by mma.sync.
 *
 * These are bound by memory, and would fill a small part of hopper/'s tiles. So nothing of an image passes
 * through shared memory: a lane's 16-byte load, one Vec8 of one tap, is its fragment (core/mma.cuh), and L1
 * serves the taps' overlap. A warp works alone, on 32 pixels by 32 channels by a *step* of four such Vec8s.
 */
#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/epilogue/specialize.cuh"
#include "kernels/cuda/epilogue/split_k.cuh"
#include "kernels/cuda/fused/fused.cuh"
#include "kernels/cuda/hopper/patch.cuh"
#include "kernels/cuda/ops/bias.cuh"

#include <algorithm>

namespace {

enum { SIDE = 32, WARPS = BLOCK_THREADS / 32, BLOCKS_PER_SM = 2, MOST_CHANNELS = 64, MOST_STEPS = 18 };

/* The GEMM's gathered operand: target pixels by the taps' Vec8s of `source`. */
template <bool DGRAD>
struct Gathered {
  Im2colMap<DGRAD> map;
  Tensor source;
  FastDivmod tap_vecs, window_width;
  int steps;

  Gathered(const WindowGeometry &geometry, const Tensor &source)
      : map(geometry, source.rows), source(source), tap_vecs(source.channel_pitch / VEC),
        window_width(geometry.x.size), steps(divide_up(geometry.taps() * source.channel_pitch, int(SIDE))) {}

  /* A lane's Vec8 of a step: its shift counts Vec8s. Past the last tap, no anchor has its mask. */
  __device__ Tap column(int step) const {
    const auto [index, vec] = tap_vecs.divmod(4 * step + threadIdx.x % 4);
    const auto [down, across] = window_width.divmod(index);
    if (down >= map.geometry.y.size) return {0, ~0u};
    const Tap tap = map.tap(down, across);
    return {tap.shift * tap_vecs.value + vec, tap.mask};
  }

  /* Those of a lane's pixels, first + g + 8 i, and likewise in Vec8s. */
  __device__ void find_anchors(int first, Anchor (&anchors)[4]) const {
    const Anchor own = map.anchor(first + threadIdx.x % 32);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int lane = threadIdx.x % 32 / 4 + 8 * i;
      anchors[i] = {__shfl_sync(~0u, own.pixel, lane) * tap_vecs.value, __shfl_sync(~0u, own.mask, lane)};
    }
  }

  __device__ uint4 load(Anchor anchor, Tap tap) const {
    return (anchor.mask & tap.mask) == tap.mask
               ? static_cast<const uint4 *>(source.data)[anchor.pixel + tap.shift]
               : uint4{};
  }
};

/* Fills the B fragments, [groups of 32 target channels][steps][4 MMAs][lanes]. MMA j's column 2 t + e is the
 * group's channel 8 t + 2 j + e, so that a lane's sums for a pixel are one Vec8. */
template <bool DGRAD>
__device__ void stage_weights(const Gathered<DGRAD> &a, const uint16_t *weights, WeightLayout place,
                              int count, uint4 *fragments) {
  for (int at = threadIdx.x; at < count; at += BLOCK_THREADS) {
    const int g = at % 32 / 4, j = at / 32 % 4, step = at / 128 % a.steps, group = at / 128 / a.steps;
    const int target = group * SIDE + g / 2 * VEC + 2 * j + g % 2;
    const FastDivmod::Result k = a.tap_vecs.divmod(4 * step + at % 4);
    auto value = [&](int i) -> uint32_t {
      const int source = k.remainder * VEC + i, out = DGRAD ? source : target, in = DGRAD ? target : source;
      const bool exists = k.quotient < a.map.geometry.taps() && out < place.rows && in < place.channel_pitch;
      return exists ? weights[out * place.pitch + k.quotient * place.channel_pitch + in] : 0;
    };
    auto pair = [&](int i) { return value(i) | value(i + 1) << 16; };
    fragments[at] = {pair(0), pair(2), pair(4), pair(6)};
  }
  __syncthreads();
}

/* A convolution's forward, or its dgrad. */
template <bool DGRAD, class Epilogue>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    narrow_conv_kernel(Gathered<DGRAD> a, const uint16_t *weights, WeightLayout place, Epilogue epilogue) {
  extern __shared__ uint4 fragments[];
  const int lane = threadIdx.x % 32, groups = divide_up<int>(epilogue.out.channel_pitch, SIDE);
  await_previous_kernel();
  stage_weights(a, weights, place, groups * a.steps * 128, fragments);

#pragma unroll 1
  for (int first = (blockIdx.x * WARPS + uniform_warp()) * SIDE; first < a.map.targets;
       first += gridDim.x * WARPS * SIDE) {
    Anchor anchors[4];
    a.find_anchors(first, anchors);
#pragma unroll 1
    for (int group = 0; group < groups; group++) {
      float sums[2][4][4] = {}; /* [16 pixels][MMA] */
#pragma unroll 2
      for (int step = 0; step < a.steps; step++) {
        const Tap tap = a.column(step);
        const uint4 pixels[] = {a.load(anchors[0], tap), a.load(anchors[1], tap), a.load(anchors[2], tap),
                                a.load(anchors[3], tap)};
#pragma unroll
        for (int j = 0; j < 4; j++) {
          const uint4 b = fragments[((group * a.steps + step) * 4 + j) * 32 + lane];
          mma_vec8(sums[0][j], pixels[0], pixels[1], b);
          mma_vec8(sums[1][j], pixels[2], pixels[3], b);
        }
      }

      const int channel = group * SIDE + lane % 4 * VEC, pitch = epilogue.out.channel_pitch;
      with_specialized<DT_BF16>(epilogue, [&](const Epilogue &folded) {
#pragma unroll
        for (int i = 0; i < 4; i++) {
          const int pixel = first + lane / 4 + 8 * i;
          const FastDivmod::Result place_in_rows = a.map.pixels.divmod(pixel);
          Vec8 v;
#pragma unroll
          for (int c = 0; c < VEC; c++) v[c] = sums[i / 2][c / 2][i % 2 * 2 + c % 2];
          if (pixel < a.map.targets && channel < pitch)
            folded.store({place_in_rows.quotient, place_in_rows.remainder, channel}, v);
        }
      });
      __syncwarp();
    }
  }
}

/* Turns Vec8s of pixels g and g + 8 into fragments whose k is those 16 pixels. Row g of fragment j is then
 * value 2 j + g % 2 of the Vec8s that the lanes with t = g / 2 had. */
__device__ void transpose_pixels(uint4 early, uint4 late, uint2 (&fragments)[4]) {
  fragments[0] = {transpose_8x8(early.x), transpose_8x8(late.x)};
  fragments[1] = {transpose_8x8(early.y), transpose_8x8(late.y)};
  fragments[2] = {transpose_8x8(early.z), transpose_8x8(late.z)};
  fragments[3] = {transpose_8x8(early.w), transpose_8x8(late.w)};
}

/* dw = dy' im2col(x). A warp has one step by one group of dy's channels, in one of split-K's partials. */
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    narrow_wgrad_kernel(Gathered<false> x, Tensor dy, WeightLayout place, SplitK split_k) {
  const int lane = threadIdx.x % 32, g = lane / 4, t = lane % 4, item = blockIdx.x * WARPS + uniform_warp();
  const int groups = divide_up<int>(place.rows, SIDE), dy_vecs = place.rows / VEC;
  const int step = item % x.steps, group = item / x.steps % groups, split = item / x.steps / groups;
  const Tap tap = x.column(step);
  await_previous_kernel();
  if (split >= split_k.count) return;

  float sums[2][4][4] = {}; /* [dy's fragments 2 m and 2 m + 1][x's fragment] */
#pragma unroll 1
  for (int first = split * SIDE; first < x.map.targets; first += split_k.count * SIDE) {
    Anchor anchors[4];
    uint4 xs[4], dys[4];
    x.find_anchors(first, anchors);
#pragma unroll
    for (int i = 0; i < 4; i++) {
      const int pixel = first + g + 8 * i, vec = 4 * group + t;
      xs[i] = x.load(anchors[i], tap);
      dys[i] = pixel < x.map.targets && vec < dy_vecs
                   ? static_cast<const uint4 *>(dy.data)[pixel * dy_vecs + vec]
                   : uint4{};
    }
#pragma unroll
    for (int half = 0; half < 2; half++) {
      uint2 a[4], b[4];
      transpose_pixels(dys[2 * half], dys[2 * half + 1], a);
      transpose_pixels(xs[2 * half], xs[2 * half + 1], b);
#pragma unroll
      for (int j = 0; j < 4; j++)
        mma_bf16(sums[0][j], a[0], a[1], b[j]), mma_bf16(sums[1][j], a[2], a[3], b[j]);
    }
  }

  /* A lane has its own Vec8 of the step again, for four of dy's channels. */
  const FastDivmod::Result k = x.tap_vecs.divmod(4 * step + t);
  float *partial = split_k.values + size_t(split) * split_k.size + k.quotient * place.channel_pitch;
#pragma unroll
  for (int i = 0; i < 4; i++)
#pragma unroll
    for (int c = 0; c < VEC; c++) {
      const int out = group * SIDE + g / 2 * VEC + 2 * i + g % 2, in = k.remainder * VEC + c;
      if (k.quotient < x.map.geometry.taps() && out < place.rows && in < place.channel_pitch)
        partial[out * place.pitch + in] = sums[i / 2][c / 2][i % 2 * 2 + c % 2];
    }
}

/* A transposed convolution swaps forward and dgrad, and x and dy in wgrad. */
class NarrowConv : public Layer {
public:
  NarrowConv(Plan &plan, int index)
      : index(index), is_transposed(plan.stages[index].kind == STAGE_UPCONV),
        geometry(stage_of_matrix(&plan.stages[index])), place(plan.places[index]) {
    plan.note("conv-narrow");
    if (!plan.trains(index)) return;
    const Gathered<false> x(geometry,
                            shaped(stage_of_matrix(&plan.stages[index]).in, plan.spec.rows, plan.type));
    partial_warps = x.steps * divide_up<int>(place.rows, SIDE);
    const int splits = std::clamp(plan.device->sm_count * BLOCKS_PER_SM * WARPS / partial_warps, 1,
                                  divide_up<int>(x.map.targets, SIDE));
    const int size = place.rows * place.pitch;
    split_k = {plan.allocate<float>(size_t(splits) * size), splits, size, place.weights};
    bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.dy[index]));
  }

  dt_status forward(const Context &context) override {
    const ForwardEpilogue epilogue = context.forward_epilogue(index);
    return is_transposed ? run<true>(context, context.x(index), epilogue)
                         : run<false>(context, context.x(index), epilogue);
  }

  dt_status dgrad(const Context &context) override {
    const BackwardEpilogue epilogue = context.dgrad_epilogue(index);
    return is_transposed ? run<false>(context, context.dy(index), epilogue)
                         : run<true>(context, context.dy(index), epilogue);
  }

  dt_status wgrad(const Context &context) override {
    const Tensor &x = context.x(index), &dy = context.dy(index);
    const UpdateEpilogue epilogue = context.wgrad_epilogue(index);
    DT_TRY(launch(context.stream, grid_over(size_t(split_k.count) * partial_warps * 32), narrow_wgrad_kernel,
                  Gathered<false>(geometry, is_transposed ? dy : x), is_transposed ? x : dy, place, split_k));
    DT_TRY(split_k_reduce(context.stream, split_k, epilogue));
    return stage_has_bias(&context.plan.stages[index])
               ? bias_gradient(context.stream, dy, bias_scratch, epilogue)
               : DT_OK;
  }

private:
  template <bool DGRAD, class Epilogue>
  dt_status run(const Context &context, const Tensor &source, const Epilogue &epilogue) const {
    const Gathered<DGRAD> a(geometry, source);
    const int blocks = std::min(divide_up<int>(a.map.targets, WARPS * SIDE),
                                context.stream.device->sm_count * BLOCKS_PER_SM);
    const size_t shared_bytes =
        sizeof(uint4) * 128 * a.steps * divide_up<int>(epilogue.out.channel_pitch, SIDE);
    return launch(context.stream, {unsigned(blocks), BLOCK_THREADS, shared_bytes},
                  narrow_conv_kernel<DGRAD, Epilogue>, a,
                  static_cast<const uint16_t *>(context.plan.weights.operand.address(place.weights)), place,
                  epilogue);
  }

  int index;
  bool is_transposed;
  WindowGeometry geometry;
  WeightLayout place;
  int partial_warps = 0;
  SplitK split_k = {};
  float *bias_scratch = nullptr;
};

/* Vec8s are indexed by an int. */
bool supports(const Plan &plan, int index) {
  const stage s = stage_of_matrix(&plan.stages[index]);
  const bool is_wanted = plan.spec.gather.is_sequence || plan.stages[index].kind == STAGE_UPCONV;
  if (!is_wanted || !stage_is_plain_conv(&s) || plan.type != DT_BF16) return false;
  const Tensor x = shaped(s.in, plan.max_rows(), plan.type), y = shaped(s.out, plan.max_rows(), plan.type);
  const int channels = std::max(x.channel_pitch, y.channel_pitch);
  return channels <= MOST_CHANNELS && std::max(s.window.height, s.window.width) < X_MASK_SHIFT &&
         s.window.height * s.window.width * channels <= MOST_STEPS * SIDE &&
         std::max(x.size(), y.size()) / VEC >> 30 == 0;
}

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<NarrowConv>(plan, stage); }

} // namespace

const FastPath narrow_conv_path = {supports, make};
