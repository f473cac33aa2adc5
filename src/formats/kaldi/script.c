/* Kaldi's .scp: lines of "KEY FILE:OFFSET", each perhaps with a range of frames, "[FIRST:LAST]". */
#include "base/text.h"
#include "src/formats/kaldi/utterances.h"

#include <ctype.h>
#include <stdlib.h>
#include <string.h>

#define SCRIPT_MAX_BYTES ((size_t)1 << 32)

/* Cuts ":123" from the end of a text, if it has such an end. */
static bool cut_number(char *text, int64_t *number) {
  char *colon = strrchr(text, ':');
  if (!colon || !isdigit((unsigned char)colon[1]) || !text_to_integer(colon + 1, number)) return false;
  *colon = '\0';
  return true;
}

/* Ends the key, and returns the rest of the line. */
static char *cut_key(char *line) {
  char *rest = line + strcspn(line, " \t");
  if (*rest) *rest++ = '\0';
  return text_trim(rest);
}

/* HTK's lists of files end in .scp too. The first line tells, and may be longer than the head. */
static format_match match(const file_head *head) {
  if (!file_has_suffix(head->path, ".scp") && !memmem(head->bytes, head->count, ".ark:", 5))
    return MATCH_NONE;
  char line[2 * PATH_MAX] = "";
  FILE *stream = fopen(head->path, "re");
  while (stream && fgets(line, sizeof line, stream) && !*text_trim(line)) continue;
  if (stream) fclose(stream);
  char *place = cut_key(text_trim(line));
  bool is_command = file_has_suffix(place, "|");
  place[strcspn(place, "[")] = '\0';
  return is_command || cut_number(place, &(int64_t){0}) ? MATCH_CERTAIN : MATCH_NONE;
}

static dt_status parse_range(char *text, kaldi_range *range) {
  text[strlen(text) - 1] = '\0';
  if (cut_number(text, &range->last) && text_to_integer(text, &range->first) && range->first >= 0 &&
      range->first <= range->last)
    return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "Only a range of frames, [FIRST:LAST], is read. Apply others with copy-feats.");
}

/* A path starts from the working folder, as in Kaldi, or else from the script's own. */
static dt_status enter_archive(table *t, const char *path, FILE **stream) {
  const char *slash = strrchr(t->path, '/');
  char beside[2 * PATH_MAX];
  snprintf(beside, sizeof beside, "%.*s%s", slash ? (int)(slash - t->path) + 1 : 0, t->path, path);
  bool is_beside = path[0] != '/' && !file_exists(path) && file_exists(beside);
  return utterances_enter(t, is_beside ? beside : path, stream);
}

static dt_status add_line(table *t, char *line) {
  char *place = cut_key(line), *bracket = file_has_suffix(place, "]") ? strrchr(place, '[') : NULL;
  if (!*place) return DT_FAIL(DT_BAD_INPUT, "It names no file. Write KEY FILE:OFFSET.");
  if (file_has_suffix(place, "|"))
    return DT_FAIL(DT_BAD_INPUT, "It is a command, and dtrain runs none. Store its output with copy-feats.");
  kaldi_range range = {0};
  if (bracket) {
    *bracket = '\0';
    DT_TRY(parse_range(bracket + 1, &range));
  }
  int64_t offset = 0;
  cut_number(place, &offset);
  FILE *stream;
  DT_TRY(enter_archive(t, place, &stream));
  if (fseeko(stream, offset, SEEK_SET) != 0)
    return DT_FAIL(DT_BAD_INPUT, "Its offset is past any file's end.");
  return utterances_add(t, line, bracket ? &range : NULL);
}

static dt_status list_lines(table *t) {
  char *text;
  DT_TRY(file_read_text(t->path, SCRIPT_MAX_BYTES, &text));
  dt_status status = DT_OK;
  char *rest = text;
  for (long long number = 1; status == DT_OK && rest; number++) {
    char *line = text_trim(strsep(&rest, "\n"));
    if (*line) status = add_line(t, line);
    if (status != DT_OK) error_set("%s, line %lld: %s", t->path, number, error_message());
  }
  free(text);
  return status;
}

static dt_status open_table(table *t) { return utterances_open(t, list_lines); }

const file_format kaldi_script_format = {
    .name = "Kaldi script",
    .label = "Kaldi's .scp",
    .holds = HOLDS_ROWS,
    .endings = {".scp"},
    .match = match,
    .marks_sentences = true,
    .reader =
        &(const table_reader_ops){.open = open_table, .read = utterances_read, .close = utterances_close},
};
