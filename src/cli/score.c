/* dtrain score CLEAN TEST */
#include "src/audio/score.h"

#include "base/file.h"
#include "base/log.h"
#include "src/audio/folder.h"
#include "src/cli/commands.h"

#include <jansson.h>
#include <math.h>

typedef struct {
  scores sums;
  int64_t files, stoi_files;
} totals;

static dt_status add_pair(const char *clean, const char *test, totals *all) {
  scores one;
  DT_TRY(score_files(clean, test, &one));
  all->files++;
  all->sums.si_sdr += one.si_sdr;
  all->sums.seg_snr += one.seg_snr;
  all->sums.lsd += one.lsd;
  if (isnan(one.stoi)) {
    log_warning("%s has under 0.4 s of speech, and is left out of stoi", clean);
    return DT_OK;
  }
  all->stoi_files++;
  all->sums.stoi += one.stoi;
  return DT_OK;
}

static dt_status add_folders(const char *clean_path, const char *test_path, totals *all) {
  folder clean = {0}, test = {0};
  dt_status status;
  DT_TRY_GOTO(folder_search(clean_path, &clean));
  DT_TRY_GOTO(folder_search(test_path, &test));
  for (const folder_entry *entry = test.entries; entry < test.entries + test.count; entry++) {
    const folder_entry *partner = folder_match(&clean, entry->name);
    DT_TRY_GOTO(partner ? add_pair(partner->path, entry->path, all)
                        : DT_FAIL(DT_BAD_INPUT,
                                  "%s has no recording of the same name in %s. Add that, or remove this.",
                                  entry->path, clean_path));
  }
  for (const folder_entry *entry = clean.entries; entry < clean.entries + clean.count; entry++)
    if (!folder_match(&test, entry->name) && file_is_folder(test_path))
      log_warning("left out: %s has no recording of the same name in %s.", entry->path, test_path);
done:
  folder_free(&clean);
  folder_free(&test);
  return status;
}

dt_status command_score(config *settings, comm *ranks) {
  (void)ranks;
  const char *clean = settings->operands[0], *test = settings->operands[1];
  totals all = {0};
  DT_TRY(file_is_folder(clean) || file_is_folder(test) ? add_folders(clean, test, &all)
                                                       : add_pair(clean, test, &all));
  double files = (double)all.files;
  json_t *result =
      json_pack("{s:o?, s:f, s:f, s:f, s:I}", "stoi", json_real(all.sums.stoi / (double)all.stoi_files),
                "si_sdr", all.sums.si_sdr / files, "seg_snr", all.sums.seg_snr / files, "lsd",
                all.sums.lsd / files, "files", (json_int_t)all.files);
  json_dumpf(result, stdout, JSON_REAL_PRECISION(6));
  putchar('\n');
  json_decref(result);
  return DT_OK;
}
