/* Sources and iterators, over files in which every frame and target holds its own number. */
#include "base/integer.h"
#include "base/random.h"
#include "src/data/loader/iterator.h"
#include "src/data/rows/fingerprint.h"
#include "src/data/rows/shuffle.h"
#include "src/data/rows/split.h"
#include "src/data/sources/chunks.h"
#include "src/data/sources/file_source.h"
#include "src/data/statistics/statistics.h"
#include "src/formats/tables/table_writer.h"
#include "tests/unit/support.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include <cmocka.h>

enum { WIDTH = 5, SENTENCES = 60, MOST_FRAMES = SENTENCES * 120 };

typedef struct {
  char path[64];
  dataset *data;
  int64_t low[MOST_FRAMES], high[MOST_FRAMES]; /* of each frame's sentence */
  backend_device *cpu;
  /* The CPU's memory, claiming not to be the host's, so that everything is staged and copied as for a GPU. */
  backend_device *staged;
} fixture;

static int64_t pick(uint32_t trial, uint32_t what, int64_t low, int64_t high) {
  return low + (int64_t)(random_philox(7, trial, what, 0, 0).word[0] % (uint64_t)(high - low + 1));
}

static int set_up(void **state) {
  fixture *f = *state = calloc(1, sizeof *f);
  snprintf(f->path, sizeof f->path, "%s/dtrain-sources-%d.pfile", P_tmpdir, getpid());
  table_layout layout = {.format = &pfile_format,
                         .row = {.rank = 1, .dims = {WIDTH}, .width = WIDTH, .kind = ELEMENT_REAL}};
  table_writer *writer = NULL;
  OK(table_create(f->path, &layout, &writer));
  for (int64_t s = 0, frame = 0; s < SENTENCES; s++) {
    int64_t low = frame, end = low + (s % 3 ? pick((uint32_t)s, 0, 1, 120) : pick((uint32_t)s, 0, 1, 7));
    for (; frame < end; frame++) {
      float values[WIDTH] = {(float)frame, 3};
      OK(table_append(writer, values, 1));
      f->low[frame] = low;
      f->high[frame] = end - 1;
    }
    OK(table_end_sentence(writer));
  }
  OK(table_finish(writer, DT_OK));
  OK(dataset_open((named_files){"x", f->path}, (named_files){"y", f->path}, &f->data));
  OK(backend_cpu()->device_open(0, 1, &f->cpu));
  OK(backend_cpu()->device_open(0, 1, &f->staged));
  f->staged->is_host = false;
  return 0;
}

static int tear_down(void **state) {
  fixture *f = *state;
  dataset_release(f->data);
  backend_cpu()->device_close(f->cpu);
  backend_cpu()->device_close(f->staged);
  remove(f->path);
  free(f);
  return 0;
}

static int64_t clamp(int64_t value, int64_t low, int64_t high) { return min64(max64(value, low), high); }
static int64_t number_at(const void *rows, int64_t index) {
  return (int64_t)((const float *)rows)[index * WIDTH];
}

/* Checks what the gather would see of a row, and returns its anchor. */
static int64_t check_row(const fixture *f, row_rule rule, const slab *data, int64_t index) {
  row_descriptor row = data->rows[index];
  int64_t anchor = number_at(data->targets, row.target), low = f->low[anchor], high = f->high[anchor];
  for (int k = 0; k < rule.context; k++)
    assert_int_equal(number_at(data->frames, clamp(row.first + k, row.low, row.high)),
                     clamp(anchor - rule.offset + k, low, high));
  if (rule.whole_windows)
    assert_true(anchor - rule.offset >= low && anchor - rule.offset + rule.context - 1 <= high);
  if (!rule.noise_estimate) return anchor;
  int64_t heads = min64(NOISE_ESTIMATE_FRAMES, high - low + 1);
  assert_int_equal(min64(NOISE_ESTIMATE_FRAMES, row.high - row.low + 1), heads);
  for (int k = 0; k < heads; k++) assert_int_equal(number_at(data->frames, row.low + k), low + k);
  return anchor;
}

/* A row set under a rule, a range and perhaps a split that the trial's number decides. */
static rowset *some_rows(const fixture *f, uint32_t trial) {
  row_rule rule = {.context = (int)pick(trial, 1, 1, 9),
                   .whole_windows = trial % 3 == 0,
                   .noise_estimate = trial % 4 == 1};
  rule.offset = (int)pick(trial, 2, 0, rule.context - 1);
  data_range range = {pick(trial, 3, 0, 5), pick(trial, 4, 20, SENTENCES)};
  rowset *set = NULL, *held = NULL;
  OK(trial % 5
         ? rowset_select(f->data, rule, range, &set)
         : split_rows(f->data, rule, range, (split_options){.fraction = 0.4, .seed = trial}, &set, &held));
  rowset_release(held);
  return set;
}

/* Puts this rank's anchors of steps first_step onward at their places in the epoch. */
static void read_share(const fixture *f, const rowset *set, const source_options *options, source *rows,
                       int epoch, int64_t first_step, int64_t *anchors) {
  for (int64_t step = first_step; step < rows->steps;) {
    source_slab part;
    OK(rows->fetch(rows, epoch, step, &part));
    assert_in_range(step, part.first_step, part.first_step + part.steps - 1);
    int64_t index = source_share_rows(options, (step - part.first_step) * options->bunch);
    for (; step < part.first_step + part.steps; step++) {
      int bunch = step + 1 == part.first_step + part.steps ? part.last_bunch : options->bunch;
      for (int64_t place = share_start(bunch, options->rank, options->ranks);
           place < share_start(bunch, options->rank + 1, options->ranks); place++)
        anchors[step * options->bunch + place] = check_row(f, set->rule, &part.data, index++);
    }
  }
}

/* The anchors of an epoch, as all the ranks together see them. Free them. */
static int64_t *read_epoch(const fixture *f, rowset *set, source_options options, stream_order order,
                           int epoch, int64_t first_step) {
  int64_t *anchors = calloc(MOST_FRAMES, sizeof *anchors);
  for (options.rank = 0; options.rank < options.ranks; options.rank++) {
    source *rows = NULL;
    OK(file_source_open(set, &options, order, &rows));
    assert_int_equal(rows->rows, set->rows);
    /* A run from the start comes through the epoch before; a resumed one does not. */
    if (first_step == 0 && epoch > 0) read_share(f, set, &options, rows, epoch - 1, 0, anchors);
    read_share(f, set, &options, rows, epoch, first_step, anchors);
    rows->close(rows);
  }
  return anchors;
}

static int by_value(const void *a, const void *b) { return (int)(*(const int64_t *)a - *(const int64_t *)b); }

static void check_epochs(const fixture *f, rowset *set, source_options options, stream_order order,
                         int ranks) {
  size_t bytes = (size_t)set->rows * sizeof(int64_t);
  int64_t *first = read_epoch(f, set, options, order, 0, 0),
          *second = read_epoch(f, set, options, order, 1, 0);
  assert_int_equal(memcmp(first, second, bytes) != 0, options.shuffle);

  options.ranks = ranks;
  options.device = f->staged;
  options.threads = 3;
  int64_t step = divide_up(set->rows, options.bunch) / 2, skipped = step * options.bunch;
  int64_t *shared = read_epoch(f, set, options, order, 1, 0),
          *resumed = read_epoch(f, set, options, order, 1, step);
  assert_memory_equal(shared, second, bytes);
  assert_memory_equal(resumed + skipped, second + skipped, bytes - (size_t)skipped * sizeof(int64_t));

  if (options.shuffle) qsort(second, (size_t)set->rows, sizeof *second, by_value);
  for (int64_t row = 0; row < set->rows; row++) assert_int_equal(second[row], rowset_anchor(set, row));
  free(first);
  free(second);
  free(shared);
  free(resumed);
}

static void every_row_comes_once_in_an_order_that_ranks_and_resuming_keep(void **state) {
  const fixture *f = *state;
  for (uint32_t trial = 0; trial < 90; trial++) {
    rowset *set = some_rows(f, trial);
    source_options options = {.device = f->cpu,
                              .ranks = 1,
                              .bunch = (int)pick(trial, 5, 1, trial % 2 ? 150 : 9),
                              .epochs = 2,
                              .seed = trial,
                              .shuffle = trial % 7 != 0,
                              .threads = 1};
    int64_t needed = 0, cache = pick(trial, 6, 15000, 150000);
    stream_order order = {0};
    if (trial % 11 > 1) order = stream_order_for(set, options.bunch, options.shuffle, cache, &needed);
    assert_true(needed <= cache || order.slab_steps == 1);
    check_epochs(f, set, options, order, (int)pick(trial, 7, 2, 6));
    rowset_release(set);
  }
}

/* A checkpoint keeps only the two numbers of the order, so what they stand for must never change. */
static void a_streamed_order_is_that_of_the_first_release(void **state) {
  const fixture *f = *state;
  rowset *set = NULL;
  OK(rowset_select(f->data, (row_rule){.context = 3, .offset = 1}, (data_range){0, SENTENCES}, &set));
  source_options options = {
      .device = f->cpu, .ranks = 1, .bunch = 30, .epochs = 2, .seed = 5, .shuffle = true};
  int64_t *anchors = read_epoch(f, set, options, (stream_order){.slab_steps = 40, .substreams = 8}, 1, 0);
  uint64_t sample = 0;
  OK(fingerprint_sample(set, &sample));
  assert_int_equal(fingerprint_add(sample, anchors, (size_t)set->rows * sizeof *anchors),
                   UINT64_C(0x4d113a9f4b28c2));
  free(anchors);
  rowset_release(set);
}

/* The shuffle as released checkpoints expect it, a row at a time. */
static void shuffle_plainly(int32_t *order, int64_t count, shuffle_key key) {
  for (int64_t i = 0; i < count; i++) {
    random_block block = random_philox(key.seed, (uint32_t)(i / 2), key.window, key.epoch, key.tag);
    unsigned __int128 draw = (uint64_t)block.word[i % 2 * 2 + 1] << 32 | block.word[i % 2 * 2];
    int64_t place = (int64_t)(draw * (uint64_t)(i + 1) >> 64);
    order[i] = order[place];
    order[place] = (int32_t)i;
  }
}

static void many_rows_are_shuffled_and_dealt_alike_on_any_threads(void **state) {
  const fixture *f = *state;
  enum { ROWS = 400003, BUNCH = 1001 };
  static int32_t expected[ROWS], order[ROWS];
  static row_descriptor rows[ROWS], dealt[ROWS];
  shuffle_key key = {.seed = 7, .window = 2, .epoch = 3, .tag = RANDOM_TAG(RANDOM_ORDER, 0)};
  shuffle_plainly(expected, ROWS, key);
  for (int32_t row = 0; row < ROWS; row++) rows[row].target = row;
  for (int threads = 1; threads <= 3; threads += 2) {
    shuffle_fill(order, ROWS, key, threads);
    assert_memory_equal(order, expected, sizeof order);

    source_options options = {.device = f->staged, .rank = 1, .ranks = 3, .bunch = BUNCH, .threads = threads};
    memset(dealt, 0xFF, sizeof dealt);
    int64_t count = source_deal(&options, rows, order, ROWS, dealt), seen = 0;
    for (int64_t i = 0; i < ROWS; i++) {
      int64_t bunch = min64(BUNCH, ROWS - i / BUNCH * BUNCH);
      if (i % BUNCH >= bunch / 3 && i % BUNCH < 2 * bunch / 3)
        assert_int_equal(dealt[seen++].target, expected[i]);
    }
    assert_int_equal(count, seen);
  }
}

static void an_iterator_gives_whole_batches_in_file_order(void **state) {
  const fixture *f = *state;
  for (uint32_t trial = 0; trial < 60; trial++) {
    rowset *set = some_rows(f, trial);
    iterator_options options = {.device = trial % 2 ? f->staged : f->cpu,
                                .batch_rows = (int)pick(trial, 5, 1, 900),
                                .ranks = (int)pick(trial, 6, 1, 5),
                                .cache = trial % 3 ? pick(trial, 7, 1, 60000) : 0,
                                .most_rows = trial % 4 ? 0 : 300,
                                .threads = 2};
    int64_t row = 0;
    for (; options.rank < options.ranks; options.rank++) {
      iterator *rows = NULL;
      OK(iterator_open(set, &options, &rows));
      for (int64_t turn = 0; turn < 2 * rows->slabs; turn++) {
        iterator_slab part;
        OK(iterator_fetch(rows, turn % rows->slabs, &part));
        if (turn == rows->slabs) row -= rows->rows;
        assert_int_equal(part.first_row, row);
        assert_int_equal(row % options.batch_rows, 0);
        if (options.most_rows) assert_true(part.rows <= max64(options.most_rows, options.batch_rows));
        for (int64_t i = 0; i < part.rows; i++)
          assert_int_equal(check_row(f, set->rule, &part.data, i), rowset_anchor(set, row++));
      }
      iterator_close(rows);
    }
    assert_int_equal(row, set->rows);
    rowset_release(set);
  }
}

static void a_split_takes_whole_sentences_and_loses_none(void **state) {
  const fixture *f = *state;
  rowset *kept = NULL, *held = NULL;
  OK(split_rows(f->data, (row_rule){.context = 1}, (data_range){0, SENTENCES},
                (split_options){.fraction = 0.25, .seed = 1}, &kept, &held));
  assert_int_equal(held->run_count, SENTENCES / 4);
  assert_int_equal(kept->run_count, SENTENCES - SENTENCES / 4);
  assert_int_equal(kept->rows + held->rows, f->data->inputs->rows);
  for (const row_run *run = held->runs; run < held->runs + held->run_count; run++) {
    assert_int_equal(run[1].row - run->row, f->high[run->anchor] - f->low[run->anchor] + 1);
    for (int64_t i = 0; i < kept->run_count; i++) assert_int_not_equal(kept->runs[i].anchor, run->anchor);
  }
  rowset_release(kept);
  rowset_release(held);
}

static void statistics_are_the_populations_and_a_constant_column_is_only_centred(void **state) {
  const fixture *f = *state;
  rowset *set = NULL;
  norm found = {0};
  OK(rowset_select(f->data, (row_rule){.context = 1}, (data_range){0, SENTENCES}, &set));
  OK(statistics_compute(set, SIDE_INPUTS, (column_groups){0}, 0.5, NULL, 3, &found));
  double n = (double)set->rows;
  assert_float_equal(found.mean[0], 0.5 * (n - 1) / 2, 1e-3);
  assert_float_equal(found.scale[0] * found.scale[0] * 0.25 * (n * n - 1) / 12, 1, 1e-6);
  assert_true(found.mean[1] == 1.5f && found.scale[1] == 1);
  norm_free(&found);
  rowset_release(set);
}

static void the_generator_starts_as_srand48_does(void **state) {
  (void)state;
  const int64_t seeds[] = {0, 27863875, -5, INT64_C(1) << 35 | 9};
  for (size_t i = 0; i < sizeof seeds / sizeof *seeds; i++) {
    rand48 random = rand48_seeded(seeds[i]);
    srand48(seeds[i]);
    assert_int_equal(nrand48(random.words), lrand48());
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(every_row_comes_once_in_an_order_that_ranks_and_resuming_keep),
      cmocka_unit_test(a_streamed_order_is_that_of_the_first_release),
      cmocka_unit_test(many_rows_are_shuffled_and_dealt_alike_on_any_threads),
      cmocka_unit_test(an_iterator_gives_whole_batches_in_file_order),
      cmocka_unit_test(a_split_takes_whole_sentences_and_loses_none),
      cmocka_unit_test(statistics_are_the_populations_and_a_constant_column_is_only_centred),
      cmocka_unit_test(the_generator_starts_as_srand48_does),
  };
  return cmocka_run_group_tests(tests, set_up, tear_down);
}
