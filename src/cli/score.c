/* dtrain score CLEAN TEST */
#include "src/audio/score.h"

#include "base/file.h"
#include "base/log.h"
#include "src/audio/folder.h"
#include "src/cli/commands.h"
#include "src/formats/tables/csv_writer.h"

#include <jansson.h>
#include <math.h>
#include <string.h>

typedef struct {
  scores sums;
  int64_t files, stoi_files;
  int64_t missing; /* clean recordings that have no score */
  alignment_tally alignment;
  csv_writer rows; /* if they are asked for */
} totals;

static dt_status start_rows(const config *settings, csv_writer *rows) {
  static const char *const headings[] = {"name", "stoi", "estoi", "si_sdr", "seg_snr", "lsd"};
  if (!csv_is_named(settings->rows))
    return DT_FAIL(DT_BAD_INPUT, "rows=%s names no table. End it in .csv or .tsv.", settings->rows);
  DT_TRY(file_check_output(settings->rows, settings->overwrite));
  DT_TRY(csv_create(settings->rows, rows));
  for (size_t i = 0; i < sizeof headings / sizeof *headings; i++) csv_put_text(rows, headings[i]);
  csv_end_line(rows);
  return DT_OK;
}

static void put_row(csv_writer *rows, const char *name, const scores *one) {
  double figures[] = {one->stoi, one->estoi, one->si_sdr, one->seg_snr, one->lsd};
  csv_put_text(rows, name);
  for (size_t i = 0; i < sizeof figures / sizeof *figures; i++)
    if (isnan(figures[i]))
      csv_put_text(rows, "");
    else
      csv_put_numbers(rows, &(float){(float)figures[i]}, DT_F32, 1);
  csv_end_line(rows);
}

static dt_status add_pair(const char *clean, const char *test, const char *name, totals *all) {
  scores one;
  DT_TRY(score_files(clean, test, &one));
  if (all->rows.file.stream) put_row(&all->rows, name, &one);
  all->files++;
  alignment_add(&all->alignment, one.alignment, test, one.rate);
  all->sums.si_sdr += one.si_sdr;
  all->sums.seg_snr += one.seg_snr;
  all->sums.lsd += one.lsd;
  if (isnan(one.stoi)) {
    log_warning("%s has under 0.4 s of speech, and is left out of stoi and estoi", clean);
    return DT_OK;
  }
  all->stoi_files++;
  all->sums.stoi += one.stoi;
  all->sums.estoi += one.estoi;
  return DT_OK;
}

static dt_status add_folders(const char *clean_path, const char *test_path, folder *clean, folder *test,
                             totals *all) {
  DT_TRY(folder_search(clean_path, clean));
  DT_TRY(folder_search(test_path, test));
  for (const folder_entry *entry = test->entries; entry < test->entries + test->count; entry++) {
    const folder_entry *partner = folder_match(clean, entry->name);
    if (!partner)
      return DT_FAIL(DT_BAD_INPUT, "%s has no recording of the same name in %s. Add that, or remove this.",
                     entry->path, clean_path);
    DT_TRY(add_pair(partner->path, entry->path, entry->name, all));
  }
  if (!file_is_folder(test_path)) return DT_OK;
  all->missing = clean->unreadable;
  for (const folder_entry *entry = clean->entries; entry < clean->entries + clean->count; entry++) {
    if (folder_match(test, entry->name)) continue;
    log_warning("left out: %s has no recording of the same name in %s.", entry->path, test_path);
    all->missing++;
  }
  if (all->missing)
    log_warning("%lld recordings of %s are missing from the means, which cover %lld.",
                (long long)all->missing, clean_path, (long long)all->files);
  return DT_OK;
}

static void print_means(const totals *all) {
  double files = (double)all->files;
  json_t *result = json_pack(
      "{s:o?, s:f, s:f, s:f, s:I, s:o?, s:I}", "stoi", json_real(all->sums.stoi / (double)all->stoi_files),
      "si_sdr", all->sums.si_sdr / files, "seg_snr", all->sums.seg_snr / files, "lsd", all->sums.lsd / files,
      "files", (json_int_t)all->files, "estoi", json_real(all->sums.estoi / (double)all->stoi_files),
      "missing", (json_int_t)all->missing);
  json_dumpf(result, stdout, JSON_REAL_PRECISION(6));
  putchar('\n');
  json_decref(result);
}

dt_status command_score(config *settings, comm *ranks) {
  (void)ranks;
  const char *clean = settings->operands[0], *test = settings->operands[1];
  folder clean_files = {0}, test_files = {0};
  totals all = {0};
  if (settings->rows) DT_TRY(start_rows(settings, &all.rows));
  dt_status status = file_is_folder(clean) || file_is_folder(test)
                         ? add_folders(clean, test, &clean_files, &test_files, &all)
                         : add_pair(clean, test, basename(test), &all);
  status = file_finish(&all.rows.file, status);
  if (status == DT_OK) {
    alignment_warn(&all.alignment);
    print_means(&all);
  }
  folder_free(&clean_files);
  folder_free(&test_files);
  return status;
}
