#include "src/report/overview.h"

#include "base/integer.h"
#include "src/report/chart.h"
#include "src/report/html.h"
#include "src/report/ranking.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

typedef enum {
  LOSS,
  ERROR,
  STOI,
  SI_SDR,
  AUC,
  R2,
  TRAIN_LOSS,
  BEST_EPOCH,
  EPOCHS,
  TIME,
  COLUMN_COUNT
} column;

static const char *const headings[COLUMN_COUNT] = {[LOSS] = "validation loss",
                                                   [ERROR] = "validation error",
                                                   [STOI] = "STOI",
                                                   [SI_SDR] = "SI-SDR",
                                                   [AUC] = "AUC",
                                                   [R2] = "mean R&sup2;",
                                                   [TRAIN_LOSS] = "training loss",
                                                   [BEST_EPOCH] = "best epoch",
                                                   [EPOCHS] = "epochs run",
                                                   [TIME] = "time"};

typedef struct {
  double value; /* NAN for none */
  int digits;
  const char *unit;
} reading;

static double mean_of(const json_t *list) {
  double sum = 0;
  for (size_t i = 0; i < json_array_size(list); i++) sum += run_number(json_array_get(list, i));
  return sum / (double)json_array_size(list);
}

static reading read_time(double seconds) {
  if (seconds >= 6000) return (reading){seconds / 3600, 3, "&nbsp;h"};
  return seconds >= 600 ? (reading){seconds / 60, 3, "&nbsp;min"} : (reading){seconds, 3, "&nbsp;s"};
}

static reading read_column(const run_record *run, column which) {
  switch (which) {
  case LOSS: return (reading){run->best[FIGURE_VALID_LOSS], 5, ""};
  case ERROR: return (reading){100 * run->best[FIGURE_VALID_ERROR], 4, "%"};
  case STOI: return (reading){run->best[FIGURE_VALID_STOI], 4, ""};
  case SI_SDR: return (reading){run->best[FIGURE_VALID_SI_SDR], 4, "&nbsp;dB"};
  case AUC: return (reading){run_number(run_result(run, "auc")), 4, ""};
  case R2: return (reading){mean_of(run_result(run, "r2")), 4, ""};
  case TRAIN_LOSS: return (reading){run->best[FIGURE_TRAIN_LOSS], 5, ""};
  case BEST_EPOCH: return (reading){run->best[FIGURE_EPOCH], 9, ""};
  case EPOCHS: return (reading){(double)run->epochs.lines, 9, ""};
  case TIME: return read_time(run->seconds);
  case COLUMN_COUNT: break;
  }
  return (reading){NAN, 0, ""};
}

/* ---- Its columns ---- */

/* A value of more letters may break anywhere, and then loses the words that it shares with all the others. */
enum { UNBROKEN_MOST_LETTERS = 16, WHOLE_MOST_LETTERS = 60 };

static void keep_shared_words(key_column *c, const char *first, const char *value) {
  size_t length = strlen(value), first_length = strlen(first), head = 0, tail = 0;
  for (size_t i = 0; i < c->head && i < length && value[i] == first[i]; i++)
    if (value[i] == ' ' || value[i] == '/') head = i + 1;
  for (size_t i = 1; i <= c->tail && head + i <= length && head + i <= first_length; i++) {
    if (value[length - i] != first[first_length - i]) break;
    if (value[length - i] == ' ') tail = i;
  }
  c->head = head;
  c->tail = tail;
}

static dt_status measure_key(const overview *self, const config_key *key, key_column *c) {
  char *first, *value;
  DT_TRY(key_spell(&self->runs->settings, key, &first));
  *c = (key_column){key, strlen(first), SIZE_MAX, SIZE_MAX};
  dt_status status = DT_OK;
  for (int i = 1; i < self->count; i++) {
    DT_TRY_GOTO(key_spell(&self->runs[i].settings, key, &value));
    if (strlen(value) > c->letters) c->letters = strlen(value);
    if (strcmp(value, first) != 0) keep_shared_words(c, first, value);
    free(value);
  }
  if (c->letters <= WHOLE_MOST_LETTERS || c->head == SIZE_MAX) c->head = c->tail = 0;
done:
  free(first);
  return status;
}

dt_status overview_measure(const run_record *runs, int count, overview *self) {
  enum { MARGINS_AND_NAME = 200, FIGURE = 95, LETTER = 10, PADDING = 20 }; /* pixels */
  *self = (overview){.runs = runs, .count = count, .width = MARGINS_AND_NAME};
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    if (!runs_differ_in(runs, count, key)) continue;
    key_column *c = &self->keys[self->key_count++];
    DT_TRY(measure_key(self, key, c));
    int64_t letters = max64((int64_t)strlen(key->name), min64((int64_t)c->letters, UNBROKEN_MOST_LETTERS));
    self->width += PADDING + LETTER * (int)letters;
  }
  for (column which = 0; which < COLUMN_COUNT; which++) {
    for (int i = 0; i < count; i++)
      self->figures |= (unsigned)!isnan(read_column(&runs[i], which).value) << which;
    if (self->figures >> which & 1) self->width += FIGURE;
  }
  return DT_OK;
}

/* ---- Its rows. A cell bears its heading, which a narrow window shows beside it. ---- */

static dt_status print_key(FILE *page, const run_record *run, const key_column *c) {
  char *value;
  DT_TRY(key_spell(&run->settings, c->key, &value));
  fprintf(page, "<td class='key%s' data-heading='%s'>%s", c->letters > UNBROKEN_MOST_LETTERS ? " text" : "",
          c->key->name,
          c->head  ? "&hellip; "
          : *value ? ""
                   : "&ndash;");
  value[strlen(value) - c->tail] = '\0';
  html_text(page, value + c->head);
  fputs(c->tail ? " &hellip;</td>" : "</td>", page);
  free(value);
  return DT_OK;
}

static dt_status print_row(FILE *page, const overview *self, const run_record *run) {
  bool starts_group = run > self->runs && run->group != run[-1].group;
  fprintf(page, "<tr%s><td class='text name'>", starts_group ? " class='apart'" : "");
  chart_draw_name(page, run);
  fputs("</td>", page);
  for (int k = 0; k < self->key_count; k++) DT_TRY(print_key(page, run, &self->keys[k]));
  for (column which = 0; which < COLUMN_COUNT; which++) {
    if (!(self->figures >> which & 1)) continue;
    reading cell = read_column(run, which);
    fprintf(page, "<td data-heading='%s'>", headings[which]);
    html_number(page, cell.value, cell.digits, cell.unit);
    if (which == EPOCHS) fprintf(page, " of %d", run->settings.epochs);
    fputs("</td>", page);
  }
  fputs("</tr>\n", page);
  return DT_OK;
}

dt_status overview_print(FILE *page, const overview *self) {
  const char *obstacle = ranking_obstacle(self->runs, self->count);
  if (obstacle)
    fprintf(page,
            "<p>These runs differ in %s, so their losses do not compare. Each group between heavy lines is "
            "ranked alone.</p>\n",
            obstacle);
  fputs("<table class='ranking'><tr class='headings'><th class='text'>run</th>", page);
  for (int k = 0; k < self->key_count; k++) fprintf(page, "<th class='key'>%s</th>", self->keys[k].key->name);
  for (column which = 0; which < COLUMN_COUNT; which++)
    if (self->figures >> which & 1) fprintf(page, "<th>%s</th>", headings[which]);
  fputs("</tr>\n", page);
  for (int i = 0; i < self->count; i++) DT_TRY(print_row(page, self, &self->runs[i]));
  fputs("</table>\n", page);
  return DT_OK;
}
