#include "src/report/report.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/report/page.h"
#include "src/train/checkpoint/folder.h"

#include <math.h>
#include <stdlib.h>

/* Runs without validation come last. Ties keep the order in which they were named. */
static int compare_runs(const void *left, const void *right) {
  const run_record *a = left, *b = right;
  double first = fmin(a->best[FIGURE_VALID_LOSS], INFINITY);
  double second = fmin(b->best[FIGURE_VALID_LOSS], INFINITY);
  return first < second ? -1 : first > second ? 1 : a->number - b->number;
}

static dt_status write_page(const char *path, const run_record *runs, int count) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  return file_finish(&writer, page_write(writer.stream, runs, count));
}

static void print_ranking(FILE *stream, const run_record *runs, int count) {
  static const figure fields[] = {FIGURE_VALID_LOSS, FIGURE_VALID_ERROR, FIGURE_TRAIN_LOSS, FIGURE_EPOCH};
  enum { FIELDS = sizeof fields / sizeof *fields };
  for (int f = 0; f < FIELDS; f++) fprintf(stream, "%-12s ", figure_names[fields[f]]);
  fputs("run\n", stream);
  for (const run_record *run = runs; run < runs + count; run++) {
    for (int f = 0; f < FIELDS; f++) {
      double value = run->best[fields[f]];
      if (isnan(value))
        fprintf(stream, "%-12s ", "-");
      else
        fprintf(stream, "%-12.6g ", value);
    }
    fprintf(stream, "%s\n", run->folder);
  }
}

static void warn_of_other_losses(const run_record *runs, int count) {
  for (int i = 1; i < count; i++)
    if (runs[i].settings.loss != runs->settings.loss) {
      log_warning("%s and %s have different loss functions, so their order means little.", runs->folder,
                  runs[i].folder);
      return;
    }
}

dt_status report_write(const char *const *folders, int count, FILE *ranking) {
  run_record *runs;
  DT_TRY(DT_NEW(runs, (size_t)count));
  char *path = NULL;
  dt_status status;
  for (int i = 0; i < count; i++) DT_TRY_GOTO(run_read(folders[i], i, &runs[i]));
  qsort(runs, (size_t)count, sizeof *runs, compare_runs);
  DT_TRY_GOTO(file_join(folders[0], run_file_names[RUN_REPORT], &path));
  DT_TRY_GOTO(write_page(path, runs, count));
  warn_of_other_losses(runs, count);
  if (ranking) print_ranking(ranking, runs, count);
  log_info("wrote %s", path);
done:
  for (int i = 0; i < count; i++) run_free(&runs[i]);
  free(runs);
  free(path);
  return status;
}
