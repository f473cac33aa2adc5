#include "src/cli/bptrain_inputs.h"

#include "base/integer.h"
#include "base/log.h"
#include "src/cli/bptrain_model.h"
#include "src/data/statistics/statistics.h"
#include "src/weights/weights.h"

#include <inttypes.h>
#include <stdlib.h>
#include <sys/stat.h>

/* ---- Keys ---- */

/* An old script may call its weights .bin or .txt, which promise no format outside dtrain. */
static dt_status check_output_name(const char *path) {
  const file_format *named = format_from_name(path);
  if (!named || named->holds != HOLDS_FLAT_WEIGHTS)
    return format_check_ending(path, &wts_format, "a .wts file");
  log_warning("outwts_file=%s gets BPtrain's .wts format, whatever its ending says.", path);
  return DT_OK;
}

static dt_status require(bool is_given, const char *key) {
  return is_given ? DT_OK
                  : DT_FAIL(DT_BAD_INPUT, "%s is not set. bptrain needs it; see dtrain bptrain --help.", key);
}

static dt_status check_objective(const bptrain_keys *keys) {
  if (keys->MLflag > 2)
    return DT_FAIL(DT_BAD_INPUT, "MLflag=%d means nothing. Give 1 for maximum likelihood, or 0.",
                   keys->MLflag);
  if (keys->MLflag == 1 && keys->variant != VARIANT_2019)
    return DT_FAIL(DT_BAD_INPUT, "MLflag=1 belongs to variant=2019. Leave out one of the two keys.");
  if (keys->variant != VARIANT_2019 || keys->shapefactor > 0) return DT_OK;
  if (keys->shapefactor < 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "shapefactor=%g is negative. Give 2 for squared error, or 1 for absolute error.",
                   keys->shapefactor);
  log_warning("shapefactor=0 has no gradient, and is taken as 2: squared error.");
  return DT_OK;
}

static dt_status check_span(const char *part, double low, double high) {
  if (low <= high) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "init_randem_%s_min=%g is above init_randem_%s_max=%g. Swap them.", part, low,
                 part, high);
}

static bool same_file(const char *a, const char *b) {
  struct stat first, second;
  return a && b && stat(a, &first) == 0 && stat(b, &second) == 0 && S_ISREG(first.st_mode) &&
         first.st_dev == second.st_dev && first.st_ino == second.st_ino;
}

/* Only the weights may replace an input, and only the starting weights. */
static dt_status check_outputs_apart(const config *settings) {
  const bptrain_keys *keys = &settings->bptrain;
  const char *data[] = {keys->fea_file, keys->targ_file, settings->norm_file};
  bool log_collides =
      same_file(keys->log_file, keys->initwts_file) || same_file(keys->log_file, keys->outwts_file);
  for (size_t i = 0; i < sizeof data / sizeof *data; i++) {
    if (same_file(keys->outwts_file, data[i]))
      return DT_FAIL(DT_BAD_INPUT, "outwts_file would replace %s, which is an input. Give it another name.",
                     data[i]);
    log_collides = log_collides || same_file(keys->log_file, data[i]);
  }
  if (!log_collides) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "log_file would replace %s, which another key names. Give it another name.",
                 keys->log_file);
}

static dt_status check_keys(const config *settings) {
  const bptrain_keys *keys = &settings->bptrain;
  DT_TRY(check_objective(keys));
  DT_TRY(require(keys->fea_file, "fea_file"));
  DT_TRY(require(keys->targ_file, "targ_file"));
  DT_TRY(require(settings->norm_file, "norm_file"));
  DT_TRY(require(keys->outwts_file, "outwts_file"));
  DT_TRY(require(keys->train_sent_range, "train_sent_range"));
  DT_TRY(require(CONFIG_GIVEN(settings, bptrain.bunchsize), "bunchsize"));
  DT_TRY(require(CONFIG_GIVEN(settings, bptrain.traincache), "traincache"));
  DT_TRY(require(CONFIG_GIVEN(settings, bptrain.lrate), "lrate"));
  DT_TRY(check_span("weight", keys->init_randem_weight_min, keys->init_randem_weight_max));
  DT_TRY(check_span("bias", keys->init_randem_bias_min, keys->init_randem_bias_max));
  DT_TRY(check_outputs_apart(settings));
  return check_output_name(keys->outwts_file);
}

/* ---- Data ---- */

static dt_status check_pfile(const file_list *files, int width, const char *expectation) {
  if (!files->marks_sentences)
    return DT_FAIL(DT_BAD_INPUT, "%s is not a pfile. Make it one with dtrain convert, or check %s.",
                   files->name, files->key);
  if (files->row.width == width) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s has %d values a frame, but %s is %d. Change that, or check %s.",
                 files->name, files->row.width, expectation, width, files->key);
}

static dt_status select_rows(const bptrain_inputs *inputs, const bptrain_keys *keys, const char *key,
                             const char *text, rowset **rows) {
  data_range range;
  DT_TRY(data_range_parse(inputs->data, key, text, &range));
  DT_TRY(chunks_select(inputs->data, inputs->model.rule, range, keys->traincache, rows));
  if ((*rows)->rows > 0) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%s=%s has no sentence of fea_context=%d frames or more. Widen the range.",
                 key, text, keys->fea_context);
}

static dt_status open_rows(const bptrain_keys *keys, bptrain_inputs *inputs) {
  DT_TRY(check_pfile(inputs->data->targets, inputs->model.net.outputs, "the last of layersizes"));
  DT_TRY(select_rows(inputs, keys, "train_sent_range", keys->train_sent_range, &inputs->train));
  if (keys->cv_sent_range)
    DT_TRY(select_rows(inputs, keys, "cv_sent_range", keys->cv_sent_range, &inputs->valid));
  int64_t chunk_rows = min64(keys->traincache, inputs->train->rows);
  if (chunk_rows < keys->bunchsize)
    return DT_FAIL(DT_BAD_INPUT,
                   "No chunk has more than %" PRId64
                   " rows, so nothing would be trained in bunches of %d. Lower bunchsize, or raise "
                   "traincache or train_sent_range.",
                   chunk_rows, keys->bunchsize);
  if (!net_ends_in_sigmoid(&inputs->model.net)) return DT_OK;
  return statistics_warn_beyond_sigmoid(inputs->train, "variant=2017 has a linear output.");
}

/* ---- Weights ---- */

static float draw(rand48 *random, double low, double high) {
  return (float)(low + erand48(random->words) * (high - low));
}

/* Layer by layer: the weights in the order of a .wts file, which is [inputs][outputs], and then the biases.
 */
static void draw_weights(const bptrain_keys *keys, rand48 *random, model *m) {
  for (const parameter *p = m->net.table; p < m->net.table + m->net.table_count; p += 2) {
    size_t outputs = (size_t)p->dims[0], inputs = (size_t)p->dims[1];
    float *weights = m->parameters + p[0].offset, *biases = m->parameters + p[1].offset;
    for (size_t in = 0; in < inputs; in++)
      for (size_t out = 0; out < outputs; out++)
        weights[out * inputs + in] = draw(random, keys->init_randem_weight_min, keys->init_randem_weight_max);
    for (size_t out = 0; out < outputs; out++)
      biases[out] = draw(random, keys->init_randem_bias_min, keys->init_randem_bias_max);
  }
}

dt_status bptrain_inputs_open(config *settings, bptrain_inputs *inputs) {
  const bptrain_keys *keys = &settings->bptrain;
  variant_choice variant = bptrain_model_variant(settings);
  CONFIG_RESOLVE(settings, bptrain.variant, variant);
  DT_TRY(check_keys(settings));
  /* The pfile is asked first, since a wrong fea_dim also disagrees with layersizes and the norm file. */
  DT_TRY(dataset_open((named_files){"fea_file", keys->fea_file}, (named_files){"targ_file", keys->targ_file},
                      &inputs->data));
  DT_TRY(require(CONFIG_GIVEN(settings, bptrain.fea_dim), "fea_dim"));
  DT_TRY(check_pfile(inputs->data->inputs, keys->fea_dim, "fea_dim"));
  DT_TRY(bptrain_model_build(settings, &inputs->model));
  DT_TRY(open_rows(keys, inputs));

  /* One generator draws the weights and then the order. */
  rand48 random = rand48_seeded(keys->init_randem_seed);
  if (keys->initwts_file)
    DT_TRY(weights_load(&inputs->model, keys->initwts_file, (weights_share){0}, NULL));
  else
    draw_weights(keys, &random, &inputs->model);
  return chunks_plan(inputs->train, keys->traincache, keys->bunchsize, random, &inputs->order);
}

void bptrain_inputs_close(bptrain_inputs *inputs) {
  chunks_free(&inputs->order);
  rowset_release(inputs->train);
  rowset_release(inputs->valid);
  dataset_release(inputs->data);
  model_free(&inputs->model);
}
