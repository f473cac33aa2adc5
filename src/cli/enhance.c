/* dtrain enhance MODEL IN OUT */
#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "base/tree.h"
#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/enhance/files.h"
#include "src/enhance/pipe.h"
#include "src/enhance/speech_model.h"
#include "src/formats/media/sound.h"
#include "src/weights/detect.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  const config *settings;
  folder inputs;
  char **outputs; /* for each input; NULL for one that is passed over */
} file_plan;

/* In a folder an output has its input's name, with .wav added to one that names no format. */
static dt_status name_output(const char *out, bool is_tree, const folder_entry *entry, char **path) {
  const char *ending = sound_has_known_suffix(entry->name) ? "" : ".wav";
  int length = is_tree ? asprintf(path, "%s/%s%s", out, entry->name, ending) : asprintf(path, "%s", out);
  if (length >= 0) return DT_OK;
  *path = NULL;
  return DT_FAIL(DT_FAILED, "out of memory while naming the files in %s", out);
}

/* Refuses the whole folder before any work if one file is in the way. */
static dt_status plan_outputs(file_plan *plan, const char *in, const char *out) {
  bool is_tree = file_is_folder(in) || file_is_folder(out) || (*out && out[strlen(out) - 1] == '/');
  bool nested = tree_holds(in, out) && !tree_holds(out, in);
  if (is_tree && file_exists(out) && !file_is_folder(out))
    return DT_FAIL(DT_BAD_INPUT, "%s is a folder but %s is a file. Give a folder to write into.", in, out);
  DT_TRY(DT_NEW(plan->outputs, (size_t)plan->inputs.count));
  for (int64_t i = 0; i < plan->inputs.count; i++) {
    if (nested && tree_holds(out, plan->inputs.entries[i].path)) continue; /* an earlier result */
    DT_TRY(name_output(out, is_tree, &plan->inputs.entries[i], &plan->outputs[i]));
    if (!is_tree || file_exists(plan->outputs[i]))
      DT_TRY(file_check_output(plan->outputs[i], plan->settings->overwrite));
  }
  if (!plan->settings->plot) return DT_OK;
  if (!file_has_suffix(plan->settings->plot, ".png"))
    return DT_FAIL(DT_BAD_INPUT, "plot=%s does not end in .png. Give the name of a PNG file.",
                   plan->settings->plot);
  if (is_tree) DT_TRY(file_make_folders(out));
  return file_check_output(plan->settings->plot, plan->settings->overwrite);
}

static enhancer_options options_for_enhancer(const config *settings) {
  return (enhancer_options){.inference = options_for_inference(settings),
                            .least_gain =
                                CONFIG_GIVEN(settings, limit) ? channel_gain_at(settings->limit) : 0};
}

static dt_status enhance_all(const file_plan *plan, const model *m, backend_device *device) {
  double started = clock_seconds();
  enhance_job job = {.inputs = &plan->inputs, .outputs = plan->outputs, .plot = plan->settings->plot};
  DT_TRY(enhance_files(m, device, options_for_enhancer(plan->settings), &job));
  log_info(
      "enhanced %lld recording%s on %s: %.1f s of audio, %.1f times faster than real time; %lld left out",
      (long long)job.done, job.done == 1 ? "" : "s", device->name, job.seconds,
      job.seconds / (clock_seconds() - started), (long long)job.failed + plan->inputs.unreadable);
  if (!job.failed) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%lld of %lld recordings could not be enhanced. See the warnings above.",
                 (long long)job.failed, (long long)(job.failed + job.done));
}

static dt_status run_on_files(const config *settings, const model *m, backend_device **device) {
  file_plan plan = {.settings = settings};
  dt_status status;
  DT_TRY_GOTO(folder_search(settings->operands[1], &plan.inputs));
  DT_TRY_GOTO(plan_outputs(&plan, settings->operands[1], settings->operands[2]));
  DT_TRY_GOTO(comm_open_device(NULL, settings->device, settings->threads, device));
  status = enhance_all(&plan, m, *device);
done:
  for (int64_t i = 0; plan.outputs && i < plan.inputs.count; i++) free(plan.outputs[i]);
  free((void *)plan.outputs);
  folder_free(&plan.inputs);
  return status;
}

/* One frame is too little work to hand to a GPU or to other threads, unless the user asks for that. */
static dt_status run_on_pipe(const config *settings, const model *m, backend_device **device) {
  if (strcmp(settings->operands[1], settings->operands[2]) != 0)
    return DT_FAIL(DT_BAD_INPUT,
                   "raw samples go from a pipe to a pipe. Give - as both IN and OUT, or name two files.");
  if (settings->plot) return DT_FAIL(DT_BAD_INPUT, "plot is for files, not a pipe. Leave it out.");
  DT_TRY(speech_model_check_streams(m, settings->operands[0]));
  device_choice choice = settings->device == DEVICE_AUTO ? DEVICE_CPU : settings->device;
  DT_TRY(comm_open_device(NULL, choice, settings->threads ? settings->threads : 1, device));
  return enhance_pipe(m, *device, options_for_enhancer(settings));
}

dt_status command_enhance(config *settings, comm *ranks) {
  (void)ranks;
  const char *const *operands = settings->operands;
  bool is_pipe = strcmp(operands[1], "-") == 0 || strcmp(operands[2], "-") == 0;
  model m = {0};
  backend_device *device = NULL;
  model_audio asked = {0};
  options_describe_audio(settings, &asked);
  dt_status status;
  DT_TRY_GOTO(detect_and_read_model(operands[0], &m));
  DT_TRY_GOTO(speech_model_settle(&m, asked, operands[0]));
  status = is_pipe ? run_on_pipe(settings, &m, &device) : run_on_files(settings, &m, &device);
done:
  if (device) device->ops->device_close(device);
  model_free(&m);
  return status;
}
