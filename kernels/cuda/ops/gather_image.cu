/* The gather of rows that are images, with their augmentation (kernels/augment.h).
 *
 * A block takes a stretch of one row, and a thread a few Vec8s of that, among which it shares the row's
 * Philox draw. Neighbouring lanes read neighbouring pixels and write neighbouring Vec8s. */
#include "kernels/cuda/core/window.cuh"
#include "kernels/cuda/ops/gather.cuh"

enum { VECS_PER_THREAD = 4, VECS_PER_BLOCK = VECS_PER_THREAD * BLOCK_THREADS };

void gather_find_channels(const gather_spec &spec, const Tensor &input, GatherTables *tables) {
  const int channels = input.channels;
  if (input.pixels == 1 || channels > ImageChannels::MOST || input.pixels * channels != spec.frame_width)
    return;
  auto column = [&](int unit) { return spec.columns ? spec.columns[unit] : unit; };
  ImageChannels found = {channels, column(channels) - column(0)};
  for (int unit = 0; unit < spec.frame_width; unit++) {
    const int pixel = unit / channels, c = unit % channels, at = column(unit);
    const float mean = spec.mean ? spec.mean[at] : 0.f, scale = spec.scale ? spec.scale[at] : 1.f;
    if (pixel == 0) found.first[c] = at, found.mean[c] = mean, found.scale[c] = scale;
    if (at != found.first[c] + pixel * found.pixel_step || mean != found.mean[c] || scale != found.scale[c])
      return;
  }
  tables->by_channel = found;
}

namespace {

/* Where the pixels of one row come from. */
struct PixelSources {
  augmentation augment;
  augment_choice choice;
  FastDivmod width;

  __device__ int of(int pixel) const {
    if (!augment_is_on(augment)) return pixel;
    const auto [y, x] = width.divmod(pixel);
    return augment_source(augment, choice, y, x);
  }
};

/* A Vec8 is a pixel. A blank one reads pixel 0, so that no load waits for a branch. */
template <class Value>
__device__ Vec8 by_channels(const ImageChannels &channels, const Value *frame, const PixelSources &sources,
                            int vec) {
  const int source = sources.of(vec);
  const Value *pixel = frame + max(source, 0) * channels.pixel_step;
  Vec8 v = {};
#pragma unroll
  for (int c = 0; c < ImageChannels::MOST; c++) {
    const float value = (float(pixel[channels.first[c]]) - channels.mean[c]) * channels.scale[c];
    v[c] = c < channels.count && source != AUGMENT_BLANK ? value : 0.f;
  }
  return v;
}

/* Each value takes the tables' entry for its channel of the source pixel. An image's pixels lie a channel
 * pitch apart, and a flat row's are neighbours, in a plane for each channel. */
template <class Value>
__device__ Vec8 by_tables(const GatherTables &tables, const Tensor &input, const Value *frame,
                          const PixelSources &sources, int vec) {
  const int pixels = tables.augment.height * tables.augment.width,
            pixel_step = input.pixels > 1 ? input.channel_pitch : 1;
  Vec8 v = {};
#pragma unroll
  for (int i = 0; i < VEC; i++) {
    const int at = vec * VEC + i, pixel = at / pixel_step % pixels, source = sources.of(pixel);
    if (tables.frame[at] == GatherTables::PADDING || source == AUGMENT_BLANK) continue;
    const int from = at + (source - pixel) * pixel_step;
    v[i] = (float(frame[tables.column[from]]) - tables.mean[from]) * tables.scale[from];
  }
  return v;
}

/* blockIdx.y is the step. Along x, blocks run over each row's stretches. */
template <bool BY_CHANNELS>
__global__ void __launch_bounds__(BLOCK_THREADS)
    gather_images_kernel(GatherTables tables, FastDivmod width, FastDivmod stretches, const LaunchArgs *args,
                         int first_step, Dropout dropout, Tensor input, int input_stride) {
  await_previous_kernel();
  const int row = stretches.divide(blockIdx.x), vecs = input.pitch() / VEC,
            first = stretches.divmod(blockIdx.x).remainder * VECS_PER_BLOCK + threadIdx.x;
  const slab data = args->data;
  const step_args step = args->steps[first_step + blockIdx.y];
  dropout.draws.step = &step;

  Vec8 values[VECS_PER_THREAD] = {};
  if (row < step.rows) {
    const size_t frame = size_t(data.rows[step.first_row + row].first) * tables.frame_width;
    const uint4 drawn = PhiloxDraws{dropout.draws.key, RANDOM_TAG(RANDOM_AUGMENT, 0), &step}.of(row, 0);
    const uint32_t words[] = {drawn.x, drawn.y, drawn.z, drawn.w};
    const PixelSources sources = {tables.augment, augment_choose(tables.augment, words), width};
    auto read = [&](const auto *frames) {
#pragma unroll
      for (int n = 0; n < VECS_PER_THREAD; n++) {
        const int vec = min(first + n * BLOCK_THREADS, vecs - 1);
        values[n] = BY_CHANNELS ? by_channels(tables.by_channel, frames + frame, sources, vec)
                                : by_tables(tables, input, frames + frame, sources, vec);
      }
    };
    if (data.frame_type == DT_U8)
      read(static_cast<const uint8_t *>(data.frames));
    else
      read(static_cast<const float *>(data.frames));
  }

  const Tensor out = input.slice(blockIdx.y * input_stride, input.rows);
#pragma unroll
  for (int n = 0; n < VECS_PER_THREAD; n++) {
    const int vec = first + n * BLOCK_THREADS;
    if (vec >= vecs) break;
    const Coord coord = BY_CHANNELS ? Coord{row, vec, 0} : out.coord(row, vec * VEC);
    dropout.apply(out, coord, values[n]);
    out.store(out.index(coord), values[n]);
  }
}

} // namespace

dt_status gather_images(const Stream &stream, const GatherTables &tables, const LaunchArgs *args,
                        int first_step, int count, const Dropout &dropout, const Tensor &input,
                        int input_stride) {
  const int stretches = divide_up<int>(input.pitch() / VEC, VECS_PER_BLOCK);
  const FastDivmod width = augment_is_on(tables.augment) ? tables.augment.width : 1;
  return launch(stream, {dim3(unsigned(input.rows) * stretches, count), BLOCK_THREADS},
                tables.by_channel.count ? gather_images_kernel<true> : gather_images_kernel<false>, tables,
                width, stretches, args, first_step, dropout, input, input_stride);
}
