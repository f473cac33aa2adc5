#include "src/train/monitor/metrics.h"

#include "base/log.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

static dt_status fail_writing(const metrics_file *file) {
  return DT_FAIL(DT_FAILED, "cannot write %s: %m. Free some space, or check the disk.", file->path);
}

/* The length of the whole lines within the first `bytes`. */
static int64_t whole_lines(FILE *stream, int64_t bytes) {
  while (bytes > 0 && fseeko(stream, bytes - 1, SEEK_SET) == 0 && fgetc(stream) != '\n') bytes--;
  return bytes;
}

dt_status metrics_open(const char *path, int64_t bytes, metrics_file *file) {
  snprintf(file->path, sizeof file->path, "%s", path);
  file->stream = fopen(path, "a+e");
  if (!file->stream || fseeko(file->stream, 0, SEEK_END) != 0) return fail_writing(file);

  int64_t found = ftello(file->stream), kept = whole_lines(file->stream, found < bytes ? found : bytes);
  if (ferror(file->stream)) return fail_writing(file);
  if (kept < bytes) log_warning("%s has lost lines since the checkpoint; new ones follow a gap.", path);
  if (found > kept && ftruncate(fileno(file->stream), kept) != 0) return fail_writing(file);
  return fseeko(file->stream, 0, SEEK_END) == 0 ? DT_OK : fail_writing(file);
}

void metrics_close(metrics_file *file) {
  if (file->stream) fclose(file->stream);
  *file = (metrics_file){0};
}

static void start_line(FILE *stream, const char *kind, int epoch, int64_t step, double lr, double loss) {
  fprintf(stream,
          "{\"kind\": \"%s\", \"epoch\": %d, \"step\": %" PRId64 ", \"lr\": %.9g, \"train_loss\": %.9g", kind,
          epoch, step, lr, loss);
}

void metrics_add_epoch(metrics_file *file, const epoch_metrics *metrics) {
  start_line(file->stream, "epoch", metrics->epoch, metrics->step, metrics->lr, metrics->train_loss);
  if (!isnan(metrics->valid_loss)) fprintf(file->stream, ", \"valid_loss\": %.9g", metrics->valid_loss);
  if (!isnan(metrics->valid_error)) fprintf(file->stream, ", \"valid_error\": %.9g", metrics->valid_error);
  fprintf(file->stream, ", \"samples_per_s\": %.6g, \"seconds\": %.6g}\n", metrics->samples_per_s,
          metrics->seconds);
}

void metrics_add_step(metrics_file *file, const step_metrics *metrics) {
  start_line(file->stream, "step", metrics->epoch, metrics->step, metrics->lr, metrics->train_loss);
  fputs("}\n", file->stream);
}

dt_status metrics_flush(metrics_file *file) {
  return fflush(file->stream) == 0 && !ferror(file->stream) ? DT_OK : fail_writing(file);
}

int64_t metrics_bytes(const metrics_file *file) { return ftello(file->stream); }

dt_status metrics_sync(const metrics_file *file) {
  return fdatasync(fileno(file->stream)) == 0 ? DT_OK : fail_writing(file);
}
