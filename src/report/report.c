#include "src/report/report.h"

#include "base/file.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/report/page.h"
#include "src/report/ranking.h"
#include "src/train/checkpoint/folder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

static dt_status write_page(const char *path, const run_record *runs, int count) {
  file_writer writer;
  DT_TRY(file_create(path, &writer));
  return file_finish(&writer, page_write(writer.stream, runs, count));
}

static void print_ranking(FILE *stream, const run_record *runs, int count) {
  static const figure fields[] = {FIGURE_VALID_LOSS, FIGURE_VALID_ERROR, FIGURE_TRAIN_LOSS,
                                  FIGURE_EPOCH,      FIGURE_VALID_STOI,  FIGURE_VALID_SI_SDR};
  enum { FIELDS = sizeof fields / sizeof *fields, SPEECH_FIELDS = 2 };
  int shown = FIELDS - SPEECH_FIELDS;
  for (int i = 0; i < count; i++)
    if (runs[i].settings.valid_clean) shown = FIELDS;
  for (int f = 0; f < shown; f++) fprintf(stream, "%-12s ", figure_names[fields[f]]);
  fputs("run\n", stream);
  for (const run_record *run = runs; run < runs + count; run++) {
    for (int f = 0; f < shown; f++) {
      double value = run->best[fields[f]];
      if (isnan(value))
        fprintf(stream, "%-12s ", "-");
      else
        fprintf(stream, "%-12.6g ", value);
    }
    fprintf(stream, "%s\n", run->folder);
  }
}

static dt_status choose_path(const char *out, char **path) {
  if (file_is_folder(out)) return file_join(out, run_file_names[RUN_REPORT], path);
  if (!file_has_suffix(out, ".html") && !file_has_suffix(out, ".htm"))
    return DT_FAIL(DT_BAD_INPUT,
                   "out=%s is neither a folder nor a name that ends in .html. Give one of those.", out);
  DT_TRY(DT_NEW(*path, strlen(out) + 1));
  memcpy(*path, out, strlen(out));
  return DT_OK;
}

dt_status report_write(const char *const *folders, int count, const char *out, FILE *ranking) {
  run_record *runs;
  DT_TRY(DT_NEW(runs, (size_t)count));
  char *path = NULL;
  dt_status status;
  for (int i = 0; i < count; i++) DT_TRY_GOTO(run_read(folders[i], i, &runs[i]));
  ranking_sort(runs, count);
  DT_TRY_GOTO(choose_path(out ? out : folders[0], &path));
  DT_TRY_GOTO(write_page(path, runs, count));
  const char *obstacle = ranking_obstacle(runs, count);
  if (obstacle)
    log_warning("the runs differ in %s, so their losses do not compare. They are listed in groups, each "
                "ranked alone.",
                obstacle);
  if (ranking) print_ranking(ranking, runs, count);
  log_info("wrote %s", path);
done:
  for (int i = 0; i < count; i++) run_free(&runs[i]);
  free(runs);
  free(path);
  return status;
}
