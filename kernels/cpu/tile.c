/* Cuts a GEMM into a tile for each task. */
#include "kernels/cpu/packed.h"

enum { ROW_GRAIN = 2, COLUMN_GRAIN = PANEL_WIDTH };

static size_t largest_share(size_t count, int shares, size_t grain) {
  size_t round = (size_t)shares * grain;
  return (count + round - 1) / round * grain;
}

tile tile_share(tile whole, task self) {
  if (self.count == 1) return whole;
  enum { PACKING_COST = 16 }; /* of one value, in multiply-adds */
  int best = 1;
  size_t least = SIZE_MAX;
  for (int down = 1; down <= self.count; down++) {
    size_t rows = largest_share(whole.rows.count, down, ROW_GRAIN);
    size_t columns = largest_share(whole.columns.count, self.count / down, COLUMN_GRAIN);
    size_t cost = rows * columns + PACKING_COST * (rows + columns);
    if (cost < least) {
      least = cost;
      best = down;
    }
  }
  int across = self.count / best;
  if (self.index >= best * across) return (tile){{0, 0}, {0, 0}};
  return (tile){span_share(whole.rows, self.index / across, best, ROW_GRAIN),
                span_share(whole.columns, self.index % across, across, COLUMN_GRAIN)};
}
