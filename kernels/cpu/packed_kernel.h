/* packed.c includes this once for each instruction set, having defined:
 *
 *   KERNEL(name)       the name of a function for it
 *   TARGET             its attribute
 *   LANES              the floats in one of its vectors
 *   ROWS, PANELS       the most sums that its registers hold */

typedef float KERNEL(vector) __attribute__((vector_size(LANES * sizeof(float)), aligned(4), may_alias));

/* `rows` and `panels` are constants, so that the sums are registers. Only a lone panel may be narrow. */
TARGET PORTABLE void KERNEL(sum)(const block *b, size_t row, int rows, int panels, size_t width) {
  enum { VECTORS = PANEL_WIDTH / LANES };
  typedef KERNEL(vector) vector;
  const float *x = b->x + row * b->x_pitch, *w = b->w;
  float *z = b->z + row * b->z_pitch;
  vector sums[ROWS][MOST_PANELS * VECTORS];
  EACH(r, rows) EACH(v, panels * VECTORS) sums[r][v] = (vector){0};
  EACH(r, rows) EACH(p, panels) __builtin_prefetch(z + r * b->z_pitch + p * PANEL_WIDTH, 1);
  for (size_t k = 0; k < b->depth; k++, w += width) {
    vector weights[MOST_PANELS * VECTORS];
    EACH(v, panels * VECTORS) {
      weights[v] = *(const vector *)(w + v / VECTORS * b->panel_floats + v % VECTORS * LANES);
    }
    EACH(r, rows) EACH(v, panels * VECTORS) sums[r][v] += x[r * b->x_pitch + k] * weights[v];
  }
  EACH(r, rows) {
    float narrow[PANEL_WIDTH], *line = z + r * b->z_pitch;
    EACH(v, panels * VECTORS) {
      if (width < PANEL_WIDTH)
        ((vector *)narrow)[v] = sums[r][v];
      else if (b->add)
        ((vector *)line)[v] += sums[r][v];
      else
        ((vector *)line)[v] = sums[r][v];
    }
    for (size_t c = 0; width < PANEL_WIDTH && c < width; c++)
      line[c] = b->add ? line[c] + narrow[c] : narrow[c];
  }
}

TARGET PORTABLE void KERNEL(sum_rows)(const block *b, int panels, size_t width) {
  size_t row = 0;
  for (; row + ROWS <= b->rows; row += ROWS) KERNEL(sum)(b, row, ROWS, panels, width);
  for (; row < b->rows; row++) KERNEL(sum)(b, row, 1, panels, width);
}

/* Takes the first of `columns` columns, and returns how many. Too few rows to fill the registers go singly,
 * over more panels. */
TARGET static size_t KERNEL(take_columns)(block b, size_t columns) {
  if (b.rows < ROWS && columns >= (size_t)MOST_PANELS * PANEL_WIDTH) {
    for (size_t row = 0; row < b.rows; row++) KERNEL(sum)(&b, row, 1, MOST_PANELS, PANEL_WIDTH);
    return (size_t)MOST_PANELS * PANEL_WIDTH;
  }
  if (columns >= (size_t)PANELS * PANEL_WIDTH) {
    KERNEL(sum_rows)(&b, PANELS, PANEL_WIDTH);
    return (size_t)PANELS * PANEL_WIDTH;
  }
  size_t width = columns < PANEL_WIDTH ? columns : PANEL_WIDTH;
  KERNEL(sum_rows)(&b, 1, width);
  return width;
}

static void KERNEL(multiply)(const gemm *p, tile t, float *corner, size_t pitch, bool add) {
  multiply_blocks(p, t, corner, pitch, add, KERNEL(take_columns));
}

#undef KERNEL
#undef TARGET
#undef LANES
#undef ROWS
#undef PANELS
