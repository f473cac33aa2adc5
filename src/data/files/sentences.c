#include "src/data/files/sentences.h"

#include "base/log.h"
#include "base/memory.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
  const char *name;
  int64_t number, frames;
} sentence;

bool sentences_have_names(const file_list *list) {
  for (int i = 0; i < list->count; i++)
    if (!list->tables[i]->sentence_names) return false;
  return true;
}

static dt_status list_sentences(const file_list *list, sentence **all) {
  DT_TRY(DT_NEW(*all, (size_t)list->sentences));
  int64_t number = 0;
  for (int i = 0; i < list->count; i++) {
    const table *t = list->tables[i];
    for (int64_t s = 0; s < t->sentences; s++, number++)
      (*all)[number] = (sentence){t->sentence_names[s], number, t->starts[s + 1] - t->starts[s]};
  }
  return DT_OK;
}

static int by_name(const void *a, const void *b) {
  return strcmp(((const sentence *)a)->name, ((const sentence *)b)->name);
}

static dt_status sort_distinct(const file_list *list, sentence *all) {
  qsort(all, (size_t)list->sentences, sizeof *all, by_name);
  for (int64_t s = 1; s < list->sentences; s++)
    if (by_name(all + s - 1, all + s) == 0)
      return DT_FAIL(DT_BAD_INPUT, "%s has the utterance %.200s twice. Remove one, or check %s.", list->name,
                     all[s].name, list->key);
  return DT_OK;
}

/* `chosen` has room for each input's number, and then for each one's partner's. */
static dt_status pair(file_list *x, file_list *y, const sentence *inputs, const sentence *sorted_targets,
                      int64_t *chosen) {
  int64_t *partners = chosen + x->sentences, pairs = 0;
  const char *unpaired = NULL;
  for (const sentence *own = inputs; own < inputs + x->sentences; own++) {
    const sentence *other = bsearch(own, sorted_targets, (size_t)y->sentences, sizeof *own, by_name);
    if (!other && !unpaired) unpaired = own->name;
    if (!other) continue;
    if (other->frames != own->frames)
      return DT_FAIL(DT_BAD_INPUT,
                     "The utterance %.200s has %" PRId64 " frames in %s, but %" PRId64
                     " in %s. Check %s and %s.",
                     own->name, own->frames, x->name, other->frames, y->name, x->key, y->key);
    chosen[pairs] = own->number;
    partners[pairs++] = other->number;
  }
  if (pairs == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s and %s share no utterance: one has %.200s, the other %.200s. Check %s and %s.",
                   x->name, y->name, unpaired, sorted_targets->name, x->key, y->key);
  if (unpaired)
    log_warning("%s has no targets for %" PRId64 " of the %" PRId64
                " utterances of %s, such as %.200s. They are "
                "left out.",
                y->name, x->sentences - pairs, x->sentences, x->name, unpaired);
  DT_TRY(file_list_choose_sentences(x, chosen, pairs));
  return file_list_choose_sentences(y, partners, pairs);
}

dt_status sentences_pair_by_name(file_list *inputs, file_list *targets) {
  sentence *x = NULL, *y = NULL;
  int64_t *chosen = NULL;
  dt_status status;
  DT_TRY_GOTO(list_sentences(inputs, &x));
  DT_TRY_GOTO(list_sentences(targets, &y));
  DT_TRY_GOTO(sort_distinct(targets, y));
  DT_TRY_GOTO(DT_NEW(chosen, 2 * (size_t)inputs->sentences));
  status = pair(inputs, targets, x, y, chosen);
done:
  free(x);
  free(y);
  free(chosen);
  return status;
}
