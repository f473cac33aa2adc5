#include "src/cli/setup/data_checks.h"

#include "base/log.h"
#include "src/data/statistics/sample.h"

static dt_status check_bytes(const rowset *rows, const model *m, const config *settings) {
  enum { LEAST_PICTURE_PEAK = 32 };
  const file_list *inputs = rows->data->inputs;
  if (inputs->row.kind != ELEMENT_BYTE) return DT_OK;
  bool is_usual = m->input_scale == 1.0 / 255;
  log_info("the inputs are 8-bit, and are multiplied by input_scale=%.9g%s", m->input_scale,
           is_usual ? " (1/255)" : "");
  if (!is_usual || CONFIG_GIVEN(settings, input_scale) || settings->normalize != NORMALIZE_NONE) return DT_OK;
  row_sample sample;
  DT_TRY(sample_rows(rows, inputs, &sample));
  if (sample.largest < LEAST_PICTURE_PEAK)
    log_warning("%s is 8-bit and so is divided by 255, but its largest value in a sample of rows is %g. "
                "Unless it holds pictures, set input_scale=1.",
                inputs->name, sample.largest);
  return DT_OK;
}

static dt_status check_labels(const rowset *rows, const model *m, const config *settings) {
  if (m->classes || settings->labels != LABELS_AUTO) return DT_OK;
  const file_list *targets = rows->data->targets;
  bool is_single = targets->row.width == 1;
  if (!is_single && CONFIG_GIVEN(settings, loss)) return DT_OK;
  row_sample sample;
  DT_TRY(sample_rows(rows, targets, &sample));
  if (is_single && sample.is_binary)
    log_warning("%s holds only 0 and 1, but is trained on as values, with %s and no error rate. For two "
                "classes %sset labels=classes; else set labels=values.",
                targets->name, model_loss_name(CONFIG_GIVEN(settings, loss) ? settings->loss : LOSS_MSE),
                net_ends_in_sigmoid(&m->net) ? "" : "end the net in sigmoid and ");
  else if (sample.is_one_hot)
    log_warning("%s holds one-hot rows, which are trained on as values, with mse and no error rate. For "
                "classes save y.argmax(1) and set labels=classes; else set labels=values.",
                targets->name);
  return DT_OK;
}

dt_status data_check_reading(const rowset *rows, const model *m, const config *settings) {
  DT_TRY(check_bytes(rows, m, settings));
  return check_labels(rows, m, settings);
}

dt_status data_check_precision(const rowset *rows, const model *m, const config *settings) {
  const dataset *data = rows->data;
  bool inherits = settings->init && settings->statistics == STATISTICS_INIT;
  if (!m->input_norm.precise_mean &&
      (!m->input_norm.width || inherits || settings->norm_file || settings->input_mean.count))
    DT_TRY(sample_warn_of_rounding(rows, data->inputs,
                                   settings->norm_file
                                       ? "Set normalize=inputs in place of norm_file: it works in float64."
                                       : "Set normalize=inputs or normalize=both, which work in float64."));
  if (m->classes || m->target_norm.precise_mean || (m->target_norm.width && !inherits)) return DT_OK;
  return sample_warn_of_rounding(rows, data->targets, "Set normalize=both, which works in float64.");
}
