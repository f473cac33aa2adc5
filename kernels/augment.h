/* Augmentation of a training row that is an image: a shift, a mirror and a blank square. It acts on the
 * normalised values, and whatever it uncovers or blanks is zero. */
#pragma once

#include "kernels/portable.h"

#include <stdbool.h>

typedef struct {
  int height, width; /* of the image */
  int crop;          /* the largest shift along each axis, in pixels */
  int cutout;        /* the square's side. It lies wholly inside the image */
  bool flip;         /* half the rows are mirrored left to right */
} augmentation;

/* What one row drew. All zero changes nothing. */
typedef struct {
  int shift_y, shift_x;
  int cutout_y, cutout_x; /* the square's first pixel */
  bool is_mirrored;
} augment_choice;

enum { AUGMENT_BLANK = -1 };

PORTABLE bool augment_is_on(augmentation a) { return a.crop > 0 || a.cutout > 0 || a.flip; }

/* One of 0 .. count - 1, by the word's high bits. */
PORTABLE int augment_below(uint32_t word, int count) { return (int)((uint64_t)word * (uint32_t)count >> 32); }

/* From the row's block of base/random.h: that of unit 0, for RANDOM_AUGMENT and layer 0. */
PORTABLE augment_choice augment_choose(augmentation a, const uint32_t words[4]) {
  const augment_choice choice = {
      augment_below(words[0], 2 * a.crop + 1) - a.crop, augment_below(words[1], 2 * a.crop + 1) - a.crop,
      augment_below(words[2], a.height - a.cutout + 1), augment_below(words[3], a.width - a.cutout + 1),
      a.flip && words[0] % 2 == 1};
  return choice;
}

PORTABLE bool augment_within(int at, int count) { return (unsigned)at < (unsigned)count; }

/* The stored pixel, numbered in row order, that the net sees at (y, x); or AUGMENT_BLANK. */
PORTABLE int augment_source(augmentation a, augment_choice choice, int y, int x) {
  const int from_y = y + choice.shift_y, from_x = (choice.is_mirrored ? a.width - 1 - x : x) + choice.shift_x;
  const bool is_cut =
      augment_within(y - choice.cutout_y, a.cutout) && augment_within(x - choice.cutout_x, a.cutout);
  return !is_cut && augment_within(from_y, a.height) && augment_within(from_x, a.width)
             ? from_y * a.width + from_x
             : AUGMENT_BLANK;
}
