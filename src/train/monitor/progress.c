#include "src/train/monitor/progress.h"

#include "base/clock.h"
#include "base/log.h"

#include <math.h>
#include <unistd.h>

enum { BAR_CELLS = 20, FIGURE_BYTES = 32 };
static const double REDRAW_SECONDS = 0.1;

/* Time for a message to pass through mpirun, so that the bar is drawn below it and not before it. */
static const double RELAY_SECONDS = 0.02;

progress progress_start(bool speaks, int epochs, int64_t epoch_steps, int64_t epoch_rows,
                        int64_t first_step) {
  double now = clock_seconds();
  terminal screen = speaks ? terminal_open() : (terminal){.descriptor = -1};
  return (progress){.has_bar = screen.descriptor >= 0,
                    .screen = screen,
                    .epochs = epochs,
                    .epoch_steps = epoch_steps,
                    .epoch_rows = epoch_rows,
                    .first_step = first_step,
                    .started = now,
                    .next_draw = now + REDRAW_SECONDS};
}

void progress_stop(progress *bar) {
  if (bar->has_bar) close(bar->screen.descriptor);
}

static const char *format_rate(double rate, char text[FIGURE_BYTES]) {
  if (rate >= 1e6)
    snprintf(text, FIGURE_BYTES, "%.2fM", rate / 1e6);
  else if (rate >= 1e4)
    snprintf(text, FIGURE_BYTES, "%.1fk", rate / 1e3);
  else
    snprintf(text, FIGURE_BYTES, "%.0f", rate);
  return text;
}

static const char *format_duration(double seconds, char text[FIGURE_BYTES]) {
  long whole = lround(seconds);
  if (whole >= 3600)
    snprintf(text, FIGURE_BYTES, "%ldh%02dm", whole / 3600, (int)(whole / 60 % 60));
  else if (whole >= 60)
    snprintf(text, FIGURE_BYTES, "%ldm%02ds", whole / 60, (int)(whole % 60));
  else
    snprintf(text, FIGURE_BYTES, "%.3gs", seconds);
  return text;
}

void progress_draw(progress *bar, int64_t step, double loss) {
  double now = clock_seconds();
  if (!bar->has_bar || now < bar->next_draw) return;

  int epoch = (int)((step - 1) / bar->epoch_steps);
  int cells = (int)(BAR_CELLS * (step - epoch * bar->epoch_steps) / bar->epoch_steps);
  double steps_per_s = (double)(step - bar->first_step) / (now - bar->started);
  char line[200], rate[FIGURE_BYTES], left[FIGURE_BYTES];
  snprintf(line, sizeof line, "epoch %d/%d [%-*.*s] loss %.4g  %s samples/s  %s left", epoch + 1, bar->epochs,
           BAR_CELLS, cells, "====================", loss,
           format_rate(steps_per_s * (double)bar->epoch_rows / (double)bar->epoch_steps, rate),
           format_duration(ceil((double)(bar->epochs * bar->epoch_steps - step) / steps_per_s), left));
  /* A line that wrapped could not be wiped. */
  dprintf(bar->screen.descriptor, "\r%.*s\033[K", terminal_columns(bar->screen) - 1, line);
  bar->is_drawn = true;
  bar->next_draw = now + REDRAW_SECONDS;
}

void progress_clear(progress *bar) {
  if (bar->is_drawn) dprintf(bar->screen.descriptor, "\r\033[K");
  bar->is_drawn = false;
  if (bar->screen.is_relayed) bar->next_draw = fmax(bar->next_draw, clock_seconds() + RELAY_SECONDS);
}

void progress_log_epoch(progress *bar, const epoch_metrics *metrics) {
  char loss[FIGURE_BYTES] = "", error[FIGURE_BYTES] = "", stoi[FIGURE_BYTES] = "", si_sdr[FIGURE_BYTES] = "";
  char rate[FIGURE_BYTES], took[FIGURE_BYTES];
  if (!isnan(metrics->valid_loss)) snprintf(loss, sizeof loss, "  valid loss %.5g", metrics->valid_loss);
  if (!isnan(metrics->valid_error))
    snprintf(error, sizeof error, "  error %.2f%%", 100 * metrics->valid_error);
  if (!isnan(metrics->valid_stoi)) snprintf(stoi, sizeof stoi, "  STOI %.4f", metrics->valid_stoi);
  if (!isnan(metrics->valid_si_sdr))
    snprintf(si_sdr, sizeof si_sdr, "  SI-SDR %.2f dB", metrics->valid_si_sdr);
  progress_clear(bar);
  log_info("epoch %d/%d  lr %.3g  loss %.5g%s%s%s%s  %s samples/s  %s", metrics->epoch, bar->epochs,
           metrics->lr, metrics->train_loss, loss, error, stoi, si_sdr,
           format_rate(metrics->samples_per_s, rate), format_duration(metrics->seconds, took));
}
