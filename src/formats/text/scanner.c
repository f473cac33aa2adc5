#include "src/formats/text/scanner.h"

#include "base/file.h"
#include "base/integer.h"
#include "base/memory.h"
#include "base/text.h"

#include <stdlib.h>
#include <string.h>

enum { WINDOW_BYTES = 3 * SCANNER_MAX_ROW_BYTES, DEFLATE_MAX_RATIO = 1032 };

dt_status scanner_refill(scanner *s) {
  size_t kept = (size_t)(s->end - s->at), room = s->window_bytes - 1 - kept;
  if (s->has_all || kept > SCANNER_MAX_ROW_BYTES) return DT_OK;
  memmove(s->window, s->at, kept);
  size_t added = gzfread(s->window + kept, 1, room, s->stream);
  s->window[kept + added] = '\0';
  s->at = s->window;
  s->end = s->window + kept + added;
  s->has_all = added < room;
  int error;
  gzerror(s->stream, &error);
  if (error != Z_OK)
    return DT_FAIL(DT_BAD_INPUT, "%s is cut off or damaged. Copy or download it again.", s->path);
  if (s->has_all || s->window_bytes == WINDOW_BYTES) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s grew while dtrain was reading it. Start again once nothing writes to it.",
                 s->path);
}

dt_status scanner_open(const char *path, scanner *s) {
  *s = (scanner){.path = path, .line = 1, .separator = ','};
  file_reader file;
  DT_TRY(file_open(path, &file));
  s->file_bytes = file.bytes;
  file_close(&file);
  s->stream = gzopen(path, "rbe");
  if (!s->stream) return DT_FAIL(DT_BAD_INPUT, "%s cannot be opened. Check that it is still there.", path);
  int64_t most = min64(s->file_bytes, WINDOW_BYTES) * (gzdirect(s->stream) ? 1 : DEFLATE_MAX_RATIO);
  s->window_bytes = (size_t)min64(most + 2, WINDOW_BYTES);
  DT_TRY(DT_NEW(s->window, s->window_bytes));
  DT_TRY(DT_NEW(s->cell, s->window_bytes));
  s->at = s->end = s->window;
  DT_TRY(scanner_refill(s));
  if (strncmp(s->at, "\xFF\xFE", 2) == 0 || strncmp(s->at, "\xFE\xFF", 2) == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is UTF-16 text. Save it as CSV in UTF-8, or convert it with iconv -f utf-16 -t utf-8.",
                   path);
  if (strncmp(s->at, "\xEF\xBB\xBF", 3) == 0) s->at += 3;
  return DT_OK;
}

void scanner_close(scanner *s) {
  if (s->stream) gzclose(s->stream);
  free(s->window);
  free(s->cell);
}

double scanner_progress(const scanner *s) {
  double unpacked = (double)gztell(s->stream), used = unpacked - (double)(s->end - s->at);
  return used / unpacked * (s->has_all ? 1 : (double)gzoffset(s->stream) / (double)s->file_bytes);
}

static bool ends_line(char c) { return c == '\n' || c == '\r' || c == '\0'; }
static bool is_padding(const scanner *s, char c) { return c == ' ' || (c == '\t' && s->separator != '\t'); }

static const char *skip_padding(const scanner *s, const char *at) {
  while (is_padding(s, *at)) at++;
  return at;
}

/* A NUL is never passed. */
static void pass_line_end(scanner *s, const char *at) {
  s->line += *at != '\0';
  s->at = at + (*at != '\0') + (at[0] == '\r' && at[1] == '\n');
}

line_kind scanner_start_row(scanner *s) {
  const char *at = s->row = s->at;
  /* #N/A and #3 are cells. */
  bool is_comment = at[0] == '#' && (at[1] == ' ' || at[1] == '#' || ends_line(at[1]) || s->separator == ' ');
  if (is_comment) at += strcspn(at, "\r\n");
  while (is_padding(s, *at) || *at == s->separator) at++;
  if (ends_line(*at) && (*at || (at == s->end && s->has_all))) {
    pass_line_end(s, at);
    return is_comment ? LINE_COMMENT : LINE_EMPTY;
  }
  s->at = skip_padding(s, s->at);
  s->row_ended = false;
  return LINE_ROW;
}

bool scanner_end_cell_slowly(scanner *s, const char *end) {
  const char *at = skip_padding(s, end);
  if (ends_line(*at)) {
    pass_line_end(s, at);
    s->row_ended = true;
    return true;
  }
  if (s->separator == ' ' ? at == end : *at != s->separator) return false;
  s->at = s->separator == ' ' ? at : skip_padding(s, at + 1);
  return true;
}

/* Copies what lies between the quotes. A stray one would swallow rows, so a cell of several lines must end at
 * its closing quote. */
static dt_status read_quoted(scanner *s, char **to) {
  int64_t first_line = s->line;
  const char *at = s->at + 1;
  for (; *at && (at[0] != '"' || at[1] == '"'); at += 1 + (*at == '"')) {
    s->line += at[0] == '\n' || (at[0] == '\r' && at[1] != '\n');
    if (at[0] != '\r' || at[1] != '\n') *(*to)++ = *at;
  }
  if (*at) s->at = at + 1;
  scanner after = *s;
  if (*at && (s->line == first_line || scanner_end_cell_slowly(&after, s->at))) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s, line %lld: a quote opens a cell and does not close it. Close it, or remove it.",
                 s->path, (long long)first_line);
}

dt_status scanner_read_cell(scanner *s, char **text) {
  char *to = s->cell;
  if (*s->at == '"') DT_TRY(read_quoted(s, &to));
  const char *at = s->at;
  while (!ends_line(*at) && *at != s->separator && (*at != '\t' || s->separator != ' ')) *to++ = *at++;
  *to = '\0';
  scanner_end_cell_slowly(s, at);
  *text = text_trim(s->cell);
  return DT_OK;
}

dt_status scanner_end_row(const scanner *s) {
  if (s->at - s->row > SCANNER_MAX_ROW_BYTES)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has a row longer than the limit of %d MiB. Save so wide a table as .npy.", s->path,
                   SCANNER_MAX_ROW_BYTES >> 20);
  if (*s->at || s->at == s->end) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "%s, line %lld: there is a NUL byte, so the file is damaged or not UTF-8 text. Save it "
                 "again as CSV in UTF-8.",
                 s->path, (long long)s->line);
}
