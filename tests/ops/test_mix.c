/* The backend's `mix`, against kernels/mix.h's description restated in double precision. */
#include "kernels/mix.h"
#include "tests/ops/harness.h"

#include <complex.h>
#include <stdlib.h>
#include <string.h>

enum { STORED_FRAMES = 96, SILENT_FROM = 90, GUARD = 0xFF };

static double complex stored(const phasor *spectra, int bins, const mix_voice *voice, int t, int bin) {
  phasor cell =
      spectra[(voice->first + (voice->start + (int)floor(t * (double)voice->pace)) % voice->frames) * bins +
              bin];
  return (cell.real + I * cell.imaginary) * (bin % 2 ? -1 : 1);
}

static double complex varied(const phasor *spectra, int bins, const mix_voice *voice, int t, int bin) {
  double top = bins - 1, place = bin * (double)voice->stretch, knot_place = (MIX_KNOTS - 1) * sqrt(bin / top);
  if (place > top) place = 2 * top - place;
  double log_gain = voice->swell * sin((double)voice->swell_rate * t + voice->swell_phase);
  for (int k = 0; k < MIX_KNOTS; k++) log_gain += voice->knots[k] * fmax(0, 1 - fabs(knot_place - k));
  double complex sum = 0;
  for (int k = (int)floor(place); k <= (int)ceil(place); k++)
    sum += stored(spectra, bins, voice, t, k) * (1 - fabs(place - k));
  return sum * exp(log_gain) * (bin % 2 ? -1 : 1);
}

static void add_voice(const phasor *spectra, int bins, const mix_voice *voice, int cells,
                      double complex *sums) {
  double energy = 0;
  for (int i = 0; i < cells; i++) energy += pow(cabs(varied(spectra, bins, voice, i / bins, i % bins)), 2);
  for (int i = 0; i < cells && energy > 0; i++)
    sums[i] += sqrt(voice->power * (double)cells / energy) * varied(spectra, bins, voice, i / bins, i % bins);
}

static void assert_near(const char *what, int cell, double got, double want, double tolerance) {
  if (!(fabs(got - want) <= tolerance)) fail_msg("%s %d is %g, not %g", what, cell, got, want);
}

/* Logarithms are compared as magnitudes, since a cell whose voices nearly cancel has few digits left. */
static void assert_feature(const char *what, int cell, float got, double complex want, double scale) {
  if (want == 0)
    assert_near(what, cell, got, -50, 0);
  else
    assert_near(what, cell, exp(got / 2.0), cabs(want), 2e-4 * (scale + cabs(want)));
}

/* A cosine has as many digits as the shorter of its two cells. */
static void assert_compressed(int cell, const float *got, size_t bins, double complex speech,
                              double complex noisy, double rms, double scale) {
  double tolerance = 2e-4 * (scale + cabs(noisy) + cabs(speech));
  assert_near("noisy size", cell, got[COMPRESSED_NOISY * bins] * rms, cabs(noisy), tolerance);
  assert_near("speech size", cell, got[COMPRESSED_CLEAN * bins] * rms, cabs(speech),
              2e-4 * (rms + cabs(speech)));
  double cosine = speech == 0 || noisy == 0 ? 1 : cos(carg(speech) - carg(noisy));
  assert_near("cosine", cell, got[COMPRESSED_COSINE * bins], cosine,
              speech == 0 ? 0 : tolerance / fmin(cabs(speech), cabs(noisy)));
}

static void check_mixture(const mix_job *host, const mixture *m) {
  int cells = m->frames * host->bins;
  double complex *speech = test_zeroed(2 * (size_t)cells, sizeof *speech), *noise = speech + cells;
  double power = 0;
  for (int v = 0; v < m->voice_count; v++) {
    add_voice(host->spectra, host->bins, &m->voices[v], cells, v ? noise : speech);
    power += m->voices[v].power;
  }
  for (int i = 0; i < cells; i++) {
    int at = m->first * host->bins + i;
    double both = hypot(cabs(speech[i]), cabs(noise[i]));
    assert_feature("feature", at, host->features[at], speech[i] + noise[i], sqrt(power));
    if (host->target == MIX_COMPRESSED)
      assert_compressed(at, host->targets + (3 * at - 2 * (i % host->bins)), (size_t)host->bins, speech[i],
                        speech[i] + noise[i], sqrt(fmax(m->voices[0].power, 1e-4 * power)), sqrt(power));
    else if (host->target == MIX_SPECTRUM)
      assert_feature("target", at, host->targets[at], speech[i], sqrt((double)m->voices[0].power));
    else if (both == 0)
      assert_near("mask", at, host->targets[at], 0, 0);
    else
      assert_near("mask", at, host->targets[at], cabs(speech[i]) / both, 2e-4 * (1 + sqrt(power) / both));
  }
  free(speech);
}

static mix_voice random_voice(uint32_t *draws, int64_t first, int frames, float stretch) {
  mix_voice voice = {first, frames, .start = frames / 2, .stretch = stretch, .pace = 1, .swell_rate = 0.3f};
  voice.power = 1e6f * expf(test_random(draws));
  voice.swell = test_random(draws);
  voice.swell_phase = 3 * test_random(draws);
  for (int k = 0; k < MIX_KNOTS; k++) voice.knots[k] = test_random(draws);
  return voice;
}

enum { MIXTURES = 6, FRAMES = 1 + 70 + 33 + 1 + 5 + 4 + 3 + 1 }; /* the first and the last are guards */

static void make_mixtures(uint32_t *draws, mixture mixtures[MIXTURES]) {
  mix_voice plain = {0, 70, .power = 3e6f, .stretch = 1, .pace = 1},
            loop = {70, 7, 5, .power = 1e6f, .stretch = 1, .pace = 0.875f};
  mix_voice silent = {SILENT_FROM, STORED_FRAMES - SILENT_FROM, .power = 1e6f, .stretch = 1, .pace = 1};
  mixtures[0] = (mixture){1, 70, 2, {plain, loop}};
  mixtures[1] = (mixture){71, 33, 4, {{0}}};
  const float stretches[] = {0.87f, 2, 0.5f, 1.37f};
  for (int v = 0; v < MIX_MAX_VOICES; v++)
    mixtures[1].voices[v] = random_voice(draws, 20 * (int64_t)v, 20 - 6 * v, stretches[v]);
  mixtures[1].voices[0].pace = 1.1875f;
  mixtures[2] = (mixture){104, 1, 3, {plain, loop, mixtures[1].voices[3]}};
  mixtures[2].voices[0].power = 10; /* a pause */
  mixtures[3] = (mixture){105, 5, 2, {plain, silent}};
  mixtures[4] = (mixture){110, 4, 2, {silent, loop}};
  mixtures[5] = (mixture){114, 3, 2, {silent, silent}};
}

static void check_job(backend_device *device, backend_stream *stream, int bins, mix_target target) {
  uint32_t draws = 0;
  size_t stored_cells = (size_t)STORED_FRAMES * bins, cells = (size_t)FRAMES * bins,
         planes = (size_t)mix_target_planes(target), bytes = (1 + planes) * cells * sizeof(float);
  phasor *spectra = test_zeroed(stored_cells, sizeof *spectra);
  for (int i = 0; i < SILENT_FROM * bins; i++) {
    spectra[i].real = 3000 * test_random(&draws);
    spectra[i].imaginary = 3000 * test_random(&draws);
  }
  mixture mixtures[MIXTURES];
  make_mixtures(&draws, mixtures);
  float *got = memset(test_zeroed(bytes, 1), GUARD, bytes), *outputs = test_upload(device, got, bytes);
  void *device_spectra = test_upload(device, spectra, stored_cells * sizeof *spectra);
  void *device_mixtures = test_upload(device, mixtures, sizeof mixtures);

  mix_job job = {device_spectra, device_mixtures, MIXTURES, bins, target, outputs, outputs + cells};
  CHECK(device->ops->mix(device, &job, stream));
  CHECK(device->ops->copy(device, got, outputs, bytes, NULL));
  mix_job host = {spectra, mixtures, MIXTURES, bins, target, got, got + cells};
  for (int i = 0; i < MIXTURES; i++) check_mixture(&host, &mixtures[i]);
  for (size_t i = 0; i < (size_t)bins; i++) assert_true(isnan(got[i]) && isnan(got[cells - 1 - i]));
  for (size_t i = 0; i < planes * bins; i++)
    assert_true(isnan(got[cells + i]) && isnan(got[(1 + planes) * cells - 1 - i]));

  device->ops->release(device, outputs);
  device->ops->release(device, device_spectra);
  device->ops->release(device, device_mixtures);
  free(got);
  free(spectra);
}

void test_mix(void **state) {
  backend_device *device = ((const subject *)*state)->device;
  backend_stream *stream = NULL;
  CHECK(device->ops->stream_create(device, &stream));
  for (mix_target target = MIX_MASK; target <= MIX_COMPRESSED; target++) {
    check_job(device, stream, 257, target);
    check_job(device, NULL, 129, target);
  }
  device->ops->stream_destroy(device, stream);
}
