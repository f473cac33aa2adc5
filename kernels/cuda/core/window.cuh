/* Where a sliding window lies: the index arithmetic that convolutions and pools share. */
#pragma once

#include "kernels/cuda/core/tensor.cuh"

/* Divides numbers from 0 to 2^31 - 1 by one multiplication (Granlund and Montgomery, 1994). A GPU has no
 * integer divider, and these kernels would otherwise spend more on indices than on values. */
struct FastDivmod {
  int value;
  uint32_t magic, shift;

  FastDivmod() = default;
  FastDivmod(int by) : value(by), shift(31) {
    while (uint32_t(1) << (shift - 31) < uint32_t(by)) shift++;
    magic = uint32_t(divide_up(uint64_t(1) << shift, uint64_t(by)));
  }

  struct Result {
    int quotient, remainder;
  };
  __host__ __device__ int divide(int n) const { return int(uint64_t(uint32_t(n)) * magic >> shift); }
  __host__ __device__ Result divmod(int n) const { return {divide(n), n - divide(n) * value}; }
};

struct Span {
  int first, end;
};

/* A sliding window along y or x. */
struct Axis {
  int in, out; /* the images' extents */
  int size, pad;
  FastDivmod stride;
  int dilation;

  /* Where output o's window starts, perhaps in the padding. */
  __host__ __device__ int origin(int o) const { return o * stride.value - pad; }

  /* The input under a tap of output o's window, or -1 in the padding. */
  __host__ __device__ int input_at(int o, int tap) const {
    const int i = origin(o) + tap * dilation;
    return i >= 0 && i < in ? i : -1;
  }

  /* The output whose window has that tap on input i, or -1. */
  __host__ __device__ int output_at(int i, int tap) const {
    const int travelled = i + pad - tap * dilation, o = stride.divide(max(travelled, 0));
    return o * stride.value == travelled && o < out ? o : -1;
  }

  /* The inputs in output o's window. This, `windows` and WindowGeometry::tap know no dilation. */
  __host__ __device__ Span cells(int o) const { return {max(origin(o), 0), min(origin(o) + size, in)}; }

  /* The outputs whose windows hold input i. */
  __host__ __device__ Span windows(int i) const {
    return {stride.divide(max(i + pad - size + stride.value, 0)), min(stride.divide(i + pad) + 1, out)};
  }
};

struct Point {
  int y, x;
};

/* A sliding window over an image. Its cells, the *taps*, are numbered in row order. */
struct WindowGeometry {
  Axis y, x;

  WindowGeometry() = default;
  explicit WindowGeometry(const stage &s)
      : y{s.in.height, s.out.height, s.window.height, s.window.pad_y, s.window.stride_y, s.window.dilation_y},
        x{s.in.width, s.out.width, s.window.width, s.window.pad_x, s.window.stride_x, s.window.dilation_x} {}

  __host__ __device__ int taps() const { return y.size * x.size; }

  /* The tap at which `output`'s window holds `input`. */
  __host__ __device__ int tap(Point output, Point input) const {
    return (input.y - y.origin(output.y)) * x.size + input.x - x.origin(output.x);
  }

  /* Calls use(tap, pixel) for each input pixel in an output's window. */
  template <class Use>
  __device__ void for_inputs(Point output, Use use) const {
    for (int down = 0; down < y.size; down++)
      for (int across = 0; across < x.size; across++) {
        const Point at = {y.input_at(output.y, down), x.input_at(output.x, across)};
        if (at.y >= 0 && at.x >= 0) use(down * x.size + across, at.y * x.in + at.x);
      }
  }

  /* The same for each output pixel whose window holds an input. */
  template <class Use>
  __device__ void for_outputs(Point input, Use use) const {
    for (int down = 0; down < y.size; down++)
      for (int across = 0; across < x.size; across++) {
        const Point at = {y.output_at(input.y, down), x.output_at(input.x, across)};
        if (at.y >= 0 && at.x >= 0) use(down * x.size + across, at.y * x.out + at.x);
      }
  }
};

/* A Vec8 of a stack of images. */
struct ImageCoord : Coord {
  Point point;
};

/* Finds the Vec8s of [rows][height][width][channel_pitch] by their number. */
struct ImageIndexer {
  FastDivmod row_vecs, pixel_vecs, width;

  ImageIndexer(const Tensor &tensor, int image_width)
      : row_vecs(tensor.pitch() / VEC), pixel_vecs(tensor.channel_pitch / VEC), width(image_width) {}

  __device__ ImageCoord coord(size_t vec) const {
    const int row = vec >> 31 ? int(vec / row_vecs.value) : row_vecs.divide(int(vec));
    const auto [pixel, group] = pixel_vecs.divmod(int(vec - size_t(row) * row_vecs.value));
    const auto [y, x] = width.divmod(pixel);
    return {{row, pixel, group * VEC}, {y, x}};
  }
};

/* A thread for each Vec8 of every `rows`-th row. ImageIndexer::coord then counts such groups, not rows. */
inline Grid grid_over_rows(const Tensor &tensor, int rows) {
  return grid_over(size_t(divide_up(tensor.rows, rows)) * tensor.pitch() / VEC);
}

/* Calls use(point, fetch(point)) over a rectangle in row order, fetching IN_FLIGHT points of a line ahead of
 * their use. */
template <int IN_FLIGHT, class Fetch, class Use>
__device__ void for_points(Span ys, Span xs, Fetch fetch, Use use) {
#pragma unroll 1
  for (int y = ys.first; y < ys.end; y++) {
#pragma unroll 1
    for (int x = xs.first; x < xs.end; x += IN_FLIGHT) {
      decltype(fetch(Point{})) fetched[IN_FLIGHT];
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++) fetched[i] = fetch(Point{y, min(x + i, xs.end - 1)});
#pragma unroll
      for (int i = 0; i < IN_FLIGHT; i++)
        if (x + i < xs.end) use(Point{y, x + i}, fetched[i]);
    }
  }
}
