/* Kaldi's .ark: again and again a key, a space and an object. Opening reads every object's header. */
#include "src/formats/kaldi/utterances.h"

#include <ctype.h>
#include <string.h>

enum { KEY_BYTES = 1024 };

static bool is_in_key(int c) { return c > ' ' && c != 0x7F; }

/* An alignment as text looks like any table, so only its name tells. */
static format_match match(const file_head *head) {
  size_t key = 0;
  while (key < head->count && is_in_key(head->bytes[key])) key++;
  if (key == 0 || key + 3 > head->count || strchr("{[\"", head->bytes[0])) return MATCH_NONE;
  if (memcmp(head->bytes + key, " \0B", 3) == 0) return MATCH_CERTAIN;
  bool opens_text = key + 4 <= head->count && memcmp(head->bytes + key, "  [", 3) == 0;
  return opens_text && isspace(head->bytes[key + 3]) ? MATCH_CERTAIN : MATCH_NONE;
}

static dt_status list_objects(table *t) {
  FILE *stream;
  DT_TRY(utterances_enter(t, t->path, &stream));
  for (;;) {
    char key[KEY_BYTES];
    int c, length = 0;
    while (isspace(c = getc(stream))) continue;
    if (c == EOF) return ferror(stream) ? DT_FAIL(DT_BAD_INPUT, "cannot read %s: %m.", t->path) : DT_OK;
    for (; is_in_key(c) && length + 1 < KEY_BYTES; c = getc(stream)) key[length++] = (char)c;
    key[length] = '\0';
    if (c != ' ' && c != '\t')
      return DT_FAIL(
          DT_BAD_INPUT,
          "%s is cut off or is no Kaldi archive: it has no key and space before byte %lld. Copy or "
          "make it again.",
          t->path, (long long)ftello(stream));
    DT_TRY(utterances_add(t, key, NULL));
  }
}

static dt_status open_table(table *t) { return utterances_open(t, list_objects); }

const file_format kaldi_archive_format = {
    .name = "Kaldi archive",
    .label = "Kaldi's .ark",
    .holds = HOLDS_ROWS,
    .endings = {".ark"},
    .match = match,
    .trusts_name = true,
    .marks_sentences = true,
    .reader =
        &(const table_reader_ops){.open = open_table, .read = utterances_read, .close = utterances_close},
};
