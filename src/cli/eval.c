#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/tasks/apply.h"
#include "src/weights/detect.h"

dt_status command_eval(config *settings, comm *ranks) {
  (void)ranks;
  if (!settings->x)
    return DT_FAIL(DT_BAD_INPUT, "eval needs x, the inputs. Usage: dtrain eval MODEL x=FILE [y=FILE]");
  model m;
  json_t *results = json_object();
  dt_status status = detect_and_read_model(settings->operands[0], &m);
  dataset *data = NULL;
  apply_options options = options_for_apply(settings);
  if (status == DT_OK)
    status = options_open_dataset(settings, &m, (named_files){"x", settings->x},
                                  (named_files){"y", settings->y}, &data);
  if (status == DT_OK)
    status = apply_evaluate(&m, data, &options, settings->labels, options_loss(settings), results);
  if (status == DT_OK && json_dumpf(results, stdout, 0) == 0) putchar('\n');
  json_decref(results);
  dataset_release(data);
  model_free(&m);
  return status;
}
