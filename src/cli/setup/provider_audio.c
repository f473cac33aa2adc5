/* The provider of audio folders. */
#include "base/log.h"
#include "base/memory.h"
#include "src/cli/setup/options.h"
#include "src/cli/setup/provider.h"
#include "src/data/mixtures/mixture.h"

#include <stdlib.h>

typedef struct {
  data_provider head;
  const config *settings;
  mixture_options mixing;
  corpus *corpus;
  corpus *pairs; /* NULL, or those of valid_clean */
} audio_provider;

static dt_status match(data_provider *head, model *m) {
  const config *settings = ((audio_provider *)head)->settings;
  if (m->net.outputs != head->frame.width)
    return DT_FAIL(
        DT_BAD_INPUT,
        "audio at rate=%d has %d values a frame, but the net's last layer has %d. End the net in dense:%d.",
        settings->rate, head->frame.width, m->net.outputs, head->frame.width);
  if (settings->target == TARGET_SPECTRUM && net_ends_in_sigmoid(&m->net))
    return DT_FAIL(DT_BAD_INPUT,
                   "target=spectrum has values far outside 0 to 1, but the net ends in a sigmoid. Take "
                   "the sigmoid off `net`, or use target=mask.");
  if (settings->target == TARGET_MASK && !net_ends_in_sigmoid(&m->net))
    log_warning(
        "this trains a mask (target=mask), which needs a bounded last layer, but the net does not end in "
        "a sigmoid. %s",
        settings->init ? "If `init` gives a spectrum, start again with target=spectrum."
                       : "Start again with sigmoid at the end of `net`, or with target=spectrum.");
  m->classes = false;
  return DT_OK;
}

static dt_status measure(data_provider *head, double input_scale, norm *inputs, norm *targets) {
  audio_provider *self = (audio_provider *)head;
  DT_TRY(mixture_statistics(self->corpus, &self->mixing, inputs, targets));
  for (int k = 0; inputs && k < inputs->width; k++) {
    inputs->mean[k] *= (float)input_scale;
    inputs->scale[k] /= (float)input_scale;
  }
  return DT_OK;
}

static dt_status open_source(data_provider *head, const source_options *options, bool is_new,
                             stream_order *order, source **out) {
  (void)is_new, (void)order;
  audio_provider *self = (audio_provider *)head;
  return mixture_source_open(self->corpus, &self->mixing, options, out);
}

static dt_status open_iterator(data_provider *head, const iterator_options *options, iterator **out) {
  audio_provider *self = (audio_provider *)head;
  return mixture_iterator_open(self->pairs ? self->pairs : self->corpus, &self->mixing, options, out);
}

static void close_provider(data_provider *head) {
  corpus_close(((audio_provider *)head)->corpus);
  corpus_close(((audio_provider *)head)->pairs);
  free(head);
}

static dt_status check_keys(const config *s) {
  if (!s->clean)
    return DT_FAIL(DT_BAD_INPUT, "`%s` needs the speech too. Add clean=DIR.", s->noise ? "noise" : "noisy");
  if (!s->noise == !s->noisy)
    return DT_FAIL(DT_BAD_INPUT,
                   "`clean` needs one partner. Give noise=DIR to mix with it, or noisy=DIR for ready pairs.");
  if (!s->valid_clean != !s->valid_noisy)
    return DT_FAIL(DT_BAD_INPUT, "%s is not set. Give both valid_clean and valid_noisy.",
                   s->valid_clean ? "valid_noisy" : "valid_clean");
  const char *other = s->train_x   ? "train_x"
                      : s->train_y ? "train_y"
                      : s->valid_x ? "valid_x"
                      : s->valid_y ? "valid_y"
                                   : NULL;
  if (s->train) other = "train";
  if (s->valid) other = "valid";
  if (s->train_range) other = "train_range";
  if (s->valid_range) other = "valid_range";
  if (s->labels == LABELS_CLASSES) other = "labels";
  if (!other) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT,
                 "`%s` is for data files, but `clean` trains from audio. Leave one of them out.", other);
}

/* Audio has defaults of its own, and its model always says what it is. */
static void settle_keys(config *s) {
  if (!CONFIG_GIVEN(s, valid_split) && !s->valid_clean) CONFIG_RESOLVE(s, valid_split, 0.05);
  if (!CONFIG_GIVEN(s, normalize))
    CONFIG_RESOLVE(s, normalize, s->target == TARGET_SPECTRUM ? NORMALIZE_BOTH : NORMALIZE_INPUTS);
  CONFIG_RESOLVE(s, rate, s->rate);
  CONFIG_RESOLVE(s, target, s->target);
}

static dt_status open_pairs(audio_provider *self, corpus_options options, const hardware *hw,
                            int node_ranks) {
  options.key = "valid_clean";
  options.clean = self->settings->valid_clean;
  options.noisy = self->settings->valid_noisy;
  options.noise = options.rir = NULL;
  options.valid_split = 1;
  DT_TRY(corpus_open(&options, hw->device, hw->threads, node_ranks, &self->pairs));
  self->head.valid_pairs = self->pairs->speech;
  self->head.validation_hash = self->head.all_validation_hash = self->pairs->fingerprint;
  return DT_OK;
}

dt_status provider_open_audio(config *settings, const hardware *hw, row_rule rule, data_provider **out) {
  DT_TRY(check_keys(settings));
  settle_keys(settings);
  audio_provider *self = NULL;
  DT_TRY(DT_NEW(self, 1));
  *self = (audio_provider){.head = {.name = settings->clean,
                                    .match = match,
                                    .measure = measure,
                                    .open_source = open_source,
                                    .open_iterator = open_iterator,
                                    .close = close_provider},
                           .settings = settings,
                           .mixing = options_for_mixtures(settings)};
  self->mixing.offset = rule.offset;
  *out = &self->head;
  corpus_options options = options_for_corpus(settings);
  int node_ranks = hw->size > 1 ? comm_node_size(hw->ranks) : 1;
  DT_TRY(corpus_open(&options, hw->device, hw->threads, node_ranks, &self->corpus));
  if (settings->valid_clean) DT_TRY(open_pairs(self, options, hw, node_ranks));
  int bins = self->corpus->bins;
  self->head.frame = (row_form){.rank = 1, .dims = {bins}, .width = bins, .kind = ELEMENT_REAL};
  self->head.valid_rows = mixture_valid_rows(self->pairs ? self->pairs : self->corpus, &self->mixing);
  return DT_OK;
}
