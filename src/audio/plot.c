#include "src/audio/plot.h"

#include "base/memory.h"
#include "src/audio/stft.h"
#include "src/formats/media/picture.h"

#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum {
  COLUMNS = 1024, /* of a panel; this and the rest in pixels */
  ROWS = MIX_MAX_BINS,
  LEFT = 56,
  MARGIN = 26,
  RANGE_DB = 70, /* from the strongest cell down to black */
};

typedef struct {
  int64_t frames;
  int halvings;                       /* a column pools 2^halvings frames */
  float power[COLUMNS][MIX_MAX_BINS]; /* summed over them */
} spectrogram;

struct plot {
  int rate;
  spectrogram panels[PLOT_PANELS];
};

dt_status plot_create(int rate, plot **out) {
  DT_TRY(DT_NEW(*out, 1));
  (*out)->rate = rate;
  return DT_OK;
}

static void halve(spectrogram *s) {
  for (size_t x = 0; x < COLUMNS; x++)
    for (int k = 0; k < MIX_MAX_BINS; k++)
      s->power[x][k] = x < COLUMNS / 2 ? s->power[2 * x][k] + s->power[2 * x + 1][k] : 0;
  s->halvings++;
}

void plot_add(plot *p, plot_panel panel, const phasor *spectra, int64_t frames) {
  spectrogram *s = &p->panels[panel];
  int bins = stft_bins(p->rate);
  for (int64_t t = 0; t < frames; t++, s->frames++) {
    if (s->frames >> s->halvings == COLUMNS) halve(s);
    for (int k = 0; k < bins; k++)
      s->power[s->frames >> s->halvings][k] += phasor_power(spectra[t * bins + k]);
  }
}

/* From black at 0, through purple and orange, to pale yellow at 1. */
static colour heat(float level) {
  static const float stops[][3] = {{0, 0, 4}, {80, 18, 110}, {186, 55, 85}, {248, 142, 12}, {252, 252, 170}};
  float place = 4 * fminf(fmaxf(level, 0), 1);
  int stop = (int)fminf(place, 3);
  uint8_t mixed[3];
  for (int c = 0; c < 3; c++)
    mixed[c] = (uint8_t)(stops[stop][c] + (place - (float)stop) * (stops[stop + 1][c] - stops[stop][c]));
  return (colour){mixed[0], mixed[1], mixed[2]};
}

/* Glyphs are 3 by 5 dots of 2 pixels, an octal digit a row. */
static void draw_text(picture *image, int left, int top, const char *text) {
  static const char letters[] = "0123456789.ABEFHKORSTZ";
  static const int glyphs[] = {075557, 026227, 071747, 071717, 055711, 074717, 074757, 071111,
                               075757, 075717, 000002, 025755, 065656, 074647, 074644, 055755,
                               055655, 025552, 065655, 034216, 072222, 071247};
  for (; *text && left + 6 <= image->width; text++, left += 8) {
    const char *letter = strchr(letters, *text);
    for (int y = 0; letter && y < 10; y++)
      for (int x = 0; x < 6; x++)
        if (glyphs[letter - letters] >> (14 - y / 2 * 3 - x / 2) & 1)
          image->pixels[(top + y) * image->width + left + x] = (colour){0, 0, 0};
  }
}

static void draw_panel(picture *image, int top, const spectrogram *s, int rate, float strongest) {
  for (int y = 0; y < ROWS; y++) {
    int bin = (ROWS - 1 - y) * (stft_bins(rate) - 1) / (ROWS - 1);
    for (int x = 0; x < COLUMNS; x++) {
      float power = s->power[x * s->frames / COLUMNS >> s->halvings][bin];
      image->pixels[(top + y) * image->width + LEFT + x] =
          heat(1 + 10 * log10f(power / strongest) / RANGE_DB);
    }
  }
  char label[32];
  for (int quarter = 0; quarter <= 4; quarter++) {
    snprintf(label, sizeof label, "%d KHZ", rate * quarter / 8000);
    draw_text(image, 8, top + (ROWS - 10) * (4 - quarter) / 4, label);
  }
}

static void draw_times(picture *image, double seconds) {
  char label[32];
  for (int eighth = 0; eighth <= 8; eighth++) {
    int length = snprintf(label, sizeof label, "%.1f S", seconds * eighth / 8);
    draw_text(image, LEFT + (COLUMNS - 8 * length) * eighth / 8, image->height - MARGIN + 8, label);
  }
}

dt_status plot_write(const plot *p, const char *path) {
  picture image = {.width = LEFT + COLUMNS + MARGIN, .height = PLOT_PANELS * (MARGIN + ROWS) + MARGIN};
  size_t pixels = (size_t)image.width * (size_t)image.height;
  DT_TRY(DT_NEW(image.pixels, pixels));
  memset(image.pixels, 0xFF, pixels * sizeof *image.pixels);
  float strongest = 1; /* one scale for both panels, so that they can be compared */
  for (int x = 0; x < COLUMNS; x++)
    for (int k = 0; k < MIX_MAX_BINS; k++) strongest = fmaxf(strongest, p->panels[PLOT_BEFORE].power[x][k]);
  for (int panel = 0; panel < PLOT_PANELS; panel++) {
    int top = MARGIN + panel * (MARGIN + ROWS);
    draw_text(&image, LEFT, top - 15, panel == PLOT_BEFORE ? "BEFORE" : "AFTER");
    draw_panel(&image, top, &p->panels[panel], p->rate, strongest);
  }
  draw_times(&image, (double)p->panels[PLOT_BEFORE].frames * stft_hop(p->rate) / p->rate);
  dt_status status = picture_write(path, &image);
  free(image.pixels);
  return status;
}
