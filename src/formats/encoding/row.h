/* What a row is made of. Data files and models both describe theirs so. */
#pragma once

#include <stdbool.h>

enum {
  TABLE_MAX_RANK = 3,        /* of a row: channels, height, width */
  TABLE_MAX_WIDTH = 1 << 24, /* values in a row */
};

typedef enum {
  ELEMENT_BYTE,    /* unsigned 8-bit */
  ELEMENT_INTEGER, /* any other integer, or a boolean */
  ELEMENT_REAL,
} element_kind;

/* What one row holds. */
typedef struct {
  int rank; /* 0 in a one-dimensional file */
  int dims[TABLE_MAX_RANK];
  int width; /* the product of `dims`: at least 1 */
  element_kind kind;
} row_form;

/* The row that a picture becomes. */
typedef struct {
  int channels, height, width;
  bool channels_last;
} picture_shape;

/* That of rows like `row`. It has no channels if they are flat. */
static inline picture_shape row_form_picture(row_form row, bool channels_last) {
  const int *d = row.dims;
  if (row.rank < 2) return (picture_shape){.channels_last = channels_last};
  if (row.rank == 2) return (picture_shape){1, d[0], d[1], channels_last};
  return channels_last ? (picture_shape){d[2], d[0], d[1], true} : (picture_shape){d[0], d[1], d[2], false};
}

/* How a sentence's frames become rows. A row is named after its anchor, the frame whose target it has. */
typedef struct {
  int context;         /* frames in a window */
  int offset;          /* the anchor's place in the window: context / 2 for a centred one */
  bool whole_windows;  /* only windows that lie inside the sentence; else its edge frames repeat */
  bool noise_estimate; /* a row also needs its sentence's first frames (gather_spec) */
  int frames;          /* 0, or a row is a sequence of so many frames from its anchor, each with a target */
} row_rule;
