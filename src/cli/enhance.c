/* dtrain enhance MODEL IN OUT */
#include "base/tree.h"
#include "src/enhance/enhance_file.h"

#include "base/clock.h"
#include "base/log.h"
#include "base/memory.h"
#include "src/audio/folder.h"
#include "src/cli/commands.h"
#include "src/cli/setup/options.h"
#include "src/formats/media/sound.h"
#include "src/weights/detect.h"

#include <stdlib.h>
#include <string.h>

typedef struct {
  const config *settings;
  folder inputs;
  char **outputs; /* for each input; NULL for one that is passed over */
  int64_t done, failed;
  double seconds;
} batch;

/* In a folder an output has its input's name, with .wav added to one that names no format. */
static dt_status name_output(const char *out, bool is_tree, const folder_entry *entry, char **path) {
  const char *ending = sound_has_known_suffix(entry->name) ? "" : ".wav";
  int length = is_tree ? asprintf(path, "%s/%s%s", out, entry->name, ending) : asprintf(path, "%s", out);
  if (length >= 0) return DT_OK;
  *path = NULL;
  return DT_FAIL(DT_FAILED, "out of memory while naming the files in %s", out);
}

/* Refuses the whole batch before any work if one file is in the way. */
static dt_status plan_outputs(batch *b, const char *in, const char *out) {
  bool is_tree = file_is_folder(in) || file_is_folder(out) || (*out && out[strlen(out) - 1] == '/');
  bool nested = tree_holds(in, out) && !tree_holds(out, in);
  if (is_tree && file_exists(out) && !file_is_folder(out))
    return DT_FAIL(DT_BAD_INPUT, "%s is a folder but %s is a file. Give a folder to write into.", in, out);
  DT_TRY(DT_NEW(b->outputs, (size_t)b->inputs.count));
  for (int64_t i = 0; i < b->inputs.count; i++) {
    if (nested && tree_holds(out, b->inputs.entries[i].path)) continue; /* an earlier result */
    DT_TRY(name_output(out, is_tree, &b->inputs.entries[i], &b->outputs[i]));
    if (!is_tree || file_exists(b->outputs[i]))
      DT_TRY(file_check_output(b->outputs[i], b->settings->overwrite));
  }
  if (!b->settings->plot) return DT_OK;
  if (!file_has_suffix(b->settings->plot, ".png"))
    return DT_FAIL(DT_BAD_INPUT, "plot=%s does not end in .png. Give the name of a PNG file.",
                   b->settings->plot);
  if (is_tree) DT_TRY(file_make_folders(out));
  return file_check_output(b->settings->plot, b->settings->overwrite);
}

static dt_status enhance_one(batch *b, enhancer *engine, int64_t index) {
  plot *picture = NULL;
  dt_status status;
  if (b->settings->plot && !b->done) DT_TRY(plot_create(engine->net.model->audio.rate, &picture));
  DT_TRY_GOTO(folder_make_above(b->outputs[index]));
  DT_TRY_GOTO(enhance_file(engine, b->inputs.entries[index].path, b->outputs[index], picture, &b->seconds));
  b->done++;
  if (picture) status = plot_write(picture, b->settings->plot);
done:
  free(picture);
  return status;
}

/* One bad recording does not hold up the rest of a folder. */
static dt_status enhance_all(batch *b, enhancer *engine) {
  double started = clock_seconds();
  for (int64_t i = 0; i < b->inputs.count; i++) {
    dt_status status = b->outputs[i] ? enhance_one(b, engine, i) : DT_OK;
    if (status == DT_OK) continue;
    if (status != DT_BAD_INPUT || b->inputs.count == 1) return status;
    log_warning("left out: %s", error_message());
    b->failed++;
  }
  log_info(
      "enhanced %lld recording%s on %s: %.1f s of audio, %.1f times faster than real time; %lld left out",
      (long long)b->done, b->done == 1 ? "" : "s", engine->net.device->name, b->seconds,
      b->seconds / (clock_seconds() - started), (long long)(b->failed + b->inputs.unreadable));
  if (!b->failed) return DT_OK;
  return DT_FAIL(DT_BAD_INPUT, "%lld of %lld recordings could not be enhanced. See the warnings above.",
                 (long long)b->failed, (long long)(b->failed + b->done));
}

dt_status command_enhance(config *settings, comm *ranks) {
  const char *const *operands = settings->operands;
  batch b = {.settings = settings};
  model m = {0};
  backend_device *device = NULL;
  enhancer engine = {0};
  model_audio asked = {0};
  options_describe_audio(settings, &asked);
  dt_status status;
  DT_TRY_GOTO(detect_and_read_model(operands[0], &m));
  DT_TRY_GOTO(enhancer_settle_model(&m, asked, operands[0]));
  DT_TRY_GOTO(folder_search(operands[1], &b.inputs));
  DT_TRY_GOTO(plan_outputs(&b, operands[1], operands[2]));
  DT_TRY_GOTO(comm_open_device(ranks, settings->device, settings->threads, &device));
  DT_TRY_GOTO(enhancer_open(&m, device, options_for_inference(settings), &engine));
  status = enhance_all(&b, &engine);
done:
  enhancer_close(&engine);
  if (device) device->ops->device_close(device);
  for (int64_t i = 0; b.outputs && i < b.inputs.count; i++) free(b.outputs[i]);
  free((void *)b.outputs);
  folder_free(&b.inputs);
  model_free(&m);
  return status;
}
