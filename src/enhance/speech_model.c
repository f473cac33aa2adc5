#include "src/enhance/speech_model.h"

#include "base/log.h"
#include "src/audio/stft.h"

/* A spectrum taken for a mask is clipped to 1, and the input comes back. A mask taken for a spectrum is
 * silence. */
static void warn_of_unlikely_target(const model *m, bool is_stored, const char *path) {
  bool is_mask = m->audio.target == AUDIO_TARGET_MASK;
  if (is_mask == net_ends_in_sigmoid(&m->net) || (!is_mask && m->target_norm.mean)) return;
  const char *remedy = is_stored ? "give dtrain convert the model, a new name and" : "enhance with";
  if (is_mask)
    log_warning(
        "a mask needs a bounded last layer, but %s does not end in a sigmoid. If it gives a spectrum, "
        "%s target=spectrum.",
        path, remedy);
  else
    log_warning("%s ends in a sigmoid, which cannot give a spectrum. If it gives a mask, %s target=mask.",
                path, remedy);
}

dt_status speech_model_settle(model *m, model_audio asked, const char *path) {
  int width = m->frame.width, rate = width == stft_bins(8000) ? 8000 : 16000;
  if (m->classes || width != stft_bins(rate) || m->net.outputs != width)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s is not a speech model: it turns frames of %d values into %d %s. Enhancing needs 129 (8 kHz) "
        "or 257 (16 kHz) values on both sides.",
        path, width, m->net.outputs, m->classes ? "classes" : "values");
  if (asked.rate && asked.rate != rate)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s has %d values a frame, so it works at %d Hz. Leave out `rate`: files at any rate are resampled.",
        path, width, rate);
  m->audio.rate = rate;
  bool is_stored = m->audio.target != AUDIO_TARGET_UNKNOWN;
  if (asked.target != AUDIO_TARGET_UNKNOWN) {
    if (is_stored && m->audio.target != asked.target)
      return DT_FAIL(DT_BAD_INPUT, "%s says that it gives a %s. Leave out `target`.", path,
                     asked.target == AUDIO_TARGET_MASK ? "spectrum" : "mask");
    m->audio.target = asked.target;
  }
  if (m->audio.target == AUDIO_TARGET_UNKNOWN)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s does not say whether it gives a mask or a spectrum. Add target=mask or target=spectrum.", path);
  warn_of_unlikely_target(m, is_stored, path);
  return DT_OK;
}

dt_status speech_model_check_streams(const model *m, const char *path) {
  if (!model_needs_whole_sentences(m)) return DT_OK;
  return DT_FAIL(
      DT_BAD_INPUT,
      "%s cannot stream: its convolutions read later frames, so it needs a recording whole. Enhance "
      "a file, or train a net whose convolutions are causal.",
      path);
}
