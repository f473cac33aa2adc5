#include "src/train/monitor/metrics.h"

#include "base/log.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <unistd.h>

static dt_status fail_writing(const char *path) {
  return DT_FAIL(DT_FAILED, "cannot write %s: %m. Free some space, or check the disk.", path);
}

/* The length of the whole lines within the first `bytes`. */
static int64_t whole_lines(FILE *stream, int64_t bytes) {
  while (bytes > 0 && fseeko(stream, bytes - 1, SEEK_SET) == 0 && fgetc(stream) != '\n') bytes--;
  return bytes;
}

dt_status metrics_open(const char *path, int64_t bytes, metrics_file *file) {
  snprintf(file->path, sizeof file->path, "%s", path);
  file->stream = fopen(path, "a+e");
  if (!file->stream || fseeko(file->stream, 0, SEEK_END) != 0) return fail_writing(file->path);

  int64_t found = ftello(file->stream), kept = whole_lines(file->stream, found < bytes ? found : bytes);
  if (ferror(file->stream)) return fail_writing(file->path);
  if (kept < bytes) log_warning("%s has lost lines since the checkpoint; new ones follow a gap.", path);
  if (found > kept && ftruncate(fileno(file->stream), kept) != 0) return fail_writing(file->path);
  return fseeko(file->stream, 0, SEEK_END) == 0 ? DT_OK : fail_writing(file->path);
}

void metrics_close(metrics_file *file) {
  if (file->stream) fclose(file->stream);
  tensorboard_close(&file->events);
  *file = (metrics_file){0};
}

dt_status metrics_mirror(metrics_file *file, const char *path) {
  snprintf(file->events_path, sizeof file->events_path, "%s", path);
  if (!tensorboard_open(path, &file->events)) return fail_writing(path);
  FILE *lines = fopen(file->path, "re"); /* the buffer of `stream` may hold lines that were dropped */
  char *line = NULL;
  size_t capacity = 0;
  while (lines && getline(&line, &capacity, lines) > 0) tensorboard_add(&file->events, line);
  dt_status status = lines && feof(lines) ? DT_OK : DT_FAIL(DT_FAILED, "cannot read %s: %m.", file->path);
  if (lines) fclose(lines);
  free(line);
  DT_TRY(status);
  return tensorboard_cut(&file->events) ? DT_OK : fail_writing(path);
}

typedef struct {
  char text[512]; /* a dozen fields at their longest */
  size_t length;
} metrics_line;

/* NAN leaves the field out. */
static void add_field(metrics_line *line, const char *name, int digits, double value) {
  if (isnan(value)) return;
  line->length += (size_t)snprintf(line->text + line->length, sizeof line->text - line->length,
                                   ", \"%s\": %.*g", name, digits, value);
}

static metrics_line start_line(const char *kind, int epoch, int64_t step, double lr, double loss) {
  metrics_line line;
  line.length = (size_t)snprintf(line.text, sizeof line.text,
                                 "{\"kind\": \"%s\", \"epoch\": %d, \"step\": %" PRId64, kind, epoch, step);
  add_field(&line, "lr", 9, lr);
  add_field(&line, "train_loss", 9, loss);
  return line;
}

static void finish_line(metrics_file *file, metrics_line *line) {
  snprintf(line->text + line->length, sizeof line->text - line->length, "}\n");
  fputs(line->text, file->stream);
  if (file->events.stream) tensorboard_add(&file->events, line->text);
}

void metrics_add_epoch(metrics_file *file, const epoch_metrics *metrics) {
  metrics_line line = start_line("epoch", metrics->epoch, metrics->step, metrics->lr, metrics->train_loss);
  add_field(&line, "valid_loss", 9, metrics->valid_loss);
  add_field(&line, "valid_error", 9, metrics->valid_error);
  add_field(&line, "valid_stoi", 9, metrics->valid_stoi);
  add_field(&line, "valid_si_sdr", 9, metrics->valid_si_sdr);
  add_field(&line, "samples_per_s", 6, metrics->samples_per_s);
  add_field(&line, "seconds", 6, metrics->seconds);
  finish_line(file, &line);
}

void metrics_add_step(metrics_file *file, const step_metrics *metrics) {
  metrics_line line = start_line("step", metrics->epoch, metrics->step, metrics->lr, metrics->train_loss);
  finish_line(file, &line);
}

static dt_status flush(FILE *stream, const char *path) {
  return fflush(stream) == 0 && !ferror(stream) ? DT_OK : fail_writing(path);
}

dt_status metrics_flush(metrics_file *file) {
  DT_TRY(flush(file->stream, file->path));
  return file->events.stream ? flush(file->events.stream, file->events_path) : DT_OK;
}

int64_t metrics_bytes(const metrics_file *file) { return ftello(file->stream); }

dt_status metrics_sync(const metrics_file *file) {
  return fdatasync(fileno(file->stream)) == 0 ? DT_OK : fail_writing(file->path);
}
