/* columns[row][output pixel][tap, channel] = x[row][origin(output pixel) + dilation tap][channel], or zero in
 * the padding. col2im is written as a gather, a thread for each Vec8 of dx, and so needs no atomics. */
#include "kernels/cuda/ops/im2col.cuh"

/* A thread takes the same Vec8 of this many rows, which share its index arithmetic. */
enum { ROWS_PER_THREAD = 4 };

static __global__ void __launch_bounds__(BLOCK_THREADS)
    im2col_kernel(WindowGeometry geometry, FastDivmod tap_pitch, FastDivmod window_width, Tensor images,
                  ImageIndexer indexer, Tensor columns) {
  const ImageCoord coord = indexer.coord(item_index());
  const int first_row = coord.row * ROWS_PER_THREAD, rows = columns.rows - first_row;
  await_previous_kernel();
  if (rows <= 0) return;

  auto image = [&](int i) { return images.from(images.index({first_row + min(i, rows - 1), 0, 0})); };
  const Point origin = {geometry.y.origin(coord.point.y), geometry.x.origin(coord.point.x)};
  /* Where the value of a column lies in the image; negative in the padding of either. */
  auto source_of = [&](int column) {
    const auto [tap, channel] = tap_pitch.divmod(column);
    const auto [down, across] = window_width.divmod(tap);
    const unsigned y = origin.y + down * geometry.y.dilation, x = origin.x + across * geometry.x.dilation;
    const bool inside = down < geometry.y.size && y < unsigned(geometry.y.in) && x < unsigned(geometry.x.in);
    return inside ? int(y * geometry.x.in + x) * images.channel_pitch + channel : -1;
  };

  Vec8 values[ROWS_PER_THREAD] = {};
  if (tap_pitch.value % VEC == 0) {
    const int at = source_of(coord.channel);
#pragma unroll
    for (int i = 0; i < ROWS_PER_THREAD; i++)
      if (at >= 0) values[i] = image(i).load(at);
  } else {
    /* A thin image's last channel is padding. Reading zeros from there needs no branch between the loads. */
    unsigned at[VEC];
#pragma unroll
    for (int j = 0; j < VEC; j++)
      at[j] = source_of(coord.channel + j) < 0 ? VEC - 1 : source_of(coord.channel + j);
    auto load_all = [&](dt_type type) {
#pragma unroll
      for (int i = 0; i < ROWS_PER_THREAD; i++)
#pragma unroll
        for (int j = 0; j < VEC; j++) values[i][j] = Array{image(i).data, type}.load_one(at[j]);
    };
    images.type == DT_BF16 ? load_all(DT_BF16) : load_all(DT_F32);
  }
#pragma unroll
  for (int i = 0; i < ROWS_PER_THREAD; i++)
    if (i < rows)
      columns.store_full_sectors(columns.index({first_row + i, coord.pixel, coord.channel}), values[i]);
}

static __global__ void __launch_bounds__(BLOCK_THREADS)
    col2im_kernel(WindowGeometry geometry, Tensor columns, int first_row, ImageIndexer indexer,
                  BackwardEpilogue epilogue) {
  const ImageCoord coord = indexer.coord(item_index());
  await_previous_kernel();
  if (coord.row >= columns.rows) return;

  auto fetch = [&](int tap, int output) {
    const size_t pixel = size_t(coord.row) * columns.pixels + output;
    return columns.fetch(pixel * columns.channel_pitch + tap * epilogue.out.channel_pitch + coord.channel);
  };
  Vec8 sum = {};
  if (geometry.y.dilation > 1 || geometry.x.dilation > 1)
    geometry.for_outputs(coord.point,
                         [&](int tap, int output) { sum += columns.decode(fetch(tap, output)); });
  else
    for_points<3>(
        geometry.y.windows(coord.point.y), geometry.x.windows(coord.point.x),
        [&](Point output) {
          return fetch(geometry.tap(output, coord.point), output.y * geometry.x.out + output.x);
        },
        [&](Point, const RawVec8 &raw) { sum += columns.decode(raw); });
  epilogue.store({first_row + coord.row, coord.pixel, coord.channel}, sum);
}

dt_status im2col(const Stream &stream, const WindowGeometry &geometry, int tap_pitch, const Tensor &images,
                 const Tensor &columns) {
  return launch(stream, grid_over_rows(columns, ROWS_PER_THREAD), im2col_kernel, geometry, tap_pitch,
                geometry.x.size, images, ImageIndexer(columns, geometry.x.out), columns);
}

dt_status col2im(const Stream &stream, const WindowGeometry &geometry, const Tensor &columns, int first_row,
                 const BackwardEpilogue &epilogue) {
  return launch(stream, grid_over(epilogue.out.slice(first_row, columns.rows).size() / VEC), col2im_kernel,
                geometry, columns, first_row, ImageIndexer(epilogue.out, geometry.x.in), epilogue);
}
