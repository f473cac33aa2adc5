#include "kernels/cpu/im2col.h"

#include "kernels/cpu/vector.h"

/* An iterator over positions. */
typedef struct {
  size_t row;
  int y, x;
} cursor;

PORTABLE cursor cursor_at(const node *n, size_t position) {
  int pixel = (int)(position % output_pixels(n));
  return (cursor){position / output_pixels(n), pixel / n->stage.out.width, pixel % n->stage.out.width};
}

PORTABLE void cursor_advance(cursor *c, shape out) {
  if (++c->x < out.width) return;
  c->x = 0;
  if (++c->y < out.height) return;
  c->y = 0;
  c->row++;
}

/* The part of a window that lies inside the image: `lines` runs of `run` floats. */
typedef struct {
  size_t image, patch; /* where the first run starts, in the rows and in the patch */
  int lines, run;
} overlap;

PORTABLE overlap overlap_at(const node *n, cursor c) {
  const window *w = &n->stage.window;
  shape in = n->stage.in;
  int top = c.y * w->stride_y - w->pad_y, left = c.x * w->stride_x - w->pad_x;
  int y = top < 0 ? 0 : top, y_end = top + w->height < in.height ? top + w->height : in.height;
  int x = left < 0 ? 0 : left, x_end = left + w->width < in.width ? left + w->width : in.width;
  if (y_end <= y || x_end <= x) return (overlap){0, 0, 0, 0};
  return (overlap){c.row * n->inputs + (size_t)((y * in.width + x) * in.channels),
                   (size_t)(((y - top) * w->width + x - left) * in.channels), y_end - y,
                   (x_end - x) * in.channels};
}

/* With few channels a run is only a few floats long, and a call of memcpy would cost more than the copy. */
PORTABLE void copy_run(float *restrict to, const float *restrict from, int run) {
  enum { PIECE = 4, LONG_RUN = 64 };
  if (run >= LONG_RUN) {
    memcpy(to, from, (size_t)run * sizeof *to);
  } else if (run >= PIECE) {
    for (int k = 0; k < run - PIECE; k += PIECE) memcpy(to + k, from + k, PIECE * sizeof *to);
    memcpy(to + run - PIECE, from + run - PIECE, PIECE * sizeof *to);
  } else {
    to[0] = from[0], to[run / 2] = from[run / 2], to[run - 1] = from[run - 1];
  }
}

VECTORIZED static void im2col_by_lines(const node *restrict n, const float *images, span positions,
                                       float *restrict patch) {
  int image_line = n->stage.in.width * n->stage.in.channels;
  int patch_line = n->stage.window.width * n->stage.in.channels;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, patch += n->matrix.pitch, cursor_advance(&c, n->stage.out)) {
    overlap o = overlap_at(n, c);
    if (o.lines * o.run < n->matrix.pitch) memset(patch, 0, (size_t)n->matrix.pitch * sizeof *patch);
    const float *from = images + o.image;
    float *to = patch + o.patch;
    for (int line = 0; line < o.lines; line++, from += image_line, to += patch_line)
      copy_run(to, from, o.run);
  }
}

/* The adjoint: adds the patches to the pixels that they came from. */
VECTORIZED static void col2im_by_lines(const node *n, float *images, span positions,
                                       const float *restrict patch) {
  int image_line = n->stage.in.width * n->stage.in.channels;
  int patch_line = n->stage.window.width * n->stage.in.channels;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, patch += n->matrix.pitch, cursor_advance(&c, n->stage.out)) {
    overlap o = overlap_at(n, c);
    const float *from = patch + o.patch;
    float *to = images + o.image;
    for (int line = 0; line < o.lines; line++, from += patch_line, to += image_line)
      for (int k = 0; k < o.run; k++) to[k] += from[k];
  }
}

/* With dilation or groups, a run is one tap's channels. Returns where the group's lie in the rows, or -1. */
PORTABLE ptrdiff_t tap_at(const node *n, cursor c, int group, int down, int across) {
  const window *w = &n->stage.window;
  shape in = n->stage.in;
  int y = c.y * w->stride_y - w->pad_y + down * w->dilation_y;
  int x = c.x * w->stride_x - w->pad_x + across * w->dilation_x;
  if (y < 0 || y >= in.height || x < 0 || x >= in.width) return -1;
  return (ptrdiff_t)(c.row * n->inputs) +
         ((y * in.width + x) * in.channels + group * n->matrix.channel_pitch);
}

VECTORIZED static void im2col_by_taps(const node *restrict n, const float *images, span positions, int group,
                                      float *restrict patch) {
  int run = n->matrix.channel_pitch;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, cursor_advance(&c, n->stage.out))
    for (int down = 0; down < n->stage.window.height; down++)
      for (int across = 0; across < n->stage.window.width; across++, patch += run) {
        ptrdiff_t at = tap_at(n, c, group, down, across);
        if (at >= 0)
          copy_run(patch, images + at, run);
        else
          memset(patch, 0, (size_t)run * sizeof *patch);
      }
}

VECTORIZED static void col2im_by_taps(const node *n, float *images, span positions, int group,
                                      const float *restrict patch) {
  int run = n->matrix.channel_pitch;
  cursor c = cursor_at(n, positions.first);
  for (size_t i = 0; i < positions.count; i++, cursor_advance(&c, n->stage.out))
    for (int down = 0; down < n->stage.window.height; down++)
      for (int across = 0; across < n->stage.window.width; across++, patch += run) {
        ptrdiff_t at = tap_at(n, c, group, down, across);
        for (int k = 0; k < run && at >= 0; k++) images[at + k] += patch[k];
      }
}

void cpu_im2col(const node *n, const float *images, span positions, int group, float *patches) {
  if (stage_is_plain_conv(&n->stage))
    im2col_by_lines(n, images, positions, patches);
  else
    im2col_by_taps(n, images, positions, group, patches);
}

void cpu_col2im(const node *n, float *images, span positions, int group, const float *patches) {
  if (stage_is_plain_conv(&n->stage))
    col2im_by_lines(n, images, positions, patches);
  else
    col2im_by_taps(n, images, positions, group, patches);
}
