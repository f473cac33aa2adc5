#include "src/formats/text/grid.h"

#include "base/integer.h"
#include "base/memory.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { BLOCK_VALUES = 1 << 15 }; /* so that the pending rows stay in the core's cache */

dt_status grid_create(int width, grid **out) {
  DT_TRY(DT_NEW(*out, 1));
  grid *g = *out;
  *g = (grid){.width = width, .block_rows = divide_up(BLOCK_VALUES, width)};
  DT_TRY(DT_NEW(g->pending, (size_t)(g->block_rows * width)));
  g->next = g->pending;
  return DT_OK;
}

static int64_t block_count(const grid *g) {
  return (g->rows - (g->next - g->pending) / g->width + g->block_rows - 1) / g->block_rows;
}

void grid_free(grid *g) {
  if (!g) return;
  for (int64_t i = 0; i < block_count(g); i++) free(g->blocks[i].values);
  free(g->blocks);
  free(g->pending);
  free(g);
}

static stored_type narrowest_type(grid *g, const double *values, size_t count) {
  size_t i = 0;
  while (i < count && !signbit(values[i]) && values[i] <= UINT8_MAX && (uint8_t)values[i] == values[i]) i++;
  if (i == count) return STORED_U8;
  for (size_t j = i; j < count && !g->has_fractions; j++)
    g->has_fractions = !(fabs(values[j]) <= INT32_MAX) || (int32_t)values[j] != values[j];
  while (i < count && (isnan(values[i]) || (fabs(values[i]) <= FLT_MAX && (float)values[i] == values[i])))
    i++;
  return i == count ? STORED_F32 : STORED_F64;
}

static dt_status store_pending(grid *g) {
  size_t count = (size_t)(g->next - g->pending), index = (size_t)block_count(g);
  if (count == 0) return DT_OK;
  if ((index & (index - 1)) == 0) { /* the room is always a power of two */
    size_t room = (index ? 2 * index : 1) * sizeof *g->blocks;
    grid_block *grown = realloc(g->blocks, room);
    if (!grown) return memory_fail((double)room, "a table");
    g->blocks = grown;
  }
  const double *from = g->pending;
  stored_type type = narrowest_type(g, from, count);
  size_t bytes = count * (size_t)element_bytes((element){.type = type});
  void *to = malloc(bytes);
  if (!to) return memory_fail((double)bytes, "a table");
  if (type == STORED_F64) memcpy(to, from, bytes);
  for (size_t i = 0; type == STORED_F32 && i < count; i++) ((float *)to)[i] = (float)from[i];
  for (size_t i = 0; type == STORED_U8 && i < count; i++) ((uint8_t *)to)[i] = (uint8_t)from[i];
  g->blocks[index] = (grid_block){type, to};
  g->bytes += (int64_t)bytes;
  g->next = g->pending;
  return DT_OK;
}

dt_status grid_add_row(grid *g) {
  g->rows++;
  g->next += g->width;
  return g->next == g->pending + g->block_rows * g->width ? store_pending(g) : DT_OK;
}

static void close_grid(table *t) { grid_free(t->state); }

/* `count` values of one block, from value `start` of the table on. */
static dt_status read_values(const table *t, int64_t start, int64_t count, dt_type type, char *to) {
  const grid *g = t->state;
  int64_t block_values = g->block_rows * g->width, size = (int64_t)type_bytes(type);
  const grid_block *block = &g->blocks[start / block_values];
  element e = {.type = block->type};
  const char *from = (const char *)block->values + start % block_values * element_bytes(e);
  for (int64_t done = 0;; done++) {
    done += (int64_t)element_convert(e, from + done * element_bytes(e), (size_t)(count - done), type,
                                     to + done * size);
    if (done == count) return DT_OK;
    int64_t column = (start + done) % g->width;
    double value = element_value(e, from + done * element_bytes(e));
    if (isnan(value) && t->fill) value = t->fill[column];
    if (type == DT_F64)
      memcpy(to + done * size, &value, sizeof value);
    else if (element_convert((element){.type = STORED_F64}, &value, 1, type, to + done * size) == 0)
      return table_refuse_value(t, value, type, (start + done) / g->width, column);
  }
}

static dt_status read_rows(const table *t, int64_t first, int64_t count, dt_type type, void *to) {
  const grid *g = t->state;
  for (int64_t done = 0, rows; done < count; done += rows) {
    rows = min64(count - done, g->block_rows - (first + done) % g->block_rows);
    if (t->gaps > 0) rows = 1; /* a conversion that stops at a gap has still looked at all that follows */
    DT_TRY(read_values(t, (first + done) * g->width, rows * g->width, type,
                       (char *)to + (size_t)(done * g->width) * type_bytes(type)));
  }
  return DT_OK;
}

dt_status grid_become_table(grid *g, table *t) {
  static const table_reader_ops reader = {.read = read_rows, .close = close_grid};
  t->reader = &reader;
  t->state = g;
  DT_TRY(store_pending(g));
  uint64_t dims[] = {(uint64_t)g->rows, (uint64_t)g->width};
  return table_set_shape(t, (element){.type = g->has_fractions ? STORED_F64 : STORED_I32}, dims, 2);
}
