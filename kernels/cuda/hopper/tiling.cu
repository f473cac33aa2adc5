#include "kernels/cuda/hopper/tiling.cuh"

/* Where there is a multiprocessor for every tile, a ring takes over half of its shared memory: else the
 * scheduler puts two blocks on some and none on others. Where tiles are more, two blocks share one, and each
 * one's sink runs beside the other's products. */
enum { SHARED_RING = 100 << 10, SMALL_RING = 128 << 10, WHOLE_RING = 200 << 10 };

enum {
  LONG_K = 1024, /* from here on, a tile's time goes to reading operands rather than to starting and ending */
  LEAST_PART = 192, /* of a split k */
  MOST_SPLIT = 8,   /* the largest portable cluster */
};

template <class Tiling>
static size_t count(int m, int n) {
  return size_t(divide_up<int>(m, Tiling::HEIGHT)) * divide_up<int>(n, Tiling::WIDTH);
}

/* Clusters of two pack any GPU without a gap. Larger ones do not, as a cluster cannot span two groups of
 * multiprocessors. */
static int choose_split(size_t tiles, size_t room, int k) {
  auto fits = [&](int split) {
    return tiles * split <= (split == 2 ? room : room * 7 / 8) && k >= split * LEAST_PART;
  };
  int split = 1;
  while (split < MOST_SPLIT && fits(2 * split)) split *= 2;
  return split;
}

/* Larger tiles read the operands less often, and smaller ones spread over more of the GPU. */
TileChoice choose_tiles(const Device &device, int m, int n, int k, ProductEnd end) {
  const size_t room = device.multiprocessors, small = count<SmallTiles>(m, n);
  const bool is_long = k >= LONG_K;
  if (small <= room)
    return {TileChoice::SMALL, end == ENDS_IN_GRADIENT ? 1 : choose_split(small, room, k), false, SMALL_RING};
  if (small <= 2 * room) return {TileChoice::SMALL, 1, false, SHARED_RING};
  if (count<MediumTiles>(m, n) <= room) return {TileChoice::MEDIUM, 1, is_long, WHOLE_RING};

  /* A short product is nearly all sink, which runs faster with two blocks' threads. */
  const bool wastes_few_columns = round_up<int>(n, LargeTiles::WIDTH) <= n + n / 4;
  if (is_long && wastes_few_columns && end != ENDS_IN_FP32) return {TileChoice::LARGE, 1, true, WHOLE_RING};
  return {TileChoice::MEDIUM, 1, is_long, SHARED_RING};
}

bool tiles_suit_gradient(const Device &device, int m, int n, int k) {
  return k <= 4 * LONG_K || count<SmallTiles>(m, n) >= size_t(device.multiprocessors) / 2;
}

std::string TileChoice::name() const {
  const char *sizes[] = {"64x64", "128x128", "128x256"};
  return std::string(sizes[size]) + (split > 1 ? "-split" : "") + (paired ? "-paired" : "");
}
