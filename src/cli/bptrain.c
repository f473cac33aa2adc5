/* dtrain bptrain: one epoch from BPtrain's command line, run by the training loop. */
#include "base/clock.h"
#include "base/file.h"
#include "base/log.h"
#include "src/cli/bptrain_log.h"
#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/eval/evaluate.h"
#include "src/model/inference.h"
#include "src/train/loop/train.h"
#include "src/weights/weights.h"

#include <inttypes.h>
#include <stdlib.h>

typedef struct {
  config *settings;
  double lr; /* what settings->lr points at */
  bptrain_inputs inputs;
  hardware hardware;
  bptrain_log log;
  bptrain_result result;
} bptrain_run;

/* A power of 0 has no gradient, and is taken as 2. */
static double power_of(const bptrain_keys *keys) { return keys->shapefactor == 0 ? 2 : keys->shapefactor; }

/* Variant 2019 may train sum(|e|^shapefactor), or its likelihood, whose gradient takes the place of 2 e. */
static bool trains_power(const bptrain_keys *keys) {
  return keys->variant == VARIANT_2019 && (power_of(keys) != 2 || keys->MLflag == 1);
}

/* BPtrain's step, for the mean gradient g of half the squared error over a bunch of N, is
 *
 *   delta = momentum * delta - c * lrate * (2 / N * g + weightcost * W),   W += delta.
 *
 * The rate is constant and delta starts at 0, so that is SGD with momentum at a rate of c * lrate, on a
 * gradient taken 2 / N times. LOSS_POWER is not halved, so its gradient is taken 1 / N times. */
static double gradient_factor(const bptrain_keys *keys) {
  return (trains_power(keys) ? 1.0 : 2.0) / keys->bunchsize;
}

static void translate_keys(bptrain_run *run) {
  config *settings = run->settings;
  const bptrain_keys *keys = &settings->bptrain;
  bool is_damped = keys->variant == VARIANT_2016 || keys->variant == VARIANT_2017;
  run->lr = keys->lrate * (is_damped ? 1 - keys->momentum : 1);
  if (trains_power(keys)) {
    run->inputs.model.loss = keys->MLflag == 1 ? LOSS_LIKELIHOOD : LOSS_POWER;
    run->inputs.model.loss_exponent = (float)power_of(keys);
  }
  settings->loss = run->inputs.model.loss;
  settings->optimizer = OPTIMIZER_SGD;
  settings->lr = (number_list){&run->lr, 1};
  settings->momentum = (number_list){&keys->momentum, 1};
  settings->weight_decay = keys->weightcost;
  settings->bunch = keys->bunchsize;
  settings->epochs = 1;
  settings->seed = keys->init_randem_seed;
}

static void announce(const bptrain_run *run, int ranks) {
  static const char *const variants[] = {
      "original (sigmoid units, sigmoid output)", "2016 (sigmoid units, sigmoid output)",
      "2017 (ReLU units, linear output)", "2019 (sigmoid units, linear output)"};
  const bptrain_keys *keys = &run->settings->bptrain;
  log_info("BPtrain variant %s; effective learning rate %g, from lrate %g and bunchsize %d",
           variants[keys->variant], run->lr * gradient_factor(keys), keys->lrate, keys->bunchsize);
  if (keys->variant != VARIANT_2019 && keys->gpu_used > 1 && ranks == 1)
    log_warning("gpu_used=%d needs a process for each GPU: mpirun -np %d dtrain bptrain ... This one trains "
                "the same net alone.",
                keys->gpu_used, keys->gpu_used);
}

/* The loop compares the ranks' data and starting weights. These are what else they must share. Collective. */
static dt_status compare_keys(const bptrain_keys *keys, comm *ranks) {
  char text[512];
  snprintf(
      text, sizeof text,
      "variant "
      "%d\nlrate=%.9g\nmomentum=%.9g\nweightcost=%.9g\nbunchsize=%d\ntraincache=%d\ninit_randem_seed=%" PRId64
      "\ndropoutflag=%d\nvisible_omit=%.9g\nhid_omit=%.9g\nshapefactor=%.9g\nMLflag=%d",
      keys->variant, keys->lrate, keys->momentum, keys->weightcost, keys->bunchsize, keys->traincache,
      keys->init_randem_seed, keys->dropoutflag, keys->visible_omit, keys->hid_omit, keys->shapefactor,
      keys->MLflag);
  return comm_compare(ranks, "settings", text);
}

/* In variant 2019 gpu_used is a device number, by which people keep several jobs on one host apart. */
static dt_status move_to_named_gpu(const config *settings, hardware *hw) {
  int wanted = settings->bptrain.gpu_used, count = 0;
  if (settings->bptrain.variant != VARIANT_2019 || wanted == 0 || hw->size > 1 || hw->device->is_host)
    return DT_OK;
  const backend *ops = hw->device->ops;
  DT_TRY(ops->device_count(&count));
  if (wanted >= count) {
    log_warning("gpu_used=%d is a device number in variant 2019, but only %d can be seen. Using GPU 0. To "
                "train on %d "
                "GPUs: mpirun -np %d dtrain bptrain ...",
                wanted, count, wanted, wanted);
    return DT_OK;
  }
  ops->device_close(hw->device);
  hw->device = NULL;
  return ops->device_open(wanted, hw->threads, &hw->device);
}

/* Validation holds at most half a chunk's worth, beside the two chunks of training. */
static dt_status open_validation(const bptrain_run *run, iterator_options options, iterator **rows) {
  const dataset *data = run->inputs.data;
  size_t row_bytes = dataset_frame_bytes(data) + dataset_target_bytes(data);
  options.cache = (int64_t)row_bytes * run->settings->bptrain.traincache / 2;
  return iterator_open(run->inputs.valid, &options, rows);
}

/* The figure to report is the squared error, which the loop measures only if it trains that. */
static bool loop_validates(const bptrain_run *run) {
  return run->inputs.valid && !trains_power(&run->settings->bptrain);
}

static dt_status attach_data(const bptrain_run *run, trainer *loop) {
  source_options options = trainer_source_options(loop);
  iterator_options validation;
  iterator *valid = NULL;
  source *rows = NULL;
  if (loop_validates(run) && trainer_iterator_options(loop, &validation))
    DT_TRY(open_validation(run, validation, &valid));
  dt_status status = chunks_source_open(&run->inputs.order, &options, &rows);
  if (status == DT_OK) return trainer_attach(loop, rows, valid);
  iterator_close(valid);
  return status;
}

static void on_slab(void *context, const source_slab *rows) {
  bptrain_log_chunks(&((bptrain_run *)context)->log, rows->first_step);
}

static void on_epoch(void *context, const epoch_metrics *metrics) {
  ((bptrain_run *)context)->result.squared_error = metrics->valid_loss;
}

static dt_status train_epoch(bptrain_run *run) {
  train_job job = {.options = options_for_training(run->settings),
                   .hardware = &run->hardware,
                   .model = &run->inputs.model,
                   .gradient_factor = gradient_factor(&run->settings->bptrain),
                   .valid_rows = loop_validates(run) ? run->inputs.valid->rows : 0,
                   .listener = {run, on_slab, on_epoch}};
  job.options.divergence_advice = "Lower lrate, and check that norm_file belongs to the data.";
  trainer *loop = NULL;
  dt_status status = DT_OK;
  DT_TRY_GOTO(trainer_create(&job, &loop));
  DT_TRY_GOTO(attach_data(run, loop));
  DT_TRY_GOTO(trainer_run(loop, INT64_MAX));
  status = trainer_export(loop);
done:
  trainer_destroy(loop);
  return status;
}

/* The trained net's mean `loss` over the validation rows. */
static dt_status measure_error(const bptrain_run *run, loss_kind loss, double *mean) {
  model scored = run->inputs.model;
  scored.loss = loss;
  backend_device *device = run->hardware.device;
  inference engine = {0};
  iterator *rows = NULL;
  dt_status status = DT_OK;
  DT_TRY_GOTO(inference_open(&scored, device,
                             (inference_options){.precision = run->hardware.precision,
                                                 .general_path = run->hardware.asked.general_path},
                             &engine));
  DT_TRY_GOTO(open_validation(
      run,
      (iterator_options){
          .device = device, .batch_rows = engine.batch_rows, .ranks = 1, .threads = run->hardware.threads},
      &rows));
  evaluation sums;
  DT_TRY_GOTO(evaluate_sums(engine.plan, rows, &sums));
  *mean = sums.loss / (double)rows->rows;
done:
  iterator_close(rows);
  inference_close(&engine);
  return status;
}

/* On rank 0. */
static dt_status publish(bptrain_run *run, double started) {
  const bptrain_keys *keys = &run->settings->bptrain;
  comm_busy(run->hardware.ranks, "saving the weights");
  DT_TRY(weights_save(&run->inputs.model, keys->outwts_file, &wts_format));
  if (run->inputs.valid && !loop_validates(run))
    DT_TRY(measure_error(run, LOSS_BPTRAIN, &run->result.squared_error));
  /* Variant 2019 logs the mean absolute error too, as its "square root squared error". */
  if (run->inputs.valid && run->log.stream && keys->variant == VARIANT_2019)
    DT_TRY(measure_error(run, LOSS_MAE, &run->result.absolute_error));
  run->result.seconds = clock_seconds() - started;
  bptrain_log_result(&run->log, run->result);
  if (run->inputs.valid) printf("CV over. squared error: %f\n", run->result.squared_error);
  return DT_OK;
}

static dt_status run_epoch(bptrain_run *run, comm *ranks) {
  double started = clock_seconds();
  config *settings = run->settings;
  bool writes = comm_rank(ranks) == 0;
  DT_TRY(bptrain_inputs_open(settings, &run->inputs));
  if (writes) DT_TRY(file_check_output(settings->bptrain.outwts_file, true));
  DT_TRY(compare_keys(&settings->bptrain, ranks));
  translate_keys(run);
  announce(run, comm_size(ranks));
  DT_TRY(hardware_open(options_for_hardware(settings), ranks, &run->hardware));
  DT_TRY(move_to_named_gpu(settings, &run->hardware));
  hardware_log(&run->hardware, settings->exchange, settings->wire);
  if (writes && settings->bptrain.log_file) DT_TRY(bptrain_log_open(settings, &run->inputs, &run->log));
  DT_TRY(train_epoch(run));
  return writes ? publish(run, started) : DT_OK;
}

dt_status command_bptrain(config *settings, comm *ranks) {
  bptrain_run run = {.settings = settings};
  dt_status status = bptrain_log_close(&run.log, run_epoch(&run, ranks));
  hardware_close(&run.hardware);
  bptrain_inputs_close(&run.inputs);
  return status;
}
