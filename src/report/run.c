#include "src/report/run.h"

#include "base/file.h"
#include "src/model/model_file.h"
#include "src/train/folder.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RUN_TEXT_MAX_BYTES = 1 << 30 };

double run_figure(const json_t *line, const char *field) {
  const json_t *value = json_object_get(line, field);
  return json_is_number(value) ? json_number_value(value) : NAN;
}

static dt_status parse_recipe(run_record *run, const char *path, const char *text) {
  DT_TRY(config_read_text(&run->settings, text, path));
  return run->settings.net
             ? net_parse(run->settings.net, &run->net)
             : DT_FAIL(DT_BAD_INPUT, "%s has no net. Name a folder that dtrain train wrote.", path);
}

/* A last line without its end is one that a running job is still writing. */
static dt_status parse_metrics(run_record *run, const char *path, const char *text) {
  int number = 1;
  for (const char *end; (end = strchr(text, '\n')); text = end + 1, number++) {
    json_t *line = json_loadb(text, (size_t)(end - text), 0, NULL);
    const char *kind = json_string_value(json_object_get(line, "kind"));
    json_t *list = !kind                        ? NULL
                   : strcmp(kind, "epoch") == 0 ? run->epochs
                   : strcmp(kind, "step") == 0  ? run->steps
                                                : NULL;
    bool is_valid = kind && (!list || json_array_append(list, line) == 0);
    json_decref(line);
    if (!is_valid)
      return DT_FAIL(DT_BAD_INPUT, "%s is damaged in line %d. Mend or remove that line.", path, number);
  }
  return DT_OK;
}

static dt_status parse_summary(run_record *run, const char *path, const char *text) {
  json_error_t error;
  run->summary = json_loads(text, 0, &error);
  return run->summary ? DT_OK : DT_FAIL(DT_BAD_INPUT, "%s is damaged: %s. Remove it.", path, error.text);
}

/* Passes over a file that is not there. */
static dt_status read_part(run_record *run, run_file file,
                           dt_status (*parse)(run_record *, const char *, const char *)) {
  char *path, *text = NULL;
  DT_TRY(file_join(run->folder, run_file_names[file], &path));
  dt_status status = file_exists(path) ? file_read_text(path, RUN_TEXT_MAX_BYTES, &text) : DT_OK;
  if (text) status = parse(run, path, text);
  free(text);
  free(path);
  return status;
}

/* The curves are still worth showing where the weights are gone or damaged, so this cannot fail. */
static void read_shapes(run_record *run) {
  static const run_file holders[] = {RUN_MODEL, RUN_BEST, RUN_CHECKPOINT};
  for (size_t i = 0; i < sizeof holders / sizeof *holders && !run->has_shapes; i++) {
    char *path;
    if (file_join(run->folder, run_file_names[holders[i]], &path) != DT_OK) return;
    model saved = {0};
    run->has_shapes = model_read(path, &saved) == DT_OK;
    if (run->has_shapes) run->net = saved.net;
    model_free(&saved);
    free(path);
  }
}

static const json_t *find_best(const json_t *epochs) {
  const json_t *best = NULL;
  for (size_t i = 0; i < json_array_size(epochs); i++) {
    const json_t *line = json_array_get(epochs, i);
    double lowest = run_figure(best, "valid_loss");
    if (isnan(lowest) || run_figure(line, "valid_loss") < lowest) best = line;
  }
  return best;
}

dt_status run_read(const char *folder, int number, run_record *run) {
  *run = (run_record){.folder = folder, .number = number, .epochs = json_array(), .steps = json_array()};
  DT_TRY(read_part(run, RUN_RECIPE, parse_recipe));
  if (run->net.count == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is not a run folder: it has no %s. Name a folder that dtrain train wrote.", folder,
                   run_file_names[RUN_RECIPE]);
  DT_TRY(read_part(run, RUN_METRICS, parse_metrics));
  DT_TRY(read_part(run, RUN_SUMMARY, parse_summary));
  run->best = find_best(run->epochs);
  read_shapes(run);
  return DT_OK;
}

void run_free(run_record *run) {
  config_free(&run->settings);
  json_decref(run->epochs);
  json_decref(run->steps);
  json_decref(run->summary);
}
