#include "src/cli/bptrain_model.h"

#include "base/text.h"

#include <stdlib.h>
#include <string.h>

/* How BPtrain's builds differ as nets. */
static const struct {
  const char *name, *hidden, *output;
  bool noise_estimate, normalized_targets;
} variants[] = {
    [VARIANT_ORIGINAL] = {"original", "sigmoid", "sigmoid", true, false},
    [VARIANT_2016] = {"2016", "sigmoid", "sigmoid", true, false},
    [VARIANT_2017] = {"2017", "relu", "", true, false},
    [VARIANT_2019] = {"2019", "sigmoid", "", false, true},
};

variant_choice bptrain_model_variant(const config *settings) {
  if (CONFIG_GIVEN(settings, bptrain.variant)) return settings->bptrain.variant;
  return CONFIG_GIVEN(settings, bptrain.MLflag) ? VARIANT_2019 : VARIANT_ORIGINAL;
}

static dt_status check_keys(const config *settings) {
  const bptrain_keys *keys = &settings->bptrain;
  const char *missing = !keys->fea_dim       ? "fea_dim, the values in a frame"
                        : !keys->fea_context ? "fea_context, the frames in a window"
                        : !CONFIG_GIVEN(settings, bptrain.targ_offset)
                            ? "targ_offset, the target's place in the window"
                        : !keys->layersizes.count ? "layersizes, the widths from input to output"
                        : !settings->norm_file    ? "norm_file, the inputs' statistics"
                                                  : NULL;
  if (missing) return DT_FAIL(DT_BAD_INPUT, "a BPtrain net needs %s. Add that key.", missing);
  if (keys->layersizes.count < 2)
    return DT_FAIL(DT_BAD_INPUT, "layersizes needs the input's width and at least one layer's.");
  if (keys->targ_offset >= keys->fea_context)
    return DT_FAIL(DT_BAD_INPUT,
                   "targ_offset=%d lies outside a window of fea_context=%d frames. The middle one is %d.",
                   keys->targ_offset, keys->fea_context, keys->fea_context / 2);
  bool noise = variants[keys->variant].noise_estimate;
  double inputs = (double)keys->fea_dim * (keys->fea_context + noise);
  if (keys->layersizes.values[0] != inputs)
    return DT_FAIL(DT_BAD_INPUT,
                   "layersizes starts with %.0f, but variant=%s makes %.0f inputs of fea_dim=%d and "
                   "fea_context=%d, %s. Check those keys.",
                   keys->layersizes.values[0], variants[keys->variant].name, inputs, keys->fea_dim,
                   keys->fea_context,
                   noise ? "with a frame more for the noise estimate (variant=2019 has none)"
                         : "with no noise estimate");
  return DT_OK;
}

/* BPtrain drops units without rescaling, and scales by the keep rate in validation. */
static dt_status parse_net(const bptrain_keys *keys, net *result) {
  text_builder builder;
  DT_TRY(text_begin(&builder));
  for (int i = 1; i < keys->layersizes.count; i++) {
    double rate = i == 1 ? keys->visible_omit : keys->hid_omit;
    char number[NUMBER_TEXT_BYTES];
    if (keys->dropoutflag && rate > 0)
      fprintf(builder.stream, "dropout:%s,scale=test ", text_from_number(rate, number));
    fprintf(builder.stream, "dense:%.0f %s ", keys->layersizes.values[i],
            i + 1 < keys->layersizes.count ? variants[keys->variant].hidden : variants[keys->variant].output);
  }
  char *text;
  DT_TRY(text_finish(&builder, &text));
  dt_status status = net_parse(text, result);
  free(text);
  return status == DT_OK ? DT_OK : DT_FAIL(status, "layersizes: %s", error_message());
}

dt_status bptrain_model_build(const config *settings, model *m) {
  const bptrain_keys *keys = &settings->bptrain;
  memset(m, 0, sizeof *m);
  DT_TRY(check_keys(settings));
  DT_TRY(parse_net(keys, &m->net));
  m->frame = (row_form){.rank = 1, .dims = {keys->fea_dim}, .width = keys->fea_dim, .kind = ELEMENT_REAL};
  m->input_scale = 1;
  m->rule = (row_rule){.context = keys->fea_context,
                       .offset = keys->targ_offset,
                       .whole_windows = true,
                       .noise_estimate = variants[keys->variant].noise_estimate};
  m->loss = LOSS_BPTRAIN;
  DT_TRY(model_read_norm(m, settings->norm_file));
  DT_TRY(model_build(m));
  return variants[keys->variant].normalized_targets
             ? norm_copy(&m->input_norm, m->net.outputs, &m->target_norm)
             : DT_OK;
}
