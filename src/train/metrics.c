#include "src/train/metrics.h"

#include "base/log.h"

#include <inttypes.h>
#include <math.h>
#include <unistd.h>

static dt_status fail_writing(const metrics_file *file) {
  return DT_FAIL(DT_FAILED, "cannot write %s: %m.", file->path);
}

dt_status metrics_open(const char *path, int64_t bytes, metrics_file *file) {
  file->path = path;
  file->stream = fopen(file->path, "ae");
  if (!file->stream || fseeko(file->stream, 0, SEEK_END) != 0) return fail_writing(file);

  int64_t found = ftello(file->stream);
  if (found < bytes)
    log_warning("%s has lost lines since the checkpoint; new ones follow a gap.", file->path);
  if (found > bytes && ftruncate(fileno(file->stream), bytes) != 0) return fail_writing(file);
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
