#include "src/formats/format.h"

#include "src/formats/foreign.h"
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

dt_status format_check_ending(const char *path, file_format own, const char *what) {
  file_format named = format_from_name(path);
  if (named == FORMAT_UNKNOWN ? !foreign_by_name(path) : named == own) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is named as another format than the one that is written. Give the name of %s.", path,
                 what);
}

static dt_status refuse_foreign(const char *path, const foreign_format *foreign) {
  return DT_FAIL(DT_BAD_INPUT, "%s is %s, which is no format of data or weights that dtrain reads. %s", path,
                 foreign->what, foreign->advice);
}

dt_status format_refuse_as_data(const char *path, file_format format) {
  if (format == FORMAT_TXT)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is text, which dtrain reads as weights and not data. Convert it in Python: "
                   "numpy.save('x.npy', numpy.loadtxt(FILE)).",
                   path);
  if (format == FORMAT_BIN)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is bare bytes, which dtrain reads as weights and not data. Convert it in Python: "
                   "numpy.save('x.npy', numpy.fromfile(FILE, DTYPE).reshape(-1, WIDTH)).",
                   path);
  return DT_FAIL(DT_BAD_INPUT, "%s is a %s file, not data. Give a pfile, or an IDX, .npy or HTK file.", path,
                 format_name(format));
}

static bool starts_with(const uint8_t *head, const char *magic) {
  return memcmp(head, magic, strlen(magic)) == 0;
}

/* The surest signs come first. IDX's magic is also the frame count of some HTK files, so sizes decide. */
static file_format recognise(const uint8_t *head, int64_t bytes) {
  if (starts_with(head, "-pfile_header")) return FORMAT_PFILE;
  if (starts_with(head, "\x93NUMPY")) return FORMAT_NPY;
  if (idx_match(head, bytes) == MATCH_CERTAIN) return FORMAT_IDX;
  if (htk_match(head, bytes) == MATCH_CERTAIN) return FORMAT_HTK;
  if (wts_match(head, FORMAT_HEAD_BYTES)) return FORMAT_WTS;
  if (field_load(head + 4, 4, false) == 0 && starts_with(head + 8, "{\"")) return FORMAT_SAFETENSORS;
  if (starts_with(head, "vec") || starts_with(head, "\xEF\xBB\xBFvec")) return FORMAT_NORM;
  return FORMAT_UNKNOWN;
}

/* A file that is compressed or damaged goes to its likeliest reader, which can say what is wrong with it. */
static dt_status guess(const char *path, const uint8_t *head, int64_t bytes, file_format *format) {
  size_t seen = bytes < FORMAT_HEAD_BYTES ? (size_t)bytes : FORMAT_HEAD_BYTES;
  file_format named = format_from_name(path);
  const foreign_format *foreign = foreign_by_signature(path, head, seen);
  if (!foreign && named < FORMAT_NORM) foreign = foreign_by_guess(path, head, seen);
  if (foreign) return refuse_foreign(path, foreign);
  bool is_idx = idx_match(head, bytes), is_htk = htk_match(head, bytes) && (named == FORMAT_HTK || !is_idx);
  *format = named >= FORMAT_NORM ? named : is_htk ? FORMAT_HTK : is_idx ? FORMAT_IDX : FORMAT_UNKNOWN;
  if (*format != FORMAT_UNKNOWN) return DT_OK;
  if (named == FORMAT_UNKNOWN && foreign_by_name(path)) return refuse_foreign(path, foreign_by_name(path));
  return DT_FAIL(DT_BAD_INPUT,
                 "%s is in no format that dtrain knows, or its start is damaged. Data must be pfile, IDX, "
                 ".npy or HTK, and weights safetensors, .wts, .bin or .txt.",
                 path);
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
  *format = recognise(head, bytes);
  return *format != FORMAT_UNKNOWN ? DT_OK : guess(path, head, bytes, format);
}
