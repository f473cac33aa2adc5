/* A picture made into a row: turned upright, scaled until it just covers the row's height and width, and cut
 * to its centre. For a square that is torchvision's Resize and CenterCrop of a Pillow image, bit for bit. */
#pragma once

#include "src/formats/encoding/row.h"
#include "src/formats/pictures/decode.h"

/* That of the picture itself, once upright. */
picture_shape bitmap_shape(const bitmap *image);

/* Colour that is to be grey is made so in `image` itself. */
dt_status bitmap_fit(bitmap *image, picture_shape shape, uint8_t *to);
