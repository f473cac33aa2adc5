#include "src/formats/format.h"

#include "src/formats/table_storage.h"
#include "src/formats/wts.h"

#include <string.h>

const char *format_name(file_format format) {
  static const char *const names[] = {[FORMAT_UNKNOWN] = "unknown",
                                      [FORMAT_PFILE] = "pfile",
                                      [FORMAT_IDX] = "IDX",
                                      [FORMAT_NPY] = "npy",
                                      [FORMAT_HTK] = "HTK",
                                      [FORMAT_NORM] = "norm",
                                      [FORMAT_SAFETENSORS] = "safetensors",
                                      [FORMAT_WTS] = "wts",
                                      [FORMAT_BIN] = "bin",
                                      [FORMAT_TXT] = "txt"};
  return names[format];
}

file_format format_from_name(const char *path) {
  static const struct {
    const char *suffix;
    file_format format;
  } endings[] = {
      {".pfile", FORMAT_PFILE}, {".pf", FORMAT_PFILE},
      {".idx", FORMAT_IDX},     {".idx.gz", FORMAT_IDX},
      {"-ubyte", FORMAT_IDX},   {"-ubyte.gz", FORMAT_IDX},
      {".npy", FORMAT_NPY},     {".htk", FORMAT_HTK},
      {".lsp", FORMAT_HTK},     {".lps", FORMAT_HTK},
      {".fea", FORMAT_HTK},     {".mfc", FORMAT_HTK},
      {".norm", FORMAT_NORM},   {".safetensors", FORMAT_SAFETENSORS},
      {".wts", FORMAT_WTS},     {".mat", FORMAT_WTS},
      {".bin", FORMAT_BIN},     {".txt", FORMAT_TXT},
  };
  for (size_t i = 0; i < sizeof endings / sizeof *endings; i++)
    if (file_has_suffix(path, endings[i].suffix)) return endings[i].format;
  return FORMAT_UNKNOWN;
}

static bool starts_with(const uint8_t *head, const char *magic) {
  return memcmp(head, magic, strlen(magic)) == 0;
}

/* The surest signs come first. IDX's magic is also the frame count of some HTK files, so sizes decide. */
static file_format recognise(const char *path, const uint8_t *head, int64_t bytes) {
  if (starts_with(head, "-pfile_header")) return FORMAT_PFILE;
  if (starts_with(head, "\x93NUMPY")) return FORMAT_NPY;
  if (idx_match(head, bytes) == MATCH_CERTAIN) return FORMAT_IDX;
  if (htk_match(head, bytes) == MATCH_CERTAIN) return FORMAT_HTK;
  if (wts_match(head, FORMAT_HEAD_BYTES)) return FORMAT_WTS;
  if (field_load(head + 4, 4, false) == 0 && starts_with(head + 8, "{\"")) return FORMAT_SAFETENSORS;
  if (starts_with(head, "vec") || starts_with(head, "\xEF\xBB\xBFvec")) return FORMAT_NORM;
  file_format named = format_from_name(path);
  /* A damaged weight file also goes by its name, so that its reader can say what is wrong with it. */
  if (named >= FORMAT_NORM) return named;
  if (htk_match(head, bytes) && (named == FORMAT_HTK || !idx_match(head, bytes))) return FORMAT_HTK;
  return idx_match(head, bytes) ? FORMAT_IDX : FORMAT_UNKNOWN;
}

dt_status format_detect(const char *path, file_format *format) {
  file_reader file;
  DT_TRY(file_open(path, &file));
  int64_t bytes = file.bytes;
  uint8_t head[FORMAT_HEAD_BYTES] = {0};
  dt_status status = file_read_at(&file, 0, head, bytes < FORMAT_HEAD_BYTES ? (size_t)bytes : sizeof head);
  file_close(&file);
  DT_TRY(status);
  if (bytes == 0) return DT_FAIL(DT_BAD_INPUT, "%s is empty. Copy or make it again.", path);
  if (starts_with(head, "PK\x03\x04"))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is a zip archive, as .npz and .pt files are. Save arrays with numpy.save, and weights "
                   "with safetensors.",
                   path);
  *format = recognise(path, head, bytes);
  if (*format != FORMAT_UNKNOWN) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is in no format that dtrain knows, or its start is damaged. Data must be pfile, IDX, "
                 ".npy or HTK, and weights safetensors, .wts, .bin or .txt.",
                 path);
}
