#include "src/report/page.h"

#include "src/report/chart.h"
#include "src/report/html.h"
#include "src/report/overview.h"
#include "src/report/results.h"
#include "src/report/style.h"

#include <math.h>
#include <stdlib.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang='en'><head><meta charset='utf-8'>\n"
    "<meta name='viewport' content='width=device-width, initial-scale=1'>\n"
    "<meta http-equiv='Content-Security-Policy' content=\"default-src 'none'; style-src 'unsafe-inline'\">\n";

static void print_charts(FILE *page, const run_record *runs, int count) {
  static const chart both_losses = {"Loss, with training dashed", false, FIGURE_VALID_LOSS, true, 1, false};
  static const chart charts[] = {
      {"Validation loss", false, FIGURE_VALID_LOSS, false, 1, false},
      {"Training loss", false, FIGURE_TRAIN_LOSS, false, 1, false},
      {"Validation error, %", false, FIGURE_VALID_ERROR, false, 100, false},
      {"STOI", false, FIGURE_VALID_STOI, false, 1, false},
      {"SI-SDR, dB", false, FIGURE_VALID_SI_SDR, false, 1, false},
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

/* Those that all the runs have alike. */
static dt_status print_settings(FILE *page, const run_record *runs, int count) {
  fputs("<table class='settings'><caption>Settings</caption>\n", page);
  for (const config_key *key = config_keys; key < config_keys + config_key_count; key++) {
    if (!(key->flags & KEY_DECIDES) || runs_differ_in(runs, count, key)) continue;
    char *value;
    DT_TRY(key_spell(&runs->settings, key, &value));
    if (*value) {
      fprintf(page, "<tr><th class='text'>%s</th>", key->name);
      html_text_cell(page, value);
      fputs("</tr>\n", page);
    }
    free(value);
  }
  fputs("</table>\n", page);
  return DT_OK;
}

static void print_layers(FILE *page, const run_record *run) {
  const net *n = &run->net;
  char name[LAYER_NAME_BYTES], text[LAYER_TEXT_BYTES], size[SHAPE_TEXT_BYTES];
  fputs("<table class='layers'><caption>Layers</caption>\n", page);
  if (run->has_shapes)
    fprintf(page,
            "<tr><th></th><th class='text'>layer</th><th>output</th><th>parameters</th></tr>\n"
            "<tr><td></td><td class='text'>input</td><td>%s</td><td></td></tr>\n",
            shape_format(n->input, size));
  for (int i = 0; i < n->count; i++) {
    fprintf(page, "<tr><td>%s</td>", net_layer_name(n, i, name));
    html_text_cell(page, layer_format(&n->layers[i], text));
    if (run->has_shapes) {
      fprintf(page, "<td>%s</td>", shape_format(n->layers[i].out, size));
      html_count_cell(page, layer_parameter_values(n, &n->layers[i]));
    }
    fputs("</tr>\n", page);
  }
  if (run->has_shapes) {
    fputs("<tr><td></td><td class='text'>total</td><td></td>", page);
    html_count_cell(page, n->parameters);
    fputs("</tr>\n", page);
  }
  fputs("</table>\n", page);
}

/* Neighbouring ranks with the same kind of device share a row. */
static void print_ranks(FILE *page, const json_t *summary) {
  const json_t *devices = json_object_get(summary, "devices");
  size_t count = json_array_size(devices);
  if (count == 0) return;
  fputs("<table class='ranks'><caption>Ranks</caption>\n", page);
  for (size_t first = 0, last = 0; first < count; first = ++last) {
    const json_t *device = json_array_get(devices, first);
    while (last + 1 < count && json_equal(device, json_array_get(devices, last + 1))) last++;
    fprintf(page, "<tr><th class='text'>rank%s %zu", last > first ? "s" : "", first);
    if (last > first) fprintf(page, "&ndash;%zu", last);
    fputs("</th>", page);
    html_text_cell(page, json_string_value(device));
    fputs("</tr>\n", page);
  }
  static const char *const facts[] = {"comm", "precision"};
  for (size_t i = 0; i < sizeof facts / sizeof *facts; i++) {
    fprintf(page, "<tr><th class='text'>%s</th>", facts[i]);
    html_text_cell(page, json_string_value(json_object_get(summary, facts[i])));
    fputs("</tr>\n", page);
  }
  fputs("</table>\n", page);
}

/* The settings are among them only for a run that has the page to itself. */
static dt_status print_run(FILE *page, const run_record *run, bool is_alone) {
  results_print(page, run);
  fputs("<h2>The run</h2>\n<div class='tables'>\n", page);
  print_layers(page, run);
  print_ranks(page, run->summary);
  if (is_alone) DT_TRY(print_settings(page, run, 1));
  fputs("</div>\n", page);
  return DT_OK;
}

/* Folded, which keeps a sweep's page short. */
static dt_status print_each_run(FILE *page, const run_record *runs, int count) {
  fputs("<h2>Details</h2>\n", page);
  for (const run_record *run = runs; run < runs + count; run++) {
    fputs("<details><summary>", page);
    chart_draw_name(page, run);
    fputs("</summary>\n", page);
    DT_TRY(print_run(page, run, false));
    fputs("</details>\n", page);
  }
  fputs("<details><summary>What they share</summary>\n", page);
  DT_TRY(print_settings(page, runs, count));
  fputs("</details>\n", page);
  return DT_OK;
}

static void print_title(FILE *page, const run_record *runs, int count) {
  if (count == 1)
    html_text(page, runs->folder);
  else
    fprintf(page, "%d runs", count);
}

dt_status page_write(FILE *page, const run_record *runs, int count) {
  overview leading;
  DT_TRY(overview_measure(runs, count, &leading));
  fputs(head, page);
  style_print(page, leading.width);
  fputs("<title>dtrain: ", page);
  print_title(page, runs, count);
  fputs("</title></head>\n<body><h1>", page);
  print_title(page, runs, count);
  fputs("</h1>\n", page);
  DT_TRY(overview_print(page, &leading));
  print_charts(page, runs, count);
  DT_TRY(count == 1 ? print_run(page, runs, true) : print_each_run(page, runs, count));
  fputs("</body></html>\n", page);
  return DT_OK;
}
