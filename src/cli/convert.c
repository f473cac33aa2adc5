#include "base/file.h"
#include "src/cli/commands.h"
#include "src/data/convert_data.h"
#include "src/model/convert_weights.h"

dt_status command_convert(config *settings, comm *ranks) {
  (void)ranks;
  const char *in = settings->operands[0], *out = settings->operands[1];
  if (file_has_suffix(out, "/")) return convert_data_to_folder(in, out, settings);
  file_format format = format_from_name(out);
  if (format == FORMAT_UNKNOWN)
    return DT_FAIL(
        DT_BAD_INPUT,
        "%s does not say which format to write. End it in .pfile, .npy, .idx, .idx.gz, .htk or .norm for "
        "data, in / for an HTK file a sentence, or in .safetensors, .wts, .bin or .txt for weights.",
        out);
  DT_TRY(file_check_output(out, settings->overwrite));
  return (format_holds_weights(format) ? convert_weights : convert_data)(in, out, format, settings);
}
