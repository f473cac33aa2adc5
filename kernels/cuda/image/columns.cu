#include "kernels/cuda/image/columns.cuh"

static __global__ void __launch_bounds__(BLOCK_THREADS)
    unfold(Sweep sweep, Divisor tap_pitch, Divisor window_width, Tensor images, Raster raster,
           Tensor columns) {
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= columns.rows) return;

  const Array image = images.from(images.index({spot.row, 0, 0}));
  const Point origin = {sweep.y.origin(spot.point.y), sweep.x.origin(spot.point.x)};
  /* Where the value of a column lies in the image; negative in the padding of either. */
  auto source_of = [&](int column) {
    const auto [tap, channel] = tap_pitch.split(column);
    const auto [down, across] = window_width.split(tap);
    const unsigned y = origin.y + down, x = origin.x + across;
    const bool inside = down < sweep.y.size && y < unsigned(sweep.y.in) && x < unsigned(sweep.x.in);
    return inside ? int(y * sweep.x.in + x) * images.channel_pitch + channel : -1;
  };

  Octet values = {};
  if (tap_pitch.value % OCTET == 0) {
    if (const int at = source_of(spot.channel); at >= 0) values = image.load(at);
  } else {
#pragma unroll
    for (int i = 0; i < OCTET; i++) {
      const int at = source_of(spot.channel + i);
      const float value = image.load_one(max(at, 0)); /* without a branch, all eight loads fly together */
      values[i] = at >= 0 ? value : 0.f;
    }
  }
  columns.store(item_index() * OCTET, values);
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    fold(Sweep sweep, Tensor columns, int first_row, Raster raster, Backpropagate sink) {
  const Spot spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= columns.rows) return;

  auto fetch = [&](Point output) {
    const size_t pixel = size_t(spot.row) * columns.pixels + (output.y * sweep.x.out + output.x);
    return columns.fetch(pixel * columns.channel_pitch +
                         sweep.tap(output, spot.point) * sink.out.channel_pitch + spot.channel);
  };
  Octet sum = {};
  for_points<3>(sweep.y.windows(spot.point.y), sweep.x.windows(spot.point.x), fetch,
                [&](Point, const Raw &error) { sum += columns.decode(error); });
  sink.put({first_row + spot.row, spot.pixel, spot.channel}, sum);
}

dt_status columns_unfold(const Lane &lane, const Sweep &sweep, int tap_pitch, const Tensor &images,
                         const Tensor &columns) {
  return launch(lane, grid_over(columns.size() / OCTET), unfold, sweep, tap_pitch, sweep.x.size, images,
                Raster(columns, sweep.x.out), columns);
}

dt_status columns_fold(const Lane &lane, const Sweep &sweep, const Tensor &columns, int first_row,
                       const Backpropagate &sink) {
  return launch(lane, grid_over(sink.out.slice(first_row, columns.rows).size() / OCTET), fold, sweep, columns,
                first_row, Raster(sink.out, sweep.x.in), sink);
}
