#include "src/cli/bptrain_log.h"

#include <errno.h>
#include <inttypes.h>
#include <string.h>

static const char *or_empty(const char *text) { return text ? text : ""; }

static void log_keys(FILE *to, const config *settings) {
  const bptrain_keys *keys = &settings->bptrain;
  fputs("parameters input:\n", to);
  fprintf(to, "fea_file:             %s\n", keys->fea_file);
  fprintf(to, "norm_file:            %s\n", settings->norm_file);
  fprintf(to, "targ_file:            %s\n", keys->targ_file);
  fprintf(to, "outwts_file:          %s\n", keys->outwts_file);
  fprintf(to, "log_file:\t\t          %s\n", keys->log_file);
  fprintf(to, "initwts_file:         %s\n", or_empty(keys->initwts_file));
  fprintf(to, "train_sent_range:     %s\n", keys->train_sent_range);
  fprintf(to, "cv_sent_range:        %s\n", or_empty(keys->cv_sent_range));
  fprintf(to, "fea_dim:\t\t          %d\n", keys->fea_dim);
  fprintf(to, "fea_context:\t\t      %d\n", keys->fea_context);
  fprintf(to, "bunchsize:\t\t        %d\n", keys->bunchsize);
  fprintf(to, "gpu_used:\t\t          %d\n", keys->gpu_used);
  fprintf(to, "train_cache:\t\t      %d\n", keys->traincache);
  fprintf(to, "init_randem_seed:\t\t  %" PRId64 "\n", keys->init_randem_seed);
  fprintf(to, "targ_offset:\t\t      %d\n", keys->targ_offset);
  fprintf(to, "dropoutflag:\t\t      %d\n", keys->dropoutflag);
  if (keys->variant == VARIANT_2019) fprintf(to, "MLflag:\t\t      %d\n", keys->MLflag);
  fprintf(to, "init_randem_weight_max:\t\t  %f\n", keys->init_randem_weight_max);
  fprintf(to, "init_randem_weight_min:\t\t  %f\n", keys->init_randem_weight_min);
  fprintf(to, "init_randem_bias_max:\t\t    %f\n", keys->init_randem_bias_max);
  fprintf(to, "init_randem_bias_min:\t\t    %f\n", keys->init_randem_bias_min);
  fprintf(to, "momentum:\t\t                %f\n", keys->momentum);
  if (keys->variant == VARIANT_2019) fprintf(to, "shapefactor:\t\t                %f\n", keys->shapefactor);
  fprintf(to, "weightcost:\t\t              %f\n", keys->weightcost);
  fprintf(to, "learnrate:\t\t              %f\n", keys->lrate);
  fprintf(to, "visible_omit:\t\t      %f\n", keys->visible_omit);
  fprintf(to, "hid_omit:\t\t      %f\n", keys->hid_omit);
  fputs("layersizes:\t\t              ", to);
  for (int i = 0; i < keys->layersizes.count; i++) fprintf(to, "%.0f,", keys->layersizes.values[i]);
  fputs("\nPlease check...\n", to);
}

static void log_inputs(FILE *to, const bptrain_keys *keys, const bptrain_inputs *inputs) {
  int64_t sentences = inputs->data->inputs->sentences, frames = inputs->data->inputs->rows;
  fputs("Loading Norm file...\nNorm file loaded.\n", to);
  fputs(keys->initwts_file ? "Loading Init weight file...\nInit weight file loaded.\n"
                           : "Getting Randemed initial weights...\nRandemed initial weights getted.\n",
        to);
  fputs("begin to read in_pfile\nbegin to read target_pfile\n", to);
  fprintf(to, "tmpsentnum=%" PRId64 ",tmpframenum=%" PRId64 ",total_frames=%" PRId64 "\n", sentences, frames,
          frames);
  fputs("frames or sentence num in target pfile and data pfile is consistent.\n", to);
  fprintf(to, "Get pfile info over: Training data has %" PRId64 " frames, %" PRId64 " sentences.\n", frames,
          sentences);
  fprintf(to, "Get chunk info over: Training sentences have %" PRId64 " chunks, %" PRId64 " samples.\n",
          inputs->order.count, inputs->train->rows);
}

static dt_status fail_to_write(dt_status status, const char *path) {
  return DT_FAIL(status, "Cannot write %s: %s. Check log_file.", path, strerror(errno));
}

/* Written in place and not replaced at the end, because people watch it grow. */
dt_status bptrain_log_open(const config *settings, const bptrain_inputs *inputs, bptrain_log *log) {
  const char *path = settings->bptrain.log_file;
  *log = (bptrain_log){.stream = fopen(path, "we"), .settings = settings, .inputs = inputs};
  if (!log->stream) return fail_to_write(DT_BAD_INPUT, path);
  log_keys(log->stream, settings);
  log_inputs(log->stream, &settings->bptrain, inputs);
  return fflush(log->stream) == 0 ? DT_OK : fail_to_write(DT_FAILED, path);
}

void bptrain_log_chunks(bptrain_log *log, int64_t step) {
  if (!log->stream) return;
  const chunk_order *order = &log->inputs->order;
  for (; log->chunks_logged < order->count && order->first_steps[log->chunks_logged] <= step;
       log->chunks_logged++)
    fprintf(log->stream, "Starting chunk %" PRId64 " of %" PRId64 " containing %" PRId64 " samples.\n",
            log->chunks_logged + 1, order->count, order->chunks[log->chunks_logged].rows);
  fflush(log->stream);
}

void bptrain_log_result(bptrain_log *log, bptrain_result result) {
  FILE *to = log->stream;
  if (!to) return;
  const bptrain_keys *keys = &log->settings->bptrain;
  const rowset *valid = log->inputs->valid;
  bool is_2019 = keys->variant == VARIANT_2019;
  bptrain_log_chunks(log, INT64_MAX); /* the last may have been too short for a step */
  if (is_2019) fprintf(to, "Total cost time: %.1f s.\n", result.seconds);
  fputs("Saving weights to file...\nSaving over.\n", to);
  if (valid) {
    fprintf(to,
            "Starting CV.\nGet cv chunk info over: CV sentences have %" PRId64 " chunks, %" PRId64
            " samples.\n",
            chunks_count(valid, keys->traincache), valid->rows);
    fprintf(to, "CV over. squared error: %f\n", result.squared_error);
    if (is_2019) fprintf(to, "CV over. square root squared error: %f\n", result.absolute_error);
  }
  if (!is_2019) fprintf(to, "Total cost time: %.1f s.\n", result.seconds);
}

dt_status bptrain_log_close(bptrain_log *log, dt_status status) {
  if (!log->stream) return status;
  if (status != DT_OK) fprintf(log->stream, "dtrain: %s\n", error_message());
  bool written = !ferror(log->stream);
  written = fclose(log->stream) == 0 && written;
  log->stream = NULL;
  return status != DT_OK || written ? status : fail_to_write(DT_FAILED, log->settings->bptrain.log_file);
}
