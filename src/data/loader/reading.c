#include "src/data/loader/reading.h"

#include "base/integer.h"
#include "base/parallel.h"
#include "src/data/files/span_reader.h"

#include <stdlib.h>

/* Fingerprints and the order of streamed rows follow from the size of a piece, and checkpoints rely on both.
 */
enum { PIECE_BYTES = 1 << 20 };

/* What some rows of one run need from the files. */
typedef struct {
  int64_t anchor, rows;
  bool starts_sentence;
  int64_t head;          /* frames from the sentence's start, for the noise estimate, ahead of ... */
  int64_t first, frames; /* ... those that the windows cover */
} stretch;

/* The part of `run` within rows row .. end - 1. */
static stretch stretch_of(const rowset *set, const row_run *run, int64_t row, int64_t end) {
  row_rule rule = set->rule;
  int stride = rowset_stride(set);
  row = max64(row, run->row);
  stretch part = {.anchor = run->anchor + (row - run->row) * stride, .rows = min64(end, run[1].row) - row};
  part.starts_sentence = part.anchor == run->low;
  part.first = max64(run->low, part.anchor - rule.offset);
  int64_t last = part.anchor + part.rows * stride - 1 - rule.offset + rule.context - 1;
  if (rule.noise_estimate) {
    part.head = min64(part.first - run->low, NOISE_ESTIMATE_FRAMES);
    last = max64(last, run->low + NOISE_ESTIMATE_FRAMES - 1);
  }
  part.frames = min64(last, run->high) - part.first + 1;
  return part;
}

int64_t reading_piece_rows(const rowset *set) {
  size_t row_bytes = dataset_frame_bytes(set->data) + dataset_target_bytes(set->data);
  return max64(PIECE_BYTES / (int64_t)row_bytes / rowset_stride(set), 1 + 16 * (int64_t)reading_margin(set));
}

int64_t reading_frames(const rowset *set, int64_t row, int64_t rows) {
  int64_t frames = 0;
  for (const row_run *run = rowset_find(set, row); run->row < row + rows; run++) {
    stretch part = stretch_of(set, run, row, row + rows);
    frames += part.head + part.frames;
  }
  return frames;
}

int reading_margin(const rowset *set) {
  return set->rule.context - 1 + (set->rule.noise_estimate ? NOISE_ESTIMATE_FRAMES : 0);
}

/* Takes back the last piece if `row` continues it and it has room, so that it is laid out again, longer. */
static int64_t reopen_last(reading *list, int64_t row) {
  if (list->count == 0) return row;
  const piece *last = &list->pieces[list->count - 1];
  if (last->row + last->rows != row || last->rows >= reading_piece_rows(list->set)) return row;
  list->count--;
  list->rows -= last->rows;
  list->frames -= last->frames;
  return last->row;
}

static dt_status grow_list(reading *list) {
  if (list->count < list->capacity) return DT_OK;
  int64_t capacity = 2 * list->capacity + 64;
  piece *grown = realloc(list->pieces, (size_t)capacity * sizeof *grown);
  if (!grown) return DT_FAIL(DT_FAILED, "Out of memory while planning reads. Lower cache.");
  list->pieces = grown;
  list->capacity = capacity;
  return DT_OK;
}

dt_status reading_add(reading *list, int64_t row, int64_t rows) {
  int64_t end = row + rows, piece_rows = reading_piece_rows(list->set);
  for (row = reopen_last(list, row); row < end; row += piece_rows) {
    DT_TRY(grow_list(list));
    piece *part = &list->pieces[list->count++];
    *part = (piece){.row = row,
                    .rows = min64(piece_rows, end - row),
                    .first_frame = list->frames,
                    .first_row = list->rows};
    part->frames = reading_frames(list->set, row, part->rows);
    list->rows += part->rows;
    list->frames += part->frames;
  }
  return DT_OK;
}

void reading_clear(reading *list) { list->count = list->rows = list->frames = 0; }

void reading_free(reading *list) {
  free(list->pieces);
  *list = (reading){0};
}

/* A sequence has a target for each frame. */
static int64_t count_targets(const rowset *set, int64_t frames, int64_t rows) {
  return set->by_frame ? frames : rows;
}

slab_bytes reading_bytes(const rowset *set, int64_t frames, int64_t rows) {
  return (slab_bytes){.frames = (size_t)frames * dataset_frame_bytes(set->data),
                      .targets = (size_t)count_targets(set, frames, rows) * dataset_target_bytes(set->data),
                      .rows = (size_t)rows * sizeof(row_descriptor)};
}

/* `low` and `high` bound what was read. A window reaches past that only at its sentence's edge. */
static void describe(const rowset *set, stretch part, int64_t low, int64_t target, row_descriptor *rows) {
  int64_t first = low + part.head + part.anchor - set->rule.offset - part.first;
  int64_t high = low + part.head + part.frames - 1;
  if (set->by_frame && !part.starts_sentence) low--; /* see sequence_continues */
  for (int64_t i = 0, at = 0; i < part.rows; i++, at += rowset_stride(set))
    rows[i] = (row_descriptor){(int32_t)(first + at), (int32_t)low, (int32_t)high, (int32_t)(target + at)};
}

static dt_status add_runs(const rowset *set, const piece *part, span_reader *frames, span_reader *targets,
                          row_descriptor *rows) {
  int64_t end = part->row + part->rows, frame = part->first_frame, done = 0;
  for (const row_run *run = rowset_find(set, part->row); run->row < end; run++) {
    stretch next = stretch_of(set, run, part->row, end);
    DT_TRY(span_reader_add(frames, run->low, next.head));
    DT_TRY(span_reader_add(frames, next.first, next.frames));
    DT_TRY(span_reader_add(targets, next.anchor, count_targets(set, next.frames, next.rows)));
    describe(set, next, frame, count_targets(set, frame, part->first_row + done), rows + done);
    frame += next.head + next.frames;
    done += next.rows;
  }
  return DT_OK;
}

static dt_status check_labels(const rowset *set, const piece *part, const int32_t *labels) {
  const rowset *frames = set->by_frame ? set->by_frame : set;
  int64_t first = rowset_targets_before(set, part->row);
  for (int64_t i = 0; i < count_targets(set, part->frames, part->rows); i++)
    if (labels[i] < 0 || labels[i] >= set->data->classes)
      return dataset_refuse_label(set->data, rowset_anchor(frames, first + i), labels[i]);
  return DT_OK;
}

dt_status reading_read_piece(const rowset *set, const piece *part, slab_memory to) {
  const dataset *data = set->data;
  int64_t end =
      min64(rowset_anchor(set, part->row + part->rows - 1) + rowset_stride(set), data->inputs->rows);
  span_reader frames = {.files = data->inputs, .type = data->frame_type, .to = to.frames, .ahead_until = end};
  span_reader targets = {
      .files = data->targets, .type = data->target_type, .to = to.targets, .ahead_until = end};
  dt_status status = add_runs(set, part, &frames, &targets, to.rows);
  DT_TRY(span_reader_finish(&targets, span_reader_finish(&frames, status)));
  return to.targets && data->target_type == DT_I32 ? check_labels(set, part, to.targets) : DT_OK;
}

slab_memory reading_place(const rowset *set, const piece *part, slab_memory whole) {
  slab_bytes before = reading_bytes(set, part->first_frame, part->first_row);
  return (slab_memory){.frames = (char *)whole.frames + before.frames,
                       .targets = whole.targets ? (char *)whole.targets + before.targets : NULL,
                       .rows = whole.rows + part->first_row};
}

typedef struct {
  const reading *list;
  slab_memory to;
} read_job;

static dt_status read_in_place(void *context, int64_t index, int worker) {
  (void)worker;
  const read_job *job = context;
  const piece *part = &job->list->pieces[index];
  return reading_read_piece(job->list->set, part, reading_place(job->list->set, part, job->to));
}

dt_status reading_read(const reading *list, int threads, slab_memory to) {
  return parallel_run(threads, list->count, read_in_place, &(read_job){list, to});
}

int reading_background_threads(const backend_device *device, int threads) {
  return device->is_host ? 1 : threads;
}

int reading_threads(const rowset *set, const backend_device *device, int threads) {
  return set->data->inputs->tables[0]->format->decodes_slowly ? threads
                                                              : reading_background_threads(device, threads);
}
