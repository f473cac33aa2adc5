#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/formats/tables/csv_writer.h"
#include "src/tasks/apply.h"
#include "src/weights/detect.h"

dt_status command_predict(config *settings, comm *ranks) {
  (void)ranks;
  const char *inputs = settings->operands[1], *out = settings->operands[2];
  if (!csv_is_named(out))
    DT_TRY(format_check_ending(out, &npy_format,
                               "a .npy or .csv file; dtrain convert makes other formats of a .npy file"));
  DT_TRY(file_check_output(out, settings->overwrite));
  model m;
  dt_status status = detect_and_read_model(settings->operands[0], &m);
  dataset *data = NULL;
  apply_options options = options_for_apply(settings);
  if (status == DT_OK)
    status = options_open_dataset(settings, &m, (named_files){"IN", inputs}, (named_files){0}, &data);
  if (status == DT_OK) status = apply_predict(&m, data, &options, settings->output, out);
  dataset_release(data);
  model_free(&m);
  return status;
}
