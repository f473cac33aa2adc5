#include "kernels/cuda/hopper/tiling.cuh"

#include <algorithm>
#include <climits>

/* Where there is a multiprocessor for every tile, a ring takes over half of its shared memory: else the
 * scheduler puts two blocks on some and none on others. Where tiles are more, two blocks share one, and each
 * one's epilogue runs beside the other's products. */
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

/* SplitK cost a second kernel, so they must shorten a block's work by a lot. */
static int choose_parts(size_t tiles, size_t room, int k) {
  const int parts = std::min(int(room / tiles), k / LONG_K);
  return parts > 1 && k - k / parts > LONG_K ? parts : 1;
}

/* Tiles run in rounds of one on each multiprocessor, and the last round is paid for in full. Narrower tiles
 * may fill it better, but move more bytes for each product. */
template <class Tiling>
static size_t cost_in_rounds(int m, int n, size_t room) {
  const int PER_TILE = 96; /* in columns */
  return divide_up(count<Tiling>(round_up(m, 2 * Tiling::HEIGHT), n), room) * (Tiling::WIDTH + PER_TILE);
}

static TileChoice choose_for_many_rounds(int m, int n, size_t room) {
  const size_t medium = cost_in_rounds<MediumTiles>(m, n, room),
               broad = cost_in_rounds<BroadTiles>(m, n, room), large = cost_in_rounds<LargeTiles>(m, n, room);
  if (medium < std::min(broad, large)) return {TileChoice::MEDIUM, SHARED_RING, true};
  return {broad < large ? TileChoice::BROAD : TileChoice::LARGE, WHOLE_RING, true};
}

/* Larger tiles read the operands less often, and smaller ones spread over more of the GPU. */
TileChoice choose_tiles(const Device &device, dt_type type, int m, int n, int k, GemmEnd end) {
  k = int(std::min<size_t>(k * type_bytes(type) / type_bytes(DT_BF16), INT_MAX)); /* time goes by bytes */
  const size_t room = device.multiprocessors, small = count<SmallTiles>(m, n);
  const bool is_long = k >= LONG_K;
  if (const int parts = end == ENDS_IN_GRADIENT ? choose_parts(small, room, k) : 1; parts > 1)
    return {TileChoice::SMALL, SHARED_RING, false, 1, parts}; /* they wait on memory, so let others in */
  if (small <= room)
    return {TileChoice::SMALL, SMALL_RING, false, end == ENDS_IN_GRADIENT ? 1 : choose_split(small, room, k)};
  if (small <= 2 * room) return {TileChoice::SMALL, SHARED_RING};
  if (count<MediumTiles>(m, n) <= room) return {TileChoice::MEDIUM, WHOLE_RING, is_long};

  /* A short product is nearly all epilogue, which runs faster with two blocks' threads. In tf32 larger tiles
   * gain nothing. */
  if (!is_long || end == ENDS_IN_FP32 || type == DT_F32) return {TileChoice::MEDIUM, SHARED_RING, is_long};
  if (end == ENDS_IN_BF16) return choose_for_many_rounds(m, n, room);

  /* A gradient's last round is filled by another layer's. */
  const bool wastes_few_columns = round_up<int>(n, LargeTiles::WIDTH) <= n + n / 4;
  if (wastes_few_columns) return {TileChoice::LARGE, WHOLE_RING, true};
  return {TileChoice::MEDIUM, SHARED_RING, true};
}

std::string TileChoice::name() const {
  const char *sizes[] = {"64x64", "128x128", "128x192", "128x256"};
  return std::string(sizes[size]) + (split > 1 ? "-split" : "") + (parts > 1 ? "-parts" : "") +
         (paired ? "-paired" : "");
}
