/* PNG files, through libpng. */
#pragma once

#include "base/error.h"

#include <stdint.h>

typedef struct {
  uint8_t red, green, blue;
} colour;

typedef struct {
  int width, height;
  colour *pixels; /* [height][width], from the top left */
} picture;

dt_status picture_write(const char *path, const picture *image);
