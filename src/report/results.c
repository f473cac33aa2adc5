#include "src/report/results.h"

#include "src/report/chart.h"
#include "src/report/html.h"

#include <math.h>
#include <string.h>

enum {
  MOST_ROWS = 64,           /* of a table that lists every class or output */
  WORST_ROWS = 20,          /* of one that cannot */
  NARROW_MOST_CLASSES = 12, /* of a confusion matrix on a phone */
};

/* The rows with the lowest scores so far, lowest first. Zeroed, it has none. */
typedef struct {
  int count;
  struct worst_row {
    double score;
    size_t index;
  } rows[WORST_ROWS + 1];
} worst_rows;

static void worst_offer(worst_rows *worst, double score, size_t index) {
  int at = worst->count;
  for (; at > 0 && worst->rows[at - 1].score > score; at--) worst->rows[at] = worst->rows[at - 1];
  worst->rows[at] = (struct worst_row){score, index};
  worst->count += worst->count < WORST_ROWS;
}

typedef struct {
  char text[24];
} spelled_number;

/* An output without a name has predict's heading, and a class its number. */
static const char *name_of(const run_record *run, size_t index, spelled_number *room) {
  bool has_values = run_result(run, "r2");
  const char *name =
      json_string_value(json_array_get(run_result(run, has_values ? "targets" : "classes"), index));
  snprintf(room->text, sizeof room->text, has_values ? "y%zu" : "%zu", index + has_values);
  return name ? name : room->text;
}

/* ---- Three figures for each class or output ---- */

typedef struct {
  const char *subject, *fields[3], *headings[3];
  int telling; /* the field whose lowest values a long table keeps */
} figure_table;

static void print_figures(FILE *page, const run_record *run, const figure_table *kind) {
  const json_t *telling = run_result(run, kind->fields[kind->telling]);
  size_t count = json_array_size(telling);
  if (count == 0) return;
  worst_rows worst = {0};
  for (size_t i = 0; i < count; i++) worst_offer(&worst, run_number(json_array_get(telling, i)), i);
  bool lists_all = count <= MOST_ROWS;
  fprintf(page, "<table class='figures'><caption>By %s", kind->subject);
  if (!lists_all)
    fprintf(page, ": the %d lowest %s of %zu", WORST_ROWS, kind->headings[kind->telling], count);
  fprintf(page, "</caption>\n<tr><th class='text'>%s</th><th>%s</th><th>%s</th><th>%s</th></tr>\n",
          kind->subject, kind->headings[0], kind->headings[1], kind->headings[2]);
  for (size_t row = 0; row < (lists_all ? count : WORST_ROWS); row++) {
    size_t index = lists_all ? row : worst.rows[row].index;
    fputs("<tr>", page);
    html_text_cell(page, name_of(run, index, &(spelled_number){0}));
    for (int f = 0; f < 3; f++)
      html_number_cell(page, run_number(json_array_get(run_result(run, kind->fields[f]), index)), 4);
    fputs("</tr>\n", page);
  }
  fputs("</table>\n", page);
}

/* ---- The confusion matrix ---- */

static double confusion_at(const json_t *matrix, size_t truth, size_t guess) {
  return json_number_value(json_array_get(json_array_get(matrix, truth), guess));
}

/* In ems, as the style sheet lays it out. */
static double matrix_width(const json_t *matrix, size_t classes) {
  double width = 7;
  for (size_t guess = 0; guess < classes; guess++) {
    double largest = 10;
    for (size_t truth = 0; truth < classes; truth++)
      largest = fmax(largest, confusion_at(matrix, truth, guess));
    width += 0.8 + 0.65 * floor(log10(largest) + 1);
  }
  return width;
}

/* The type shrinks to fit. A cell's shade grows with the root of its share of the row, so that small errors
 * still show. */
static void print_matrix(FILE *page, const run_record *run, const json_t *matrix, size_t classes) {
  fprintf(page,
          "<table class='confusion%s' style='font-size: min(13px, var(--page) / %.1f)'>"
          "<caption>Confusion: class down, guess across</caption>\n<tr><th></th>",
          classes > NARROW_MOST_CLASSES ? " wide-only" : "", matrix_width(matrix, classes));
  for (size_t guess = 0; guess < classes; guess++) {
    spelled_number room;
    const char *name = name_of(run, guess, &room);
    fprintf(page, "<th><span%s>", strlen(name) > 2 ? " class='turned'" : "");
    html_text(page, name);
    fputs("</span></th>", page);
  }
  for (size_t truth = 0; truth < classes; truth++) {
    double rows = 0;
    for (size_t guess = 0; guess < classes; guess++) rows += confusion_at(matrix, truth, guess);
    fputs("</tr>\n<tr>", page);
    html_text_cell(page, name_of(run, truth, &(spelled_number){0}));
    for (size_t guess = 0; guess < classes; guess++) {
      double cell = confusion_at(matrix, truth, guess);
      fprintf(page, "<td style='background: rgba(%s, %.2f)'>%.0f</td>",
              guess == truth ? "40, 130, 230" : "240, 100, 20", cell > 0 ? 0.55 * sqrt(cell / rows) : 0,
              cell);
    }
  }
  fputs("</tr></table>\n", page);
}

/* For a matrix too large to read: its largest cells off the diagonal. */
static void print_errors(FILE *page, const run_record *run, const json_t *matrix, size_t classes) {
  worst_rows worst = {0};
  for (size_t cell = 0; cell < classes * classes; cell++) {
    double rows = confusion_at(matrix, cell / classes, cell % classes);
    if (rows > 0 && cell / classes != cell % classes) worst_offer(&worst, -rows, cell);
  }
  fprintf(page,
          "<table class='errors%s'><caption>Commonest errors</caption>\n"
          "<tr><th class='text'>class</th><th class='text'>guess</th><th>rows</th></tr>\n",
          classes <= MOST_ROWS ? " narrow-only" : "");
  for (int i = 0; i < worst.count; i++) {
    fputs("<tr>", page);
    html_text_cell(page, name_of(run, worst.rows[i].index / classes, &(spelled_number){0}));
    html_text_cell(page, name_of(run, worst.rows[i].index % classes, &(spelled_number){0}));
    fprintf(page, "<td>%.0f</td></tr>\n", -worst.rows[i].score);
  }
  fputs("</table>\n", page);
}

/* ---- All of it ---- */

static void print_parity(FILE *page, const run_record *run) {
  const json_t *plots = run_result(run, "parity");
  for (size_t i = 0; i < json_array_size(plots); i++) {
    const json_t *plot = json_array_get(plots, i);
    size_t output = (size_t)json_integer_value(json_object_get(plot, "output"));
    chart_draw_parity(page, run, name_of(run, output, &(spelled_number){0}), json_object_get(plot, "targets"),
                      json_object_get(plot, "predictions"));
  }
}

void results_print(FILE *page, const run_record *run) {
  static const figure_table of_classes = {
      "class", {"precision", "recall", "f1"}, {"precision", "recall", "F1"}, 2};
  static const figure_table of_values = {"output", {"r2", "mae", "rmse"}, {"R&sup2;", "MAE", "RMSE"}, 0};
  const json_t *matrix = json_object_get(run->summary, "confusion");
  size_t classes = json_array_size(matrix);
  if (run_result(run, "epoch"))
    fprintf(page, "<h2>The best model, of epoch %.0f, on %.0f validation rows</h2>\n",
            run_number(run_result(run, "epoch")), run_number(run_result(run, "rows")));
  else if (classes > 0) /* all that release 0.1.0 kept */
    fputs("<h2>The last model, on the validation rows</h2>\n", page);
  else
    return;
  fputs("<div class='tables'>\n", page);
  print_figures(page, run, &of_classes);
  print_figures(page, run, &of_values);
  chart_draw_roc(page, run);
  print_parity(page, run);
  if (classes > 0 && classes <= MOST_ROWS) print_matrix(page, run, matrix, classes);
  if (classes > NARROW_MOST_CLASSES) print_errors(page, run, matrix, classes);
  fputs("</div>\n", page);
}
