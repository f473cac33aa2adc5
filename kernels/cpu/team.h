/* The CPU backend's threads. Work is cut into tasks by shapes and the thread count alone, and a task never
 * adds into another's results, so that a rerun repeats bit for bit. */
#pragma once

#include "kernels/backend.h"

/* Items first .. first + count - 1. */
typedef struct {
  size_t first, count;
} span;

static inline size_t span_end(span s) { return s.first + s.count; }

/* The next piece of `whole`, from `first` on, of at most `most` items. Empty once `whole` is used up. */
static inline span span_piece(span whole, size_t first, size_t most) {
  size_t left = span_end(whole) - first;
  return (span){first, left < most ? left : most};
}

/* `SPAN_EACH(piece, whole, 64) { ... }` goes through `whole` in pieces of at most 64 items. */
#define SPAN_EACH(piece, whole, most)                                                                        \
  for (span piece = span_piece(whole, (whole).first, most); (piece).count > 0;                               \
       (piece) = span_piece(whole, span_end(piece), most))

/* Share `index` of `shares` nearly equal ones, cut at multiples of `grain` from the start of `whole`. */
span span_share(span whole, int index, int shares, size_t grain);

/* One of `count` tasks that run side by side. `index` also names its scratch memory. */
typedef struct {
  int index, count;
} task;

typedef void task_function(const void *job, task self);

/* How many tasks, from 1 to `threads`, are worth starting for so many multiply-adds or their like. */
int team_tasks(int threads, size_t operations);

/* Runs `tasks` tasks and waits for them. Inside a task BLAS uses one thread and denormals count as zero. */
void team_run(int threads, int tasks, task_function *function, const void *job);
