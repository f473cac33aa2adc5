/* A row set: the rows that a run takes from a data set, numbered from 0 in file order. */
#pragma once

#include "src/data/files/dataset.h"

/* Rows whose anchors follow one another in one sentence. All frame numbers are the data set's. */
typedef struct {
  int64_t row;       /* the first of them; the next run's `row` ends them */
  int64_t anchor;    /* its anchor */
  int64_t low, high; /* the sentence's first and last frame */
} row_run;

typedef struct rowset rowset;

struct rowset {
  dataset *data;
  row_rule rule;
  int64_t rows;
  int64_t run_count;
  row_run *runs; /* [run_count + 1]; of the last only `row` is set */
  int references;
  rowset *by_frame; /* NULL unless the rows are sequences: then the same runs, with a row for each frame */
};

/* From one row's anchor to the next one's in a run. */
static inline int rowset_stride(const rowset *set) { return set->by_frame ? set->rule.frames : 1; }

/* Sentences of pfiles, or else rows: first .. end - 1. */
typedef struct {
  int64_t first, end;
} data_range;

const char *data_range_unit(const dataset *data); /* "sentences" or "rows" */

/* Reads `text`, the value of `key`: "a-b", from 0 and inclusive. NULL, "" and "all" mean everything. */
dt_status data_range_parse(const dataset *data, const char *key, const char *text, data_range *range);

/* The rows of a range. There may be none. */
dt_status rowset_select(dataset *data, row_rule rule, data_range range, rowset **out);

/* Building a row set by hand: room for `runs` calls of rowset_add, each adding the rows anchored at frames
 * first .. end - 1 of the sentence low .. high, as far as the rule allows. */
dt_status rowset_create(dataset *data, row_rule rule, int64_t runs, rowset **out);
void rowset_add(rowset *set, int64_t first, int64_t end, int64_t low, int64_t high);

/* rowset_add for each sentence of a range. Ranges come in file order, and `sentence` is carried from 0. */
void rowset_add_range(rowset *set, data_range range, int64_t *sentence);

/* The rows that a net takes. Sets are selected, split and measured frame by frame; under rule.frames this
 * cuts each run into sequences, the last of which may be short. Otherwise it retains the set itself. */
dt_status rowset_cut(rowset *set, rowset **out);

/* The targets that the rows before `row` have. */
int64_t rowset_targets_before(const rowset *set, int64_t row);

/* The run that holds `row`. */
const row_run *rowset_find(const rowset *set, int64_t row);

/* The anchor of `row`. */
int64_t rowset_anchor(const rowset *set, int64_t row);

/* Reads one side of the anchors of rows row .. row + rows - 1. Labels are not checked. Not for
 * sequences. Any thread. */
dt_status rowset_read(const rowset *set, const file_list *side, int64_t row, int64_t rows, dt_type type,
                      void *to);

/* Sources and iterators that go on reading hold a reference of their own. So release a row set as soon as
 * they are open: resident data then lets go of its files, and of the memory that an unpacked one takes. */
rowset *rowset_retain(rowset *set);
void rowset_release(rowset *set); /* takes NULL */
