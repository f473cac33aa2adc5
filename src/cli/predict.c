#include "src/cli/commands.h"
#include "src/model/apply.h"
#include "src/model/model_file.h"

dt_status command_predict(config *settings, comm *ranks) {
  (void)ranks;
  const char *inputs = settings->operands[1], *out = settings->operands[2];
  file_format named = format_from_name(out);
  if (named != FORMAT_NPY && named != FORMAT_UNKNOWN)
    return DT_FAIL(
        DT_BAD_INPUT,
        "predict writes .npy files, but %s is named as %s. Write a .npy file, then use dtrain convert.", out,
        format_name(named));
  DT_TRY(file_check_output(out, settings->overwrite));
  model m;
  dt_status status = model_read(settings->operands[0], &m);
  if (status == DT_OK) status = apply_predict(&m, settings, inputs, out);
  model_free(&m);
  return status;
}
