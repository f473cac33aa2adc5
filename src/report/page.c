#include "src/report/page.h"

#include "base/text.h"
#include "src/config/keys.h"
#include "src/report/chart.h"
#include "src/report/style.h"

#include <math.h>
#include <stdlib.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n";

enum { CONFUSION_MOST_CLASSES = 64, CONFUSIONS_LISTED = 20 };

/* ---- Cells. All text from a run goes through print_text. ---- */

static void print_text(FILE *page, const char *text) {
  for (; text && *text; text++)
    if (*text == '&' || *text == '<' || *text == '>' || *text == '"' || *text == '\'')
      fprintf(page, "&#%d;", *text);
    else
      fputc(*text, page);
}

static void text_cell(FILE *page, const char *text) {
  fputs("<td class='text'>", page);
  print_text(page, text);
  fputs("</td>", page);
}

static void number_cell(FILE *page, double value, int digits, const char *unit) {
  if (isnan(value))
    fputs("<td>&ndash;</td>", page);
  else
    fprintf(page, "<td>%.*g%s</td>", digits, value, unit);
}

static void count_cell(FILE *page, uint64_t count) {
  char text[NUMBER_TEXT_BYTES];
  fprintf(page, "<td>%s</td>", text_from_count(count, text));
}

static void start_table(FILE *page, const char *kind) {
  fprintf(page, "<div class='scroll'><table class='%s'>", kind);
}

static void print_name(FILE *page, const run_record *run) {
  chart_draw_swatch(page, run);
  print_text(page, run->folder);
}

/* ---- All runs together ---- */

static void print_ranking(FILE *page, const run_record *runs, int count) {
  start_table(page, "ranking");
  fputs("<tr><th class='text'>run</th><th>epochs</th><th>best epoch</th>"
        "<th>validation loss</th><th>validation error</th><th>training loss</th><th>time</th></tr>\n",
        page);
  for (const run_record *run = runs; run < runs + count; run++) {
    double seconds = run->seconds, unit = seconds >= 6000 ? 3600 : seconds >= 600 ? 60 : 1;
    fputs("<tr><td class='text'>", page);
    print_name(page, run);
    fprintf(page, "</td><td>%lld of %d</td>", (long long)run->epochs.lines, run->settings.epochs);
    number_cell(page, run->best[FIGURE_EPOCH], 9, "");
    number_cell(page, run->best[FIGURE_VALID_LOSS], 5, "");
    number_cell(page, 100 * run->best[FIGURE_VALID_ERROR], 4, "%");
    number_cell(page, run->best[FIGURE_TRAIN_LOSS], 5, "");
    number_cell(page, seconds / unit, 3, unit == 3600 ? "&nbsp;h" : unit == 60 ? "&nbsp;min" : "&nbsp;s");
    fputs("</tr>\n", page);
  }
  fputs("</table></div>\n", page);
}

static void print_charts(FILE *page, const run_record *runs, int count) {
  static const chart both_losses = {
      "Loss: validation, and training dashed", false, FIGURE_VALID_LOSS, true, 1, false};
  static const chart charts[] = {
      {"Validation loss", false, FIGURE_VALID_LOSS, false, 1, false},
      {"Training loss", false, FIGURE_TRAIN_LOSS, false, 1, false},
      {"Validation error, %", false, FIGURE_VALID_ERROR, false, 100, false},
      {"Training loss by step", true, FIGURE_TRAIN_LOSS, false, 1, false},
      {"Learning rate", false, FIGURE_LR, false, 1, true},
      {"Throughput, rows a second", false, FIGURE_SAMPLES_PER_S, false, 1, true},
  };
  bool joins_losses = count == 1 && !isnan(runs->best[FIGURE_VALID_LOSS]);
  fputs("<div class='charts'>\n", page);
  if (joins_losses) chart_draw(page, &both_losses, runs, count);
  for (size_t i = joins_losses ? 2 : 0; i < sizeof charts / sizeof *charts; i++)
    chart_draw(page, &charts[i], runs, count);
  fputs("</div>\n", page);
}

/* A row with the key's value in each run, marked where they differ; none if no run has a value. */
static dt_status print_setting(FILE *page, const config_key *key, const run_record *runs, int count) {
  char *first;
  DT_TRY(key_spell(&runs->settings, key, &first));
  bool is_set = first[0] != '\0', differs = false;
  free(first);
  for (int i = 1; i < count; i++) differs |= key_differs(&runs->settings, &runs[i].settings, key);
  if (!is_set && !differs) return DT_OK;

  fprintf(page, "<tr%s><th class='text'>%s</th>", differs ? " class='differs'" : "", key->name);
  for (int i = 0; i < (differs ? count : 1); i++) {
    char *value;
    DT_TRY(key_spell(&runs[i].settings, key, &value));
    fprintf(page, "<td class='text' colspan='%d'>", differs ? 1 : count);
    print_text(page, value);
    fputs("</td>", page);
    free(value);
  }
  fputs("</tr>\n", page);
  return DT_OK;
}

static dt_status print_settings(FILE *page, const run_record *runs, int count) {
  fputs("<h2>Settings</h2>\n", page);
  start_table(page, "settings");
  fputs("<tr><th class='text'>key</th>", page);
  for (int i = 0; i < count; i++) {
    fputs("<th class='text'>", page);
    print_name(page, &runs[i]);
    fputs("</th>", page);
  }
  fputs("</tr>\n", page);
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++)
    if (key->flags & KEY_DECIDES) DT_TRY(print_setting(page, key, runs, count));
  fputs("</table></div>\n", page);
  return DT_OK;
}

/* ---- Each run ---- */

static void print_layers(FILE *page, const run_record *run) {
  const net *n = &run->net;
  char name[LAYER_NAME_BYTES], text[LAYER_TEXT_BYTES], size[SHAPE_TEXT_BYTES];
  start_table(page, "layers");
  fputs("<caption>Layers</caption>\n", page);
  if (run->has_shapes)
    fprintf(page,
            "<tr><th></th><th class='text'>layer</th><th>output</th><th>parameters</th></tr>\n"
            "<tr><td></td><td class='text'>input</td><td>%s</td><td></td></tr>\n",
            shape_format(n->input, size));
  for (int i = 0; i < n->count; i++) {
    fprintf(page, "<tr><td>%s</td>", net_layer_name(n, i, name));
    text_cell(page, layer_format(&n->layers[i], text));
    if (run->has_shapes) {
      fprintf(page, "<td>%s</td>", shape_format(n->layers[i].out, size));
      count_cell(page, layer_parameter_values(n, &n->layers[i]));
    }
    fputs("</tr>\n", page);
  }
  if (run->has_shapes) {
    fputs("<tr><td></td><td class='text'>total</td><td></td>", page);
    count_cell(page, n->parameters);
    fputs("</tr>\n", page);
  }
  fputs("</table></div>\n", page);
}

/* Neighbouring ranks with the same kind of device share a row. */
static void print_ranks(FILE *page, const json_t *summary) {
  const json_t *devices = json_object_get(summary, "devices");
  size_t count = json_array_size(devices);
  if (count == 0) return;
  start_table(page, "ranks");
  fputs("<caption>Ranks</caption>\n", page);
  for (size_t first = 0, last = 0; first < count; first = ++last) {
    const json_t *device = json_array_get(devices, first);
    while (last + 1 < count && json_equal(device, json_array_get(devices, last + 1))) last++;
    fprintf(page, "<tr><th class='text'>rank%s %zu", last > first ? "s" : "", first);
    if (last > first) fprintf(page, "&ndash;%zu", last);
    fputs("</th>", page);
    text_cell(page, json_string_value(device));
    fputs("</tr>\n", page);
  }
  static const char *const facts[] = {"comm", "precision"};
  for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
    fprintf(page, "<tr><th class='text'>%s</th>", facts[i]);
    text_cell(page, json_string_value(json_object_get(summary, facts[i])));
    fputs("</tr>\n", page);
  }
  fputs("</table></div>\n", page);
}

static double confusion_at(const json_t *matrix, size_t truth, size_t guess) {
  return json_number_value(json_array_get(json_array_get(matrix, truth), guess));
}

/* A cell's shade grows with the root of its share of the row, so that small errors still show. */
static void print_confusion_matrix(FILE *page, const json_t *matrix, size_t classes) {
  fputs("<caption>Confusion: class down, last guess across</caption>\n<tr><th></th>", page);
  for (size_t guess = 0; guess < classes; guess++) fprintf(page, "<th>%zu</th>", guess);
  for (size_t truth = 0; truth < classes; truth++) {
    double rows = 0;
    for (size_t guess = 0; guess < classes; guess++) rows += confusion_at(matrix, truth, guess);
    fprintf(page, "</tr>\n<tr><th>%zu</th>", truth);
    for (size_t guess = 0; guess < classes; guess++) {
      double cell = confusion_at(matrix, truth, guess);
      fprintf(page, "<td style='background: rgba(%s, %.2f)'>%.0f</td>",
              guess == truth ? "40, 130, 230" : "240, 100, 20", cell > 0 ? 0.55 * sqrt(cell / rows) : 0,
              cell);
    }
  }
  fputs("</tr>\n", page);
}

/* For a matrix too large to read: its largest cells off the diagonal, in one pass. */
static void print_worst_confusions(FILE *page, const json_t *matrix, size_t classes) {
  struct confusion {
    size_t truth, guess;
    double rows;
  } worst[CONFUSIONS_LISTED + 1] = {{0}};
  for (size_t truth = 0; truth < classes; truth++)
    for (size_t guess = 0; guess < classes; guess++) {
      double rows = guess == truth ? 0 : confusion_at(matrix, truth, guess);
      int at = CONFUSIONS_LISTED;
      for (; at > 0 && worst[at - 1].rows < rows; at--) worst[at] = worst[at - 1];
      worst[at] = (struct confusion){truth, guess, rows};
    }
  fputs("<caption>Commonest errors</caption>\n<tr><th>class</th><th>guess</th><th>rows</th></tr>\n", page);
  for (int i = 0; i < CONFUSIONS_LISTED && worst[i].rows > 0; i++)
    fprintf(page, "<tr><td>%zu</td><td>%zu</td><td>%.0f</td></tr>\n", worst[i].truth, worst[i].guess,
            worst[i].rows);
}

static void print_confusion(FILE *page, const json_t *matrix) {
  size_t classes = json_array_size(matrix);
  if (classes == 0) return;
  start_table(page, "confusion");
  if (classes <= CONFUSION_MOST_CLASSES)
    print_confusion_matrix(page, matrix, classes);
  else
    print_worst_confusions(page, matrix, classes);
  fputs("</table></div>\n", page);
}

static void print_run(FILE *page, const run_record *run) {
  fputs("<h2>", page);
  print_name(page, run);
  fputs("</h2>\n<div class='tables'>\n", page);
  print_layers(page, run);
  print_confusion(page, json_object_get(run->summary, "confusion"));
  print_ranks(page, run->summary);
  fputs("</div>\n", page);
}

static void print_title(FILE *page, const run_record *runs, int count) {
  if (count == 1)
    print_text(page, runs->folder);
  else
    fprintf(page, "%d runs, by validation loss", count);
}

dt_status page_write(FILE *page, const run_record *runs, int count) {
  fprintf(page, "%s<style>\n%s</style>\n<title>dtrain: ", head, style_sheet);
  print_title(page, runs, count);
  fputs("</title></head>\n<body><h1>", page);
  print_title(page, runs, count);
  fputs("</h1>\n", page);
  print_ranking(page, runs, count);
  print_charts(page, runs, count);
  for (int i = 0; i < count; i++) print_run(page, &runs[i]);
  DT_TRY(print_settings(page, runs, count));
  fputs("</body></html>\n", page);
  return DT_OK;
}
