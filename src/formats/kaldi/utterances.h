/* A table whose sentences are utterances in Kaldi archives. An archive and a script each only list them. */
#pragma once

#include "src/formats/kaldi/object.h"
#include "src/formats/tables/table.h"

/* For table_reader_ops. `list` calls the next two. */
dt_status utterances_open(table *t, dt_status (*list)(table *t));
dt_status utterances_read(const table *t, int64_t first, int64_t count, dt_type type, void *to);
void utterances_close(table *t);

/* Makes an archive the current one. The stream lasts until another is. */
dt_status utterances_enter(table *t, const char *path, FILE **stream);

/* Some of an object's rows, counted from 0 and inclusive. */
typedef struct {
  int64_t first, last;
} kaldi_range;

/* Adds the object at that stream's position, or with `range` a part of it, and moves past it. */
dt_status utterances_add(table *t, const char *key, const kaldi_range *range);
