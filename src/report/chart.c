#include "src/report/chart.h"

#include "src/report/html.h"

#include <math.h>

/* In the picture's own units. A curve is wide, and a model's plot square. */
enum {
  WIDTH = 400,
  LEFT = 70,
  RIGHT = 384,
  TOP = 10,
  CURVE_BOTTOM = 220,
  SQUARE_BOTTOM = TOP + RIGHT - LEFT
};
enum { FOOT = 42 }; /* below the bottom, for the labels */

enum { MOST_DOTS = 30 }; /* a line of up to so many points marks them */

/* One field of one run. */
typedef struct {
  const curve *curve;
  figure x, y;
  double factor;
} series;

typedef struct {
  double x, y;
} point;

static series series_of(const chart *c, const run_record *run, figure field) {
  return c->by_step ? (series){&run->steps, FIGURE_STEP, field, c->factor}
                    : (series){&run->epochs, FIGURE_EPOCH, field, c->factor};
}

/* False if the point has no value. */
static bool series_point(const series *s, int index, point *p) {
  *p = (point){curve_value(s->curve, index, s->x), curve_value(s->curve, index, s->y) * s->factor};
  return !isnan(p->x) && !isnan(p->y);
}

/* ---- Axes ---- */

/* On a logarithmic axis, `low`, `high` and `tick` count decades. */
typedef struct {
  double low, high, tick;
  bool logarithmic;
  double from, to; /* where `low` and `high` lie in the picture */
} axis;

static void widen(axis *x, axis *y, const series *s) {
  point p;
  for (int i = 0; i < s->curve->points; i++) {
    if (!series_point(s, i, &p)) continue;
    *x = (axis){.low = fmin(x->low, p.x), .high = fmax(x->high, p.x)};
    *y = (axis){.low = fmin(y->low, p.y), .high = fmax(y->high, p.y)};
  }
}

/* 1, 2 or 5 times a power of ten, which cuts `span` into at most six parts. */
static double round_tick(double span) {
  double power = pow(10, floor(log10(span / 6))), ratio = span / 6 / power;
  return power * (ratio <= 1 ? 1 : ratio <= 2 ? 2 : ratio <= 5 ? 5 : 10);
}

static void settle_x(axis *x) {
  if (x->high - x->low < fmax(1, 1e-6 * fabs(x->high)))
    *x = (axis){.low = x->low - 1, .high = x->high + 1 + 1e-6 * fabs(x->high)};
  x->tick = fmax(1, round_tick(x->high - x->low));
}

/* Widens it to whole ticks. */
static void round_axis(axis *a) {
  double least_span = fmax(1e-3 * fabs(a->high), 1e-90);
  if (a->high - a->low < least_span) a->high = a->high == 0 ? 1 : a->low + least_span;
  a->tick = round_tick(a->high - a->low);
  if (a->logarithmic) a->tick = fmax(1, a->tick);
  a->low = floor(a->low / a->tick) * a->tick;
  a->high = ceil(a->high / a->tick) * a->tick;
}

static void settle_y(axis *y, bool from_zero) {
  if (from_zero) y->low = fmin(y->low, 0);
  if (y->low > 0 && y->high > 30 * y->low)
    *y = (axis){.low = log10(y->low), .high = log10(y->high), .logarithmic = true};
  round_axis(y);
}

static double place(const axis *a, double value) {
  return a->from +
         (a->to - a->from) * ((a->logarithmic ? log10(value) : value) - a->low) / (a->high - a->low);
}

/* Tick `index`, from the lowest. False past the last. */
static bool axis_tick(const axis *a, int index, double *value) {
  double at = (ceil(a->low / a->tick - 1e-9) + index) * a->tick;
  *value = a->logarithmic ? pow(10, at) : at + 0.0; /* the sum turns -0 into 0 */
  return at <= a->high + 1e-9 * a->tick;
}

static void print_label(FILE *page, double x, double y, const char *anchor, double value) {
  double unit = fabs(value) >= 1e10 ? 1 : fabs(value) >= 1e6 ? 1e6 : fabs(value) >= 1e4 ? 1e3 : 1;
  fprintf(page, "<text x='%.1f' y='%.1f' text-anchor='%s'>%.5g%s</text>", x, y, anchor, value / unit,
          unit == 1e6   ? "M"
          : unit == 1e3 ? "k"
                        : "");
}

/* Follows a <figcaption> and its text. Places the axes, and draws them. */
static void start_picture(FILE *page, const char *label, axis *x, axis *y, int bottom, const char *x_name) {
  x->from = LEFT, x->to = RIGHT, y->from = bottom, y->to = TOP;
  fprintf(page, "</figcaption><svg viewBox='0 0 %d %d' role='img' aria-label='%s'>\n", WIDTH, bottom + FOOT,
          label);
  double value;
  for (int i = 0; axis_tick(y, i, &value); i++) {
    fprintf(page, "<path class='grid' d='M%d %.1fH%d'/>", LEFT, place(y, value), RIGHT);
    print_label(page, LEFT - 6, place(y, value) + 4, "end", value);
  }
  for (int i = 0; axis_tick(x, i, &value); i++) {
    fprintf(page, "<path class='grid' d='M%.1f %dv5'/>", place(x, value), bottom);
    print_label(page, place(x, value), bottom + 19, "middle", value);
  }
  fprintf(page, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", (LEFT + RIGHT) / 2, bottom + FOOT - 4,
          x_name);
}

/* ---- Lines ---- */

/* Once the colours run out, they come round again with dashes. */
static void start_line(FILE *page, const run_record *run, bool dashed) {
  static const char *const dashes[] = {"none", "7 4", "1 4"};
  fprintf(page, "<g class='line run%d' stroke-dasharray='%s'>", run->colour % CHART_COLOURS,
          dashes[(run->colour / CHART_COLOURS + dashed) % 3]);
}

static void draw_series(FILE *page, const series *s, const axis *x, const axis *y) {
  int count = s->curve->points;
  point p;
  fputs("<polyline points='", page);
  for (int i = 0; i < count; i++)
    if (series_point(s, i, &p)) fprintf(page, "%.1f,%.1f ", place(x, p.x), place(y, p.y));
  fputs("'/>", page);
  for (int i = 0; i < count && count <= MOST_DOTS; i++)
    if (series_point(s, i, &p))
      fprintf(page, "<circle cx='%.1f' cy='%.1f' r='2.6'><title>%s %.0f: %.5g</title></circle>",
              place(x, p.x), place(y, p.y), figure_names[s->x], p.x, p.y);
  fputs("</g>\n", page);
}

void chart_draw(FILE *page, const chart *c, const run_record *runs, int count) {
  figure fields[] = {c->field, FIGURE_TRAIN_LOSS};
  int field_count = c->with_training ? 2 : 1;
  axis x = {.low = INFINITY, .high = -INFINITY}, y = x;
  for (int i = 0; i < count * field_count; i++) {
    series s = series_of(c, &runs[i / field_count], fields[i % field_count]);
    widen(&x, &y, &s);
  }
  if (x.low > x.high) return;
  settle_x(&x);
  settle_y(&y, c->from_zero);

  fprintf(page, "<figure><figcaption>%s", c->title);
  start_picture(page, c->title, &x, &y, CURVE_BOTTOM, c->by_step ? "step" : "epoch");
  for (int i = 0; i < count * field_count; i++) {
    series s = series_of(c, &runs[i / field_count], fields[i % field_count]);
    start_line(page, &runs[i / field_count], i % field_count == 1);
    draw_series(page, &s, &x, &y);
  }
  fputs("</svg></figure>\n", page);
}

void chart_draw_name(FILE *page, const run_record *run) {
  fputs("<svg class='swatch' viewBox='0 0 24 8' aria-hidden='true'>", page);
  start_line(page, run, false);
  fputs("<polyline points='1,4 23,4'/></g></svg>", page);
  html_text(page, run->folder);
}

/* ---- A model's plots. Both axes are alike, and the diagonal is drawn. ---- */

static void start_square(FILE *page, const char *label, axis *x, axis *y, const char *x_name,
                         const char *y_name) {
  round_axis(x);
  *y = *x;
  if (x->tick < 0.01 || x->tick >= 1e9) x->tick *= 2; /* long labels would touch */
  start_picture(page, label, x, y, SQUARE_BOTTOM, x_name);
  fprintf(page, "<text transform='translate(6 %d) rotate(-90)' text-anchor='middle'>%s</text>",
          (TOP + SQUARE_BOTTOM) / 2, y_name);
  fprintf(page, "<path class='diagonal' d='M%d %dL%d %d'/>\n", LEFT, SQUARE_BOTTOM, RIGHT, TOP);
}

void chart_draw_roc(FILE *page, const run_record *run) {
  const json_t *false_rates = run_result(run, "roc"); /* at even steps of the true one */
  size_t count = json_array_size(false_rates);
  if (count < 2) return;
  axis x = {.high = 1}, y;
  fprintf(page, "<figure><figcaption>ROC%s: AUC %.4g",
          json_array_size(run_result(run, "classes")) > 2 ? ", mean of the classes" : "",
          run_number(run_result(run, "auc")));
  start_square(page, "ROC", &x, &y, "false positive rate", "true positive rate");
  start_line(page, run, false);
  fputs("<polyline points='", page);
  for (size_t i = 0; i < count; i++)
    fprintf(page, "%.1f,%.1f ", place(&x, json_number_value(json_array_get(false_rates, i))),
            place(&y, (double)i / (double)(count - 1)));
  fprintf(page, "%d,%d'/></g></svg></figure>\n", RIGHT, TOP);
}

/* False for one that an axis could not hold. */
static bool parity_point(const json_t *targets, const json_t *predictions, size_t index, point *p) {
  *p = (point){run_number(json_array_get(targets, index)), run_number(json_array_get(predictions, index))};
  return fabs(p->x) < 1e90 && fabs(p->y) < 1e90;
}

void chart_draw_parity(FILE *page, const run_record *run, const char *name, const json_t *targets,
                       const json_t *predictions) {
  size_t count = json_array_size(targets);
  double low = INFINITY, high = -INFINITY;
  point p;
  for (size_t i = 0; i < count; i++)
    if (parity_point(targets, predictions, i, &p))
      low = fmin(low, fmin(p.x, p.y)), high = fmax(high, fmax(p.x, p.y));
  if (low > high) return;
  /* A label has no room for the digits that all the values share. */
  double unit = pow(10, ceil(log10(high - low)));
  double origin = high > low && high - low < 1e-2 * fabs(high) ? round(low / unit) * unit : 0;
  axis x = {.low = low - origin, .high = high - origin}, y;

  fputs("<figure><figcaption>", page);
  html_text(page, name);
  if (origin != 0) fprintf(page, " %s %.15g", origin > 0 ? "&minus;" : "+", fabs(origin));
  if ((double)count < run_number(run_result(run, "rows"))) fprintf(page, ", in %zu of the rows", count);
  start_square(page, "Parity", &x, &y, "target", "prediction");
  fprintf(page, "<path class='dots run%d' d='", run->colour % CHART_COLOURS);
  for (size_t i = 0; i < count; i++)
    if (parity_point(targets, predictions, i, &p))
      fprintf(page, "M%.1f,%.1fh0", place(&x, p.x - origin), place(&y, p.y - origin));
  fputs("'/></svg></figure>\n", page);
}
