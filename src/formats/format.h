/* Which format a file is in. */
#pragma once

#include "base/error.h"

#include <stdbool.h>

typedef enum {
  FORMAT_UNKNOWN,
  /* Data: src/formats/table.h */
  FORMAT_PFILE,
  FORMAT_IDX,
  FORMAT_NPY,
  FORMAT_HTK,
  /* Statistics: src/formats/norm.h */
  FORMAT_NORM,
  /* Weights: src/formats/safetensors.h, wts.h and flat.h */
  FORMAT_SAFETENSORS,
  FORMAT_WTS,
  FORMAT_BIN,
  FORMAT_TXT,
} file_format;

static inline bool format_holds_weights(file_format format) { return format >= FORMAT_SAFETENSORS; }

/* "pfile", "IDX", ... */
const char *format_name(file_format format);

/* The format that a path's ending stands for: that of a file to be written. */
file_format format_from_name(const char *path);

/* Refuses to write `what` ("a .npy file") under an ending that stands for another format than `own`, whether
 * dtrain reads that format or not. An ending that stands for none is fine. */
dt_status format_check_ending(const char *path, file_format own, const char *what);

/* The failure for a file of weights or statistics that was given as data. */
dt_status format_refuse_as_data(const char *path, file_format format);

/* The format of an existing file, by its content. Only .bin, .txt and norm files, which are bare numbers, go
 * by their name. A format that dtrain does not read is refused by name. */
dt_status format_detect(const char *path, file_format *format);
