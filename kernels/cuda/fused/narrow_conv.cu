/* The forward and dgrad of narrow_conv.cuh, and its layer. */
#include "kernels/cuda/fused/narrow_conv.cuh"

#include "kernels/cuda/core/mma.cuh"
#include "kernels/cuda/epilogue/specialize.cuh"
#include "kernels/cuda/fused/fused.cuh"
#include "kernels/cuda/ops/bias.cuh"

#include <algorithm>
#include <type_traits>

namespace narrow {
namespace {

enum { MOST_CHANNELS = 64, MOST_STEPS = 18 };

/* Forward and dgrad both run as a plain convolution, each of whose pixels stands for several of the target's:
 * its *phases*, side by side as channels (a sub-pixel convolution; Shi et al., 2016). A dgrad has a phase for
 * each step of its stride, and so multiplies none of the zeros between dy's pixels. More phases fill a group
 * where the target has few channels. This is one axis of that. */
struct PhasedAxis {
  Axis plain;
  FastDivmod phases;
  int taps, targets;               /* the layer's own */
  int first_tap, by_phase, by_tap; /* its tap = first_tap + by_phase phase + by_tap plain_tap */
  int first_target;                /* its target = first_target + phases plain_target + phase */

  /* A pixel spans so many of the layer's strides. */
  PhasedAxis(const Axis &axis, bool is_dgrad, int strides) : taps(axis.size) {
    const int stride = axis.stride.value, reach = divide_up(axis.size, stride);
    if (is_dgrad) {
      phases = stride * strides, targets = axis.in, first_target = -(axis.pad % stride);
      first_tap = stride * (reach - 1), by_phase = 1, by_tap = -stride;
      plain = {axis.out, 0, reach + strides - 1, reach - 1 - axis.pad / stride, strides, 1};
    } else {
      phases = strides, targets = axis.out, first_target = 0;
      first_tap = 0, by_phase = -stride, by_tap = 1;
      plain = {axis.in, 0, axis.size + stride * (strides - 1), axis.pad, stride * strides, 1};
    }
    plain.out = divide_up(targets - first_target, phases.value);
  }

  /* The layer's own tap, and its target, for those of the plain convolution. Each is -1 where there is none.
   */
  __device__ int tap(int plain_tap, int phase) const {
    return within(first_tap + by_phase * phase + by_tap * plain_tap, taps);
  }
  __device__ int target(int plain_target, int phase) const {
    return within(first_target + phases.value * plain_target + phase, targets);
  }

private:
  __device__ static int within(int i, int count) { return i >= 0 && i < count ? i : -1; }
};

struct Phased {
  PhasedAxis y, x;
  FastDivmod pitch; /* of the target's channels */

  Phased(const WindowGeometry &geometry, bool is_dgrad, int target_pitch)
      : y(geometry.y, is_dgrad, 1), x(geometry.x, is_dgrad, 1), pitch(target_pitch) {
    const PhasedAxis wider(geometry.x, is_dgrad, std::max(SIDE / channels(), 1));
    if (wider.plain.size < X_MASK_SHIFT) x = wider;
  }

  WindowGeometry plain() const {
    WindowGeometry geometry;
    geometry.y = y.plain, geometry.x = x.plain;
    return geometry;
  }
  __host__ __device__ int channels() const { return y.phases.value * x.phases.value * pitch.value; }
  __host__ __device__ int groups() const { return divide_up<int>(channels(), SIDE); }

  struct Channel {
    Point phase;
    int own;
    bool exists;
  };
  __device__ Channel channel(int plain_channel) const {
    const auto [phase, own] = pitch.divmod(plain_channel);
    const auto [down, across] = x.phases.divmod(phase);
    return {{down, across}, own, down < y.phases.value};
  }
};

struct Filter {
  const uint16_t *weights;
  WeightLayout place;
  bool is_dgrad;

  /* Fills the B fragments, [groups][steps][4 MMAs][lanes]. MMA j's column 2 t + e is the group's channel
   * 8 t + 2 j + e, so that a lane's sums for a pixel are one Vec8. */
  __device__ void stage(const Gathered &a, const Phased &phased, int groups, uint4 *fragments) const {
    const int g = threadIdx.x % 32 / 4, j = threadIdx.x / 32 % 4;
    const int sources = is_dgrad ? place.rows : place.channel_pitch,
              targets = is_dgrad ? place.channel_pitch : place.rows;
    const int by_source = is_dgrad ? place.pitch : 1, by_target = is_dgrad ? 1 : place.pitch;
    for (int group = 0; group < groups; group++) {
      const Phased::Channel target = phased.channel(group * SIDE + g / 2 * VEC + 2 * j + g % 2);
#pragma unroll 4
      for (int step = threadIdx.x / 128; step < a.steps; step += BLOCK_THREADS / 128) {
        const FastDivmod::Result k = a.tap_vecs.divmod(4 * step + threadIdx.x % 4),
                                 tap = a.window_width.divmod(k.quotient);
        const int down = phased.y.tap(tap.quotient, target.phase.y),
                  across = phased.x.tap(tap.remainder, target.phase.x);
        const bool exists = target.exists && target.own < targets && down >= 0 && across >= 0;
        const int first = (down * phased.x.taps + across) * place.channel_pitch + target.own * by_target;
        auto value = [&](int i) -> uint32_t {
          const int source = k.remainder * VEC + i;
          return exists && source < sources ? weights[first + source * by_source] : 0;
        };
        auto pair = [&](int i) { return value(i) | value(i + 1) << 16; };
        fragments[(group * a.steps + step) * 128 + threadIdx.x % 128] = {pair(0), pair(2), pair(4), pair(6)};
      }
    }
    __syncthreads();
  }
};

/* Hands a warp's sums for one group to the epilogue. `first` is the tile's first pixel. */
template <class Epilogue>
__device__ void store_group(const Gathered &a, const Phased &phased, int first, int group,
                            const float (&sums)[2][4][4], const Epilogue &epilogue) {
  const int lane = threadIdx.x % 32;
  const Phased::Channel channel = phased.channel(group * SIDE + lane % 4 * VEC);
  Coord coords[4];
  bool exists[4];
  typename Epilogue::Fetched fetched[4] = {};
#pragma unroll
  for (int i = 0; i < 4; i++) {
    const auto [row, within] = a.map.pixels.divmod(first + lane / 4 + 8 * i);
    const auto [down, across] = a.map.width.divmod(within);
    const int y = phased.y.target(down, channel.phase.y), x = phased.x.target(across, channel.phase.x);
    coords[i] = {row, y * phased.x.targets + x, channel.own};
    exists[i] = channel.exists && row < epilogue.out.rows && y >= 0 && x >= 0;
    if (exists[i]) fetched[i] = epilogue.fetch(coords[i]);
  }
#pragma unroll
  for (int i = 0; i < 4; i++) {
    Vec8 v;
#pragma unroll
    for (int c = 0; c < VEC; c++) v[c] = sums[i / 2][c / 2][i % 2 * 2 + c % 2];
    if (exists[i]) epilogue.store(coords[i], v, fetched[i]);
  }
}

/* A convolution's forward, or its dgrad. */
template <int GROUPS, class Epilogue>
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    narrow_conv_kernel(Gathered a, Phased phased, Filter filter, Slices source, Slices kept,
                       Epilogue epilogue) {
  extern __shared__ uint4 fragments[];
  const int lane = threadIdx.x % 32, groups = round_up(phased.groups(), GROUPS), round = gridDim.x * WARPS;
  if constexpr (std::is_same_v<Epilogue, BackwardEpilogue>) epilogue.out.type = epilogue.kept.type = DT_BF16;
  await_previous_kernel();
  filter.stage(a, phased, groups, fragments);

#pragma unroll 1
  for (int tile = blockIdx.x * WARPS + uniform_warp(); tile < a.tiles(); tile += round) {
    source.prefetch(tile + round), kept.prefetch(tile);
    Anchor anchors[4];
    a.find_anchors(tile * SIDE, anchors);
#pragma unroll 1
    for (int group = 0; group < groups; group += GROUPS) {
      float sums[GROUPS][2][4][4] = {}; /* [group][16 pixels][MMA] */
#pragma unroll 2
      for (int step = 0; step < a.steps; step++) {
        const Tap tap = a.column(step);
        const uint4 pixels[] = {a.load(anchors[0], tap), a.load(anchors[1], tap), a.load(anchors[2], tap),
                                a.load(anchors[3], tap)};
#pragma unroll
        for (int n = 0; n < 4 * GROUPS; n++) {
          const uint4 b = fragments[(((group + n / 4) * a.steps + step) * 4 + n % 4) * 32 + lane];
          mma_vec8(sums[n / 4][0][n % 4], pixels[0], pixels[1], b);
          mma_vec8(sums[n / 4][1][n % 4], pixels[2], pixels[3], b);
        }
      }
      with_specialized<DT_BF16>(epilogue, [&](const Epilogue &folded) {
#pragma unroll
        for (int n = 0; n < GROUPS; n++) store_group(a, phased, tile * SIDE, group + n, sums[n], folded);
      });
      __syncwarp();
    }
  }
}

size_t fragment_bytes(const Gathered &a, const Phased &phased) {
  return sizeof(uint4) * 128 * a.steps * (phased.groups() == 1 ? 1 : round_up(phased.groups(), 2));
}

/* What an epilogue reads besides its sums. */
Tensor kept_by(const ForwardEpilogue &) { return {}; }
Tensor kept_by(const BackwardEpilogue &epilogue) {
  Tensor kept = epilogue.out;
  kept.data = epilogue.kept.data;
  return epilogue.reads_kept() ? kept : Tensor{};
}

/* A transposed convolution swaps forward and dgrad, and x and dy in wgrad. */
class NarrowConv : public Layer {
public:
  NarrowConv(Plan &plan, int index)
      : index(index), is_transposed(plan.stages[index].kind == STAGE_UPCONV),
        geometry(stage_of_matrix(&plan.stages[index])), place(plan.places[index]) {
    plan.note("conv-narrow");
    if (!plan.trains(index)) return;
    const Gathered x(geometry, shaped(stage_of_matrix(&plan.stages[index]).in, plan.spec.rows, plan.type));
    const int splits = std::clamp(plan.device->sm_count * BLOCKS_PER_SM * WARPS / x.steps, 1, x.tiles());
    const int size = place.rows * place.pitch;
    split_k = {plan.allocate<float>(size_t(splits) * size), splits, size, place.weights};
    bias_scratch = plan.allocate<float>(bias_scratch_floats(plan.training.dy[index]));
  }

  dt_status forward(const Context &context) override {
    return run(context, is_transposed, context.x(index), context.forward_epilogue(index));
  }

  dt_status dgrad(const Context &context) override {
    return run(context, !is_transposed, context.dy(index), context.dgrad_epilogue(index));
  }

  dt_status wgrad(const Context &context) override {
    const Tensor &x = context.x(index), &dy = context.dy(index);
    const UpdateEpilogue epilogue = context.wgrad_epilogue(index);
    DT_TRY(wgrad_partials(context.stream, Gathered(geometry, is_transposed ? dy : x), is_transposed ? x : dy,
                          place, split_k));
    DT_TRY(split_k_reduce(context.stream, split_k, epilogue));
    return stage_has_bias(&context.plan.stages[index])
               ? bias_gradient(context.stream, dy, bias_scratch, epilogue)
               : DT_OK;
  }

private:
  template <class Epilogue>
  dt_status run(const Context &context, bool is_dgrad, const Tensor &source, const Epilogue &epilogue) const {
    const Phased phased(geometry, is_dgrad, epilogue.out.channel_pitch);
    const Gathered a(phased.plain(), source);
    const Filter filter = {static_cast<const uint16_t *>(context.plan.weights.operand.address(place.weights)),
                           place, is_dgrad};
    const int blocks =
        std::min(divide_up<int>(a.tiles(), WARPS), context.stream.device->sm_count * BLOCKS_PER_SM);
    return launch(context.stream, {unsigned(blocks), BLOCK_THREADS, fragment_bytes(a, phased)},
                  phased.groups() > 1 ? narrow_conv_kernel<2, Epilogue> : narrow_conv_kernel<1, Epilogue>, a,
                  phased, filter, Slices(source, a.tiles()), Slices(kept_by(epilogue), a.tiles()), epilogue);
  }

  int index;
  bool is_transposed;
  WindowGeometry geometry;
  WeightLayout place;
  SplitK split_k = {};
  float *bias_scratch = nullptr;
};

/* Past MOST_STEPS a layer is no longer bound by memory. Vec8s are indexed by an int. */
bool supports(const Plan &plan, int index) {
  const stage s = stage_of_matrix(&plan.stages[index]);
  const bool is_wanted = plan.spec.gather.is_sequence || plan.stages[index].kind == STAGE_UPCONV;
  if (!is_wanted || !stage_is_plain_conv(&s) || plan.type != DT_BF16) return false;
  const Tensor x = shaped(s.in, plan.max_rows(), plan.type), y = shaped(s.out, plan.max_rows(), plan.type);
  const int channels = std::max(x.channel_pitch, y.channel_pitch);
  auto fits = [&](bool is_dgrad) {
    const Phased phased(WindowGeometry(s), is_dgrad, (is_dgrad ? x : y).channel_pitch);
    return fragment_bytes(Gathered(phased.plain(), is_dgrad ? y : x), phased) <= plan.device->shared_bytes;
  };
  return channels <= MOST_CHANNELS && std::max(s.window.height, s.window.width) < X_MASK_SHIFT &&
         s.window.height * s.window.width * channels <= MOST_STEPS * SIDE &&
         std::max(x.size(), y.size()) / VEC >> 30 == 0 && fits(false) && fits(true);
}

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<NarrowConv>(plan, stage); }

} // namespace
} // namespace narrow

const FastPath narrow_conv_path = {narrow::supports, narrow::make};
