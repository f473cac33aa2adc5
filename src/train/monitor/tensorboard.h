/* TensorBoard's event file, which mirrors metrics.jsonl: an event for each line, with a scalar for each
 * number. An epoch's are tagged with their field's name, and others as in "step/lr".
 *
 * A resumed run adds all its lines again, over their old events, which give only their time. So the file is
 * right whatever a kill left of it, and a TensorBoard that is reading it keeps its place. */
#pragma once

#include <stdbool.h>
#include <stdio.h>

typedef struct {
  FILE *stream;  /* NULL while closed; its error flag tells of a failed write */
  FILE *earlier; /* the same file, at the next old event; NULL past the last */
} event_file;

/* These two are false on failure, with errno set. Close it even then. */
bool tensorboard_open(const char *path, event_file *file);

/* Drops the old events that no line has been added over. */
bool tensorboard_cut(event_file *file);

/* Passes over what is no line of metrics. */
void tensorboard_add(event_file *file, const char *line);

void tensorboard_close(event_file *file); /* takes a zeroed one */
