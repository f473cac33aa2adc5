#include "src/report/chart.h"

#include <math.h>

/* In the picture's own units. */
enum { WIDTH = 460, HEIGHT = 260, LEFT = 58, RIGHT = 446, TOP = 10, BOTTOM = 220 };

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

static void settle_y(axis *y, bool from_zero) {
  if (from_zero) y->low = fmin(y->low, 0);
  if (y->low > 0 && y->high > 30 * y->low) *y = (axis){log10(y->low), log10(y->high), 0, true};
  double least_span = fmax(1e-3 * fabs(y->high), 1e-30);
  if (y->high - y->low < least_span) y->high = y->high == 0 ? 1 : y->low + least_span;
  y->tick = round_tick(y->high - y->low);
  if (y->logarithmic) y->tick = fmax(1, y->tick);
  y->low = floor(y->low / y->tick) * y->tick;
  y->high = ceil(y->high / y->tick) * y->tick;
}

static double place(const axis *a, double value, double from, double to) {
  return from + (to - from) * ((a->logarithmic ? log10(value) : value) - a->low) / (a->high - a->low);
}

/* Tick `index`, from the lowest. False past the last. */
static bool axis_tick(const axis *a, int index, double *value) {
  double at = (ceil(a->low / a->tick - 1e-9) + index) * a->tick;
  *value = a->logarithmic ? pow(10, at) : at + 0.0; /* the sum turns -0 into 0 */
  return at <= a->high + 1e-9 * a->tick;
}

static void print_label(FILE *page, double x, double y, const char *anchor, double value) {
  double unit = fabs(value) >= 1e6 ? 1e6 : fabs(value) >= 1e4 ? 1e3 : 1;
  fprintf(page, "<text x='%.1f' y='%.1f' text-anchor='%s'>%.5g%s</text>", x, y, anchor, value / unit,
          unit == 1e6   ? "M"
          : unit == 1e3 ? "k"
                        : "");
}

static void draw_axes(FILE *page, const axis *x, const axis *y, const char *x_name) {
  double value;
  for (int i = 0; axis_tick(y, i, &value); i++) {
    double at = place(y, value, BOTTOM, TOP);
    fprintf(page, "<path class='grid' d='M%d %.1fH%d'/>", LEFT, at, RIGHT);
    print_label(page, LEFT - 6, at + 4, "end", value);
  }
  for (int i = 0; axis_tick(x, i, &value); i++) {
    double at = place(x, value, LEFT, RIGHT);
    fprintf(page, "<path class='grid' d='M%.1f %dv5'/>", at, BOTTOM);
    print_label(page, at, BOTTOM + 18, "middle", value);
  }
  fprintf(page, "<text x='%d' y='%d' text-anchor='middle'>%s</text>\n", (LEFT + RIGHT) / 2, HEIGHT - 5,
          x_name);
}

/* ---- Lines ---- */

/* Once the colours run out, they come round again with dashes. */
static void start_line(FILE *page, const run_record *run, bool dashed) {
  static const char *const dashes[] = {"none", "7 4", "1 4"};
  fprintf(page, "<g class='line run%d' stroke-dasharray='%s'>", run->number % CHART_COLOURS,
          dashes[(run->number / CHART_COLOURS + dashed) % 3]);
}

static void draw_series(FILE *page, const series *s, const axis *x, const axis *y) {
  int count = s->curve->points;
  point p;
  fputs("<polyline points='", page);
  for (int i = 0; i < count; i++)
    if (series_point(s, i, &p))
      fprintf(page, "%.1f,%.1f ", place(x, p.x, LEFT, RIGHT), place(y, p.y, BOTTOM, TOP));
  fputs("'/>", page);
  for (int i = 0; i < count && count <= MOST_DOTS; i++)
    if (series_point(s, i, &p))
      fprintf(page, "<circle cx='%.1f' cy='%.1f' r='2.6'><title>%s %.0f: %.5g</title></circle>",
              place(x, p.x, LEFT, RIGHT), place(y, p.y, BOTTOM, TOP), figure_names[s->x], p.x, p.y);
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

  fprintf(page, "<figure><figcaption>%s</figcaption><svg viewBox='0 0 %d %d' role='img' aria-label='%s'>\n",
          c->title, WIDTH, HEIGHT, c->title);
  draw_axes(page, &x, &y, c->by_step ? "step" : "epoch");
  for (int i = 0; i < count * field_count; i++) {
    series s = series_of(c, &runs[i / field_count], fields[i % field_count]);
    start_line(page, &runs[i / field_count], i % field_count == 1);
    draw_series(page, &s, &x, &y);
  }
  fputs("</svg></figure>\n", page);
}

void chart_draw_swatch(FILE *page, const run_record *run) {
  fputs("<svg class='swatch' viewBox='0 0 24 8' aria-hidden='true'>", page);
  start_line(page, run, false);
  fputs("<polyline points='1,4 23,4'/></g></svg>", page);
}
