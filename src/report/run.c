#include "src/report/run.h"

#include "base/file.h"
#include "base/memory.h"
#include "src/model/model_file.h"
#include "src/train/checkpoint/folder.h"

#include <errno.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

enum { RECIPE_MAX_BYTES = 1 << 24 };

const char *const figure_names[FIGURE_COUNT] = {
    [FIGURE_EPOCH] = "epoch",
    [FIGURE_STEP] = "step",
    [FIGURE_LR] = "lr",
    [FIGURE_TRAIN_LOSS] = "train_loss",
    [FIGURE_VALID_LOSS] = "valid_loss",
    [FIGURE_VALID_ERROR] = "valid_error",
    [FIGURE_VALID_STOI] = "valid_stoi",
    [FIGURE_VALID_SI_SDR] = "valid_si_sdr",
    [FIGURE_SAMPLES_PER_S] = "samples_per_s",
    [FIGURE_SECONDS] = "seconds",
};

/* ---- Curves ---- */

double curve_value(const curve *c, int point, figure which) {
  double count = c->figures[point][which].count;
  return count > 0 ? c->figures[point][which].sum / count : NAN;
}

static void curve_halve(curve *c) {
  for (size_t to = 0; to < CURVE_MOST_POINTS / 2; to++)
    for (int f = 0; f < FIGURE_COUNT; f++) {
      c->figures[to][f].sum = c->figures[2 * to][f].sum + c->figures[2 * to + 1][f].sum;
      c->figures[to][f].count = c->figures[2 * to][f].count + c->figures[2 * to + 1][f].count;
    }
  memset(c->figures + CURVE_MOST_POINTS / 2, 0, sizeof c->figures / 2);
  c->halvings++;
}

static void curve_add(curve *c, const double figures[FIGURE_COUNT]) {
  if (c->lines >> c->halvings == CURVE_MOST_POINTS) curve_halve(c);
  int point = (int)(c->lines++ >> c->halvings);
  c->points = point + 1;
  for (int f = 0; f < FIGURE_COUNT; f++) {
    if (!(fabs(figures[f]) < 1e90)) continue; /* missing, or more than an axis could hold */
    c->figures[point][f].sum += figures[f];
    c->figures[point][f].count++;
  }
}

/* ---- What a record says ---- */

figure run_monitored(const run_record *run) {
  switch (run->settings.monitor) {
  case MONITOR_LOSS: break;
  case MONITOR_ERROR: return FIGURE_VALID_ERROR;
  case MONITOR_STOI: return FIGURE_VALID_STOI;
  case MONITOR_SI_SDR: return FIGURE_VALID_SI_SDR;
  }
  return FIGURE_VALID_LOSS;
}

bool figure_is_better(figure which, double value, double other) {
  return which == FIGURE_VALID_STOI || which == FIGURE_VALID_SI_SDR ? value > other : value < other;
}

const json_t *run_result(const run_record *run, const char *field) {
  return json_object_get(json_object_get(run->summary, "best"), field);
}

double run_number(const json_t *value) { return json_is_number(value) ? json_number_value(value) : NAN; }

bool runs_differ_in(const run_record *runs, int count, const config_key *key) {
  for (int i = 1; i < count && key->flags & KEY_DECIDES; i++)
    if (key_differs(&runs->settings, &runs[i].settings, key)) return true;
  return false;
}

/* ---- Files ---- */

/* Jansson does not always tell a failed allocation from bad text, so clear `errno` before it parses. */
static dt_status fail_for_memory(const char *path) {
  return DT_FAIL(DT_FAILED, "out of memory while reading %s.%s", path, memory_advice());
}

static dt_status read_recipe(run_record *run, const char *path) {
  char *text = NULL;
  DT_TRY(file_read_text(path, RECIPE_MAX_BYTES, &text));
  dt_status status = config_read_text(&run->settings, text, path);
  free(text);
  DT_TRY(status);
  return run->settings.net
             ? net_parse(run->settings.net, &run->net)
             : DT_FAIL(DT_BAD_INPUT, "%s has no net. Name a folder that dtrain train wrote.", path);
}

/* False for what is no line of metrics. Kinds that a later version may add are passed over. */
static bool add_line(run_record *run, const json_t *line) {
  const char *kind = json_string_value(json_object_get(line, "kind"));
  if (!kind) return false;
  double figures[FIGURE_COUNT];
  for (int f = 0; f < FIGURE_COUNT; f++) figures[f] = run_number(json_object_get(line, figure_names[f]));
  if (strcmp(kind, "step") == 0) curve_add(&run->steps, figures);
  if (strcmp(kind, "epoch") != 0) return true;
  curve_add(&run->epochs, figures);
  run->seconds += figures[FIGURE_SECONDS];
  figure monitored = run_monitored(run);
  if (isnan(run->best[monitored]) || figure_is_better(monitored, figures[monitored], run->best[monitored]))
    memcpy(run->best, figures, sizeof figures);
  return true;
}

/* A last line without its end is one that a running job is still writing. */
static dt_status parse_metrics(run_record *run, const char *path, FILE *stream) {
  char *text = NULL;
  size_t capacity = 0;
  dt_status status = DT_OK;
  for (long long number = 1; status == DT_OK; number++) {
    errno = 0;
    ssize_t length = getline(&text, &capacity, stream);
    if (length < 0 && !feof(stream)) status = DT_FAIL(DT_FAILED, "cannot read %s: %m.", path);
    if (length <= 0 || text[length - 1] != '\n') break;
    json_t *line = json_loadb(text, (size_t)length, 0, NULL);
    if (!add_line(run, line))
      status =
          errno == ENOMEM
              ? fail_for_memory(path)
              : DT_FAIL(DT_BAD_INPUT, "%s is damaged in line %lld. Mend or remove that line.", path, number);
    json_decref(line);
  }
  free(text);
  return status;
}

static dt_status read_metrics(run_record *run, const char *path) {
  FILE *stream = fopen(path, "re");
  if (!stream) return DT_FAIL(DT_BAD_INPUT, "cannot open %s: %m.", path);
  dt_status status = parse_metrics(run, path, stream);
  fclose(stream);
  return status;
}

static dt_status read_summary(run_record *run, const char *path) {
  json_error_t error;
  errno = 0;
  run->summary = json_load_file(path, 0, &error);
  if (run->summary) return DT_OK;
  if (errno == ENOMEM) return fail_for_memory(path);
  if (json_error_code(&error) == json_error_cannot_open_file) return DT_FAIL(DT_BAD_INPUT, "%s.", error.text);
  return DT_FAIL(DT_BAD_INPUT, "%s is damaged: %s. Remove it.", path, error.text);
}

/* Passes over a file that is not there. */
static dt_status read_part(run_record *run, run_file file, dt_status (*read)(run_record *, const char *)) {
  char *path;
  DT_TRY(file_join(run->folder, run_file_names[file], &path));
  dt_status status = file_exists(path) ? read(run, path) : DT_OK;
  free(path);
  return status;
}

/* Without a sound checkpoint, runs are compared by their keys. */
static dt_status read_validation_hash(run_record *run, const char *path) {
  safetensors file = {0};
  const char *hash =
      safetensors_open(path, &file) == DT_OK ? safetensors_text(&file, "state.all_validation_hash") : NULL;
  if (hash) run->validation_hash = strtoull(hash, NULL, 16);
  safetensors_close(&file);
  return DT_OK;
}

static double mean_log_scale(const norm *n) {
  double mean = 0;
  for (int c = 0; c < n->width; c++)
    mean += log(n->precise_scale ? n->precise_scale[c] : n->scale[c]) / n->width;
  return mean;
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
    if (run->has_shapes) run->log_target_scale = mean_log_scale(&saved.target_norm);
    model_free(&saved);
    free(path);
  }
}

dt_status run_read(const char *folder, int number, run_record *run) {
  *run = (run_record){.folder = folder, .number = number};
  for (int f = 0; f < FIGURE_COUNT; f++) run->best[f] = NAN;
  DT_TRY(read_part(run, RUN_RECIPE, read_recipe));
  if (run->net.count == 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s is not a run folder: it has no %s. Name a folder that dtrain train wrote.", folder,
                   run_file_names[RUN_RECIPE]);
  DT_TRY(read_part(run, RUN_METRICS, read_metrics));
  DT_TRY(read_part(run, RUN_SUMMARY, read_summary));
  DT_TRY(read_part(run, RUN_CHECKPOINT, read_validation_hash));
  read_shapes(run);
  return DT_OK;
}

void run_free(run_record *run) {
  config_free(&run->settings);
  json_decref(run->summary);
}
