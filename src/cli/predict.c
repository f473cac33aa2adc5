#include "src/cli/commands.h"
#include "src/formats/tables/csv.h"
#include "src/model/model_file.h"
#include "src/tasks/apply.h"

dt_status command_predict(config *settings, comm *ranks) {
  (void)ranks;
  const char *inputs = settings->operands[1], *out = settings->operands[2];
  if (!csv_is_named(out))
    DT_TRY(format_check_ending(out, &npy_format,
                               "a .npy or .csv file; dtrain convert makes other formats of a .npy file"));
  DT_TRY(file_check_output(out, settings->overwrite));
  model m;
  dt_status status = model_read(settings->operands[0], &m);
  if (status == DT_OK) status = apply_predict(&m, settings, inputs, out);
  model_free(&m);
  return status;
}
