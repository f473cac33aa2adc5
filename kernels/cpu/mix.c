/* A mixture takes two passes: one to measure each voice, and one to add them at their powers. */
#include "kernels/cpu/mix.h"

#include "kernels/mix.h"

/* A voice made ready to be heard. */
typedef struct {
  mix_tap taps[MIX_MAX_BINS];
  float gain;
} tuning;

static void tune(const mix_job *job, const mix_voice *voice, int frames, tuning *tuned) {
  for (int bin = 0; bin < job->bins; bin++) tuned->taps[bin] = mix_tap_of(voice, bin, job->bins);
  double energy = 0;
  for (int t = 0; t < frames; t++) {
    const phasor *frame = mix_frame(job, voice, t);
    float swell = mix_swell(voice, t);
    for (int bin = 0; bin < job->bins; bin++)
      energy += phasor_power(mix_cell(frame, tuned->taps[bin], swell));
  }
  tuned->gain = mix_gain(voice, (float)(energy / frames / job->bins));
}

static void add_voice(const mix_job *job, const mix_voice *voice, const tuning *tuned, int t, phasor *sums) {
  const phasor *frame = mix_frame(job, voice, t);
  float gain = tuned->gain * mix_swell(voice, t);
  for (int bin = 0; bin < job->bins; bin++)
    sums[bin] = phasor_add(sums[bin], mix_cell(frame, tuned->taps[bin], gain));
}

static void mix_one(const mix_job *job, const mixture *m) {
  tuning tunings[MIX_MAX_VOICES];
  for (int v = 0; v < m->voice_count; v++) tune(job, &m->voices[v], m->frames, &tunings[v]);
  float unit = mix_unit(m);
  for (int t = 0; t < m->frames; t++) {
    phasor speech[MIX_MAX_BINS] = {0}, noise[MIX_MAX_BINS] = {0};
    for (int v = 0; v < m->voice_count; v++)
      add_voice(job, &m->voices[v], &tunings[v], t, v ? noise : speech);
    for (int bin = 0; bin < job->bins; bin++)
      mix_store(job, m->first + t, bin, speech[bin], noise[bin], unit);
  }
}

dt_status cpu_mix(backend_device *device, const mix_job *job, backend_stream *stream) {
  (void)device, (void)stream;
  for (int i = 0; i < job->count; i++) mix_one(job, &job->mixtures[i]);
  return DT_OK;
}
