#include "kernels/cuda/ops/im2col.cuh"

/* A thread takes the same vec of this many rows, which share its index arithmetic. */
enum { UNFOLD_ROWS = 4 };

static __global__ void __launch_bounds__(BLOCK_THREADS)
    unfold(WindowGeometry geometry, FastDivmod tap_pitch, FastDivmod window_width, Tensor images,
           ImageIndexer raster, Tensor columns) {
  const ImageCoord spot = raster.spot(item_index());
  const int first_row = spot.row * UNFOLD_ROWS, rows = columns.rows - first_row;
  await_previous_kernel();
  if (rows <= 0) return;

  auto image = [&](int i) { return images.from(images.index({first_row + min(i, rows - 1), 0, 0})); };
  const Point origin = {geometry.y.origin(spot.point.y), geometry.x.origin(spot.point.x)};
  /* Where the value of a column lies in the image; negative in the padding of either. */
  auto source_of = [&](int column) {
    const auto [tap, channel] = tap_pitch.divmod(column);
    const auto [down, across] = window_width.divmod(tap);
    const unsigned y = origin.y + down, x = origin.x + across;
    const bool inside = down < geometry.y.size && y < unsigned(geometry.y.in) && x < unsigned(geometry.x.in);
    return inside ? int(y * geometry.x.in + x) * images.channel_pitch + channel : -1;
  };

  Vec8 values[UNFOLD_ROWS] = {};
  if (tap_pitch.value % VEC == 0) {
    const int at = source_of(spot.channel);
#pragma unroll
    for (int i = 0; i < UNFOLD_ROWS; i++)
      if (at >= 0) values[i] = image(i).load(at);
  } else {
    /* A thin image's last channel is padding. Reading zeros from there needs no branch between the loads. */
    unsigned at[VEC];
#pragma unroll
    for (int j = 0; j < VEC; j++)
      at[j] = source_of(spot.channel + j) < 0 ? VEC - 1 : source_of(spot.channel + j);
    auto load_all = [&](dt_type type) {
#pragma unroll
      for (int i = 0; i < UNFOLD_ROWS; i++)
#pragma unroll
        for (int j = 0; j < VEC; j++) values[i][j] = Array{image(i).data, type}.load_one(at[j]);
    };
    images.type == DT_BF16 ? load_all(DT_BF16) : load_all(DT_F32);
  }
#pragma unroll
  for (int i = 0; i < UNFOLD_ROWS; i++)
    if (i < rows)
      columns.store_full_sectors(columns.index({first_row + i, spot.pixel, spot.channel}), values[i]);
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    fold(WindowGeometry geometry, Tensor columns, int first_row, ImageIndexer raster,
         BackwardEpilogue epilogue) {
  const ImageCoord spot = raster.spot(item_index());
  await_previous_kernel();
  if (spot.row >= columns.rows) return;

  auto fetch = [&](Point output) {
    const size_t pixel = size_t(spot.row) * columns.pixels + (output.y * geometry.x.out + output.x);
    return columns.fetch(pixel * columns.channel_pitch +
                         geometry.tap(output, spot.point) * epilogue.out.channel_pitch + spot.channel);
  };
  Vec8 sum = {};
  for_points<3>(geometry.y.windows(spot.point.y), geometry.x.windows(spot.point.x), fetch,
                [&](Point, const RawVec8 &error) { sum += columns.decode(error); });
  epilogue.store({first_row + spot.row, spot.pixel, spot.channel}, sum);
}

dt_status im2col(const Stream &stream, const WindowGeometry &geometry, int tap_pitch, const Tensor &images,
                 const Tensor &columns) {
  return launch(stream, grid_over_rows(columns, UNFOLD_ROWS), unfold, geometry, tap_pitch, geometry.x.size,
                images, ImageIndexer(columns, geometry.x.out), columns);
}

dt_status col2im(const Stream &stream, const WindowGeometry &geometry, const Tensor &columns, int first_row,
                 const BackwardEpilogue &epilogue) {
  return launch(stream, grid_over(epilogue.out.slice(first_row, columns.rows).size() / VEC), fold, geometry,
                columns, first_row, ImageIndexer(epilogue.out, geometry.x.in), epilogue);
}
