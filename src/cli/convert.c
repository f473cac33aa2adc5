#include "base/file.h"
#include "src/cli/commands.h"
#include "src/cli/convert_weights.h"
#include "src/cli/setup/options.h"
#include "src/onnx/onnx.h"
#include "src/tasks/convert_data.h"

dt_status command_convert(config *settings, comm *ranks) {
  (void)ranks;
  const char *in = settings->operands[0], *out = settings->operands[1];
  bool is_folder = file_has_suffix(out, "/");
  const file_format *format = is_folder ? &htk_format : format_from_name(out);
  if (file_has_suffix(out, ONNX_ENDING)) format = &safetensors_format; /* it takes a whole model too */
  char data[FORMAT_LIST_BYTES], weights[FORMAT_LIST_BYTES];
  if (!format || !(format_is_written_as_data(format) || format_holds_weights(format)))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s does not say which format to write. End it in %s for data, in / for an HTK file a "
                   "sentence, in %s for weights, or in .onnx for a model.",
                   out, format_list_endings(format_is_written_as_data, data),
                   format_list_endings(format_holds_weights, weights));
  if (!is_folder) DT_TRY(file_check_output(out, settings->overwrite));
  settings->unmet |= format_holds_weights(format) ? NEEDS_DATA_CONVERSION : NEEDS_WEIGHT_CONVERSION;
  if (format->holds != HOLDS_TENSORS) settings->unmet |= NEEDS_MODEL_OUTPUT;
  if (!format->has_byte_order) settings->unmet |= NEEDS_HTK_OUTPUT;
  if (format_holds_weights(format)) return convert_weights(in, out, format, settings);
  config_warn_of_idle_keys(settings);
  convert_options options = {.range = settings->range,
                             .request = options_for_tables(settings, NULL),
                             .columns_chosen = CONFIG_GIVEN(settings, columns),
                             .takes_labels = settings->columns == COLUMNS_LABELS,
                             .little_endian = settings->byte_order == BYTE_ORDER_LITTLE,
                             .overwrite = settings->overwrite};
  return is_folder ? convert_data_to_folder(in, out, &options) : convert_data(in, out, format, &options);
}
