#include "kernels/cuda/hopper/tiling.cuh"

#include <algorithm>
#include <climits>

/* Shared memory for the pipeline. With an SM for every tile it takes over half of the SM's: else the block
 * scheduler puts two blocks on some SMs and none on others. With more tiles, two blocks share an SM, and each
 * one's epilogue overlaps the other's mainloop. Two of 128x128 take exactly 196 KB. A byte more, and the SM's
 * L1 shrinks from 60 KB to 28. */
enum { HALF_SM_PIPE = 100 << 10, SMALL_TILE_PIPE = 128 << 10, WHOLE_SM_PIPE = 200 << 10 };

enum {
  LONG_K = 1024,          /* from here on, the mainloop outweighs the prologue and epilogue */
  MIN_K_PER_SPLIT = 192,  /* in bf16 values */
  MAX_CLUSTER_SPLITS = 8, /* the largest portable cluster */
};

template <class Tiling>
static size_t tile_count(int m, int n) {
  return size_t(divide_up<int>(m, Tiling::TILE_M)) * divide_up<int>(n, Tiling::TILE_N);
}

/* Clusters of two pack any GPU without a gap. Larger ones do not, as a cluster cannot span two GPCs. */
static int choose_cluster_splits(size_t tiles, size_t sms, int k) {
  auto fits = [&](int cluster_splits) {
    return tiles * cluster_splits <= (cluster_splits == 2 ? sms : sms * 7 / 8) &&
           k >= cluster_splits * MIN_K_PER_SPLIT;
  };
  int cluster_splits = 1;
  while (cluster_splits < MAX_CLUSTER_SPLITS && fits(2 * cluster_splits)) cluster_splits *= 2;
  return cluster_splits;
}

/* Global split-K costs a reduction kernel, so it must shorten a block's mainloop by a lot. */
static int choose_global_splits(size_t tiles, size_t sms, int k) {
  const int global_splits = std::min(int(sms / tiles), k / MIN_K_PER_SPLIT);
  return global_splits > 1 && k - k / global_splits > LONG_K ? global_splits : 1;
}

/* Wave quantisation: tiles run in waves of one for each SM, and the last wave is paid for in full. Narrower
 * tiles may fill it better, but move more bytes for each FLOP. */
template <class Tiling>
static size_t cost_in_waves(int m, int n, size_t sms) {
  const int PER_TILE = 96; /* in columns */
  return divide_up(tile_count<Tiling>(round_up(m, 2 * Tiling::TILE_M), n), sms) * (Tiling::TILE_N + PER_TILE);
}

static TileChoice choose_for_many_waves(int m, int n, size_t sms) {
  const size_t medium = cost_in_waves<MediumTiles>(m, n, sms), broad = cost_in_waves<BroadTiles>(m, n, sms),
               large = cost_in_waves<LargeTiles>(m, n, sms);
  if (medium < std::min(broad, large)) return {TileChoice::MEDIUM, HALF_SM_PIPE, true};
  return {broad < large ? TileChoice::BROAD : TileChoice::LARGE, WHOLE_SM_PIPE, true};
}

/* Larger tiles read the operands less often, and smaller ones spread over more of the GPU. */
TileChoice choose_tiles(const Device &device, dt_type type, int m, int n, int k, EpilogueKind epilogue) {
  k = int(std::min<size_t>(k * type_bytes(type) / type_bytes(DT_BF16), INT_MAX)); /* time goes by bytes */
  const size_t sms = device.sm_count, small = tile_count<SmallTiles>(m, n);
  const bool is_long = k >= LONG_K;
  if (const int global_splits = epilogue == EPILOGUE_WGRAD ? choose_global_splits(small, sms, k) : 1;
      global_splits > 1)
    return {TileChoice::SMALL, HALF_SM_PIPE, false, 1,
            global_splits}; /* memory-bound: leave room for others */
  if (small <= sms)
    return {TileChoice::SMALL, SMALL_TILE_PIPE, false,
            epilogue == EPILOGUE_WGRAD ? 1 : choose_cluster_splits(small, sms, k)};
  if (small <= 2 * sms) return {TileChoice::SMALL, HALF_SM_PIPE};
  /* A wgrad runs beside another layer's kernels and NCCL's, which fit around blocks of half an SM. */
  if (epilogue == EPILOGUE_WGRAD) return {TileChoice::MEDIUM, HALF_SM_PIPE, is_long};
  if (tile_count<MediumTiles>(m, n) <= sms) return {TileChoice::MEDIUM, WHOLE_SM_PIPE, is_long};

  /* A GEMM with a short k is nearly all epilogue, which runs faster with two blocks' threads. In tf32 larger
   * tiles gain nothing. */
  if (!is_long || epilogue == EPILOGUE_FP32 || type == DT_F32)
    return {TileChoice::MEDIUM, HALF_SM_PIPE, is_long};
  /* In one wave, a large tile has no next one to hide its epilogue. A dgrad does better to share SMs with a
   * wgrad. */
  if (epilogue == EPILOGUE_DGRAD && tile_count<LargeTiles>(m, n) <= sms)
    return {TileChoice::MEDIUM, HALF_SM_PIPE, true};
  return choose_for_many_waves(m, n, sms);
}

std::string TileChoice::name() const {
  const char *sizes[] = {"64x64", "128x128", "128x192", "128x256"};
  return std::string(sizes[size]) + (cluster_splits > 1 ? "-split" : "") +
         (global_splits > 1 ? "-parts" : "") + (multicast ? "-paired" : "");
}
