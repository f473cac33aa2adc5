/* The formats that dtrain knows, and which of them a file is in. */
#pragma once

#include "base/error.h"
#include "src/formats/format.h"

#include <limits.h>

/* A row for each. Messages list them in this order, which also settles equal matches. Those that dtrain only
 * names follow them, in foreign.c. */
/* clang-format off */
#define FORMATS(ROW)         \
  ROW(pfile_format)          \
  ROW(idx_format)            \
  ROW(npy_format)            \
  ROW(npz_format)            \
  ROW(hdf5_format)           \
  ROW(htk_format)            \
  ROW(kaldi_archive_format)  \
  ROW(kaldi_script_format)   \
  ROW(cifar_format)          \
  ROW(picture_folder_format) \
  ROW(csv_format)            \
  ROW(safetensors_format)    \
  ROW(wts_format)            \
  ROW(bin_format)            \
  ROW(txt_format)            \
  ROW(norm_format)
/* clang-format on */

#define DECLARE(format) extern const file_format format;
FORMATS(DECLARE)
#undef DECLARE

/* FILE:NAME, in its parts. A path that exists is all file. */
typedef struct {
  char file[PATH_MAX];
  const char *member; /* within the path; NULL for none */
} member_path;

member_path format_split_path(const char *path);

/* The format of an existing file or FILE:NAME, by its content and else its name. A foreign one is refused by
 * name. */
dt_status format_detect(const char *path, const file_format **format);

/* The same where weights or a model are wanted, which a folder is not. */
dt_status format_detect_weights(const char *path, const file_format **format);

/* The format that a path's ending stands for: that of a file to be written. NULL for none or a foreign one.
 */
const file_format *format_from_name(const char *path);

/* Refuses to write `what` ("a .npy file") under an ending that stands for another format than `own`, whether
 * dtrain reads that format or not. An ending that stands for none is fine. */
dt_status format_check_ending(const char *path, const file_format *own, const char *what);

enum { FORMAT_LIST_BYTES = 256 };

/* "pfile, IDX, .npy or HTK": the labels of the formats that pass the test. Returns `text`. */
const char *format_list(bool (*test)(const file_format *), char text[FORMAT_LIST_BYTES]);

/* The same with an ending of each: ".pfile, .idx or .npy". */
const char *format_list_endings(bool (*test)(const file_format *), char text[FORMAT_LIST_BYTES]);
