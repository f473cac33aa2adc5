#include "src/train/checkpoint/checkpoint.h"

#include "base/memory.h"
#include "src/model/model_file.h"

#include <inttypes.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

static const char *const ARRAY_NAMES[ARRAY_COUNT] = {
    [PART_MOMENT] = "state.moment",
    [PART_SECOND_MOMENT] = "state.second_moment",
    [PART_BLOCK_DELTA] = "state.block_delta",
    [ARRAY_BEST] = "state.best",
};

/* ---- Scalars. Each is a metadata string, and one table serves reading and writing. ---- */

typedef enum { FIELD_BOOL, FIELD_INT, FIELD_INT64, FIELD_HASH, FIELD_FLOAT, FIELD_DOUBLE } field_type;

typedef struct {
  const char *name;
  size_t offset;
  field_type type;
} field;

static const field FIELDS[] = {
    {"state.step", offsetof(checkpoint, position.step), FIELD_INT64},
    {"state.epoch_loss", offsetof(checkpoint, position.epoch_loss.sum), FIELD_DOUBLE},
    {"state.epoch_rows", offsetof(checkpoint, position.epoch_loss.rows), FIELD_INT64},
    {"state.epoch_seconds", offsetof(checkpoint, position.epoch_seconds), FIELD_DOUBLE},
    {"state.logged_loss", offsetof(checkpoint, position.logged_loss.sum), FIELD_DOUBLE},
    {"state.logged_rows", offsetof(checkpoint, position.logged_loss.rows), FIELD_INT64},
    {"state.best_epoch", offsetof(checkpoint, position.best_epoch), FIELD_INT},
    {"state.best_loss", offsetof(checkpoint, position.best_loss), FIELD_DOUBLE},
    {"state.best_variance_gain", offsetof(checkpoint, best_variance_gain), FIELD_FLOAT},
    {"state.newbob_halvings", offsetof(checkpoint, position.newbob.halvings), FIELD_INT},
    {"state.newbob_ended", offsetof(checkpoint, position.newbob.ended), FIELD_BOOL},
    {"state.metrics_bytes", offsetof(checkpoint, metrics_bytes), FIELD_INT64},
    {"state.slab_steps", offsetof(checkpoint, inputs.order.slab_steps), FIELD_INT64},
    {"state.lanes", offsetof(checkpoint, inputs.order.substreams), FIELD_INT64},
    {"state.data_hash", offsetof(checkpoint, inputs.data), FIELD_HASH},
    {"state.data_stamp", offsetof(checkpoint, inputs.stamp), FIELD_HASH},
    {"state.validation_hash", offsetof(checkpoint, inputs.validation), FIELD_HASH},
    {"state.init_hash", offsetof(checkpoint, inputs.init), FIELD_HASH},
    {"state.norm_file_hash", offsetof(checkpoint, inputs.norm_file), FIELD_HASH},
    {"state.all_validation_hash", offsetof(checkpoint, inputs.all_validation), FIELD_HASH},
    {"state.best_error", offsetof(checkpoint, position.best_figure), FIELD_DOUBLE},
    {"state.stale_validations", offsetof(checkpoint, position.stale_validations), FIELD_INT},
};

/* The first release wrote the required ones. A later field is zero where a file lacks it. */
enum { FIELD_COUNT = sizeof FIELDS / sizeof *FIELDS, REQUIRED_FIELDS = 19 };

static json_t *format_field(const checkpoint *state, const field *f) {
  const void *value = (const char *)state + f->offset;
  switch (f->type) {
  case FIELD_BOOL: return json_sprintf("%d", *(const bool *)value);
  case FIELD_INT: return json_sprintf("%d", *(const int *)value);
  case FIELD_INT64: return json_sprintf("%" PRId64, *(const int64_t *)value);
  case FIELD_HASH: return json_sprintf("%016" PRIx64, *(const uint64_t *)value);
  case FIELD_FLOAT: return json_sprintf("%.9g", *(const float *)value);
  default: return json_sprintf("%.17g", *(const double *)value);
  }
}

/* Counts lie from 0 to 2^53, where a double holds them exactly. */
static bool parse_field(const char *text, const field *f, checkpoint *state) {
  void *value = (char *)state + f->offset;
  char *end = NULL;
  if (f->type == FIELD_HASH) {
    *(uint64_t *)value = strtoull(text, &end, 16);
    return end != text && !*end;
  }
  double number = strtod(text, &end);
  if (end == text || *end || !isfinite(number)) return false;
  if (f->type < FIELD_HASH && (number < 0 || number > (f->type == FIELD_INT64 ? 0x1p53 : INT32_MAX)))
    return false;
  switch (f->type) {
  case FIELD_BOOL: *(bool *)value = number != 0; break;
  case FIELD_INT: *(int *)value = (int)number; break;
  case FIELD_INT64: *(int64_t *)value = (int64_t)number; break;
  case FIELD_FLOAT: *(float *)value = (float)number; break;
  default: *(double *)value = number;
  }
  return true;
}

/* ---- Files ---- */

dt_status checkpoint_write(const char *path, const char *previous, const checkpoint *state) {
  json_t *metadata = json_object();
  int failed = json_object_set_new(metadata, "state.version", json_sprintf("%d", CHECKPOINT_FORMAT_VERSION));
  for (int i = 0; i < FIELD_COUNT; i++)
    failed |= json_object_set_new(metadata, FIELDS[i].name, format_field(state, &FIELDS[i]));

  /* The recipe is a tensor of bytes, because JSON takes only UTF-8 and a path may be anything. */
  tensor tensors[ARRAY_COUNT];
  int count = 0;
  for (int i = PART_WEIGHTS + 1; i < ARRAY_COUNT; i++)
    if (state->arrays[i])
      tensors[count++] = (tensor){
          ARRAY_NAMES[i], "F32", 1, {(int64_t)state->model.net.parameters}, .values = state->arrays[i]};
  tensors[count++] =
      (tensor){"state.recipe", "U8", 1, {(int64_t)strlen(state->recipe)}, .values = state->recipe};

  safetensors_content more = {tensors, count, metadata, .previous = previous, .is_final = true};
  dt_status status = failed ? DT_FAIL(DT_FAILED, "out of memory while writing %s.", path)
                            : model_write_with(path, &state->model, &more);
  json_decref(metadata);
  return status;
}

static dt_status fail_lacking(const safetensors *file, const char *name) {
  return DT_FAIL(DT_BAD_INPUT, "%s is not a whole checkpoint: it has no valid %s.", file->file.path, name);
}

static dt_status read_fields(const safetensors *file, checkpoint *state, bool *is_newer) {
  const char *version = safetensors_text(file, "state.version");
  if (!version) return fail_lacking(file, "state.version");
  if (!file->has_checksum) return fail_lacking(file, "checksum");
  *is_newer = strtol(version, NULL, 10) > CHECKPOINT_FORMAT_VERSION;
  if (*is_newer)
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has format version %s, and this dtrain reads up to %d. Use a newer dtrain.",
                   file->file.path, version, CHECKPOINT_FORMAT_VERSION);
  for (int i = 0; i < FIELD_COUNT; i++) {
    const char *text = safetensors_text(file, FIELDS[i].name);
    if (!text && i >= REQUIRED_FIELDS) continue;
    if (!text || !parse_field(text, &FIELDS[i], state)) return fail_lacking(file, FIELDS[i].name);
  }
  return DT_OK;
}

static dt_status read_tensors(const safetensors *file, checkpoint *state) {
  DT_TRY(model_from_safetensors(file, &state->model));
  state->arrays[PART_WEIGHTS] = state->model.parameters;
  size_t count = state->model.net.parameters;
  for (int i = PART_WEIGHTS + 1; i < ARRAY_COUNT; i++) {
    if (!safetensors_find(file, ARRAY_NAMES[i])) continue;
    DT_TRY(DT_NEW(state->arrays[i], count));
    DT_TRY(safetensors_read(file, ARRAY_NAMES[i], "F32", (int64_t)count, state->arrays[i]));
  }
  const tensor *recipe = safetensors_find(file, "state.recipe");
  if (!recipe) return fail_lacking(file, "state.recipe");
  DT_TRY(DT_NEW(state->recipe, (size_t)tensor_count(recipe) + 1));
  return safetensors_read(file, recipe->name, "U8", tensor_count(recipe), state->recipe);
}

dt_status checkpoint_read(const char *path, checkpoint *state, bool *is_newer) {
  safetensors file = {0};
  *is_newer = false;
  dt_status status = safetensors_open(path, &file);
  if (status == DT_OK) status = read_fields(&file, state, is_newer);
  if (status == DT_OK) status = read_tensors(&file, state);
  safetensors_close(&file);
  return status;
}

void checkpoint_free(checkpoint *state) {
  model_free(&state->model);
  for (int i = PART_WEIGHTS + 1; i < ARRAY_COUNT; i++) free(state->arrays[i]);
  free(state->recipe);
  memset(state, 0, sizeof *state);
}

model checkpoint_best_model(const checkpoint *state) {
  model best = state->model;
  best.parameters = state->arrays[ARRAY_BEST];
  best.audio.variance_gain = state->best_variance_gain;
  return best;
}

/* ---- To the other ranks. All run one build, so a structure travels as its bytes. ---- */

static dt_status allocate_norm(const norm *sent, norm *statistics) {
  if (sent->width > 0) DT_TRY(norm_create(sent->width, statistics));
  return sent->precise_mean ? norm_make_precise(statistics) : DT_OK;
}

/* Rank 0's pointers arrive with the structure, and elsewhere only say which arrays there are. */
static dt_status allocate_like(const checkpoint *sent, checkpoint *state) {
  *state = *sent;
  model *m = &state->model;
  m->parameters = NULL;
  m->input_norm = m->target_norm = (norm){0};
  m->names = (schema){.fills_missing = sent->model.names.fills_missing};
  memset((void *)state->arrays, 0, sizeof state->arrays);
  state->recipe = NULL;

  DT_TRY(DT_NEW(m->parameters, m->net.parameters));
  state->arrays[PART_WEIGHTS] = m->parameters;
  for (int i = PART_WEIGHTS + 1; i < ARRAY_BEST; i++)
    if (sent->arrays[i]) DT_TRY(DT_NEW(state->arrays[i], m->net.parameters));
  DT_TRY(allocate_norm(&sent->model.input_norm, &m->input_norm));
  return allocate_norm(&sent->model.target_norm, &m->target_norm);
}

static dt_status broadcast_floats(comm *ranks, float *values, size_t count) {
  return values ? comm_broadcast(ranks, values, count * sizeof *values) : DT_OK;
}

static dt_status broadcast_norm(comm *ranks, norm *statistics) {
  if (statistics->precise_mean) {
    size_t bytes = (size_t)statistics->width * sizeof(double);
    DT_TRY(comm_broadcast(ranks, statistics->precise_mean, bytes));
    return comm_broadcast(ranks, statistics->precise_scale, bytes);
  }
  DT_TRY(broadcast_floats(ranks, statistics->mean, (size_t)statistics->width));
  return broadcast_floats(ranks, statistics->scale, (size_t)statistics->width);
}

static dt_status broadcast_names(comm *ranks, int count, name_list *names) {
  for (int i = 0; i < count; i++) {
    char *received = NULL;
    DT_TRY(comm_broadcast_text(ranks, comm_rank(ranks) == 0 ? &names->items[i] : &received));
    dt_status status = received ? names_add(names, received) : DT_OK;
    free(received);
    DT_TRY(status);
  }
  return DT_OK;
}

/* A run that began with `init` reads its columns and numbers its classes by these, on every rank. */
static dt_status broadcast_schema(comm *ranks, const schema *sent, schema *names) {
  DT_TRY(broadcast_names(ranks, sent->inputs.count, &names->inputs));
  DT_TRY(broadcast_names(ranks, sent->targets.count, &names->targets));
  DT_TRY(broadcast_names(ranks, sent->classes.count, &names->classes));
  if (!sent->means) return DT_OK;
  if (!names->means) DT_TRY(DT_NEW(names->means, (size_t)sent->inputs.count));
  return comm_broadcast(ranks, names->means, (size_t)sent->inputs.count * sizeof *names->means);
}

/* A net points to its kinds of layer, which lie elsewhere in each process, so it travels as text. */
static dt_status broadcast_net(comm *ranks, model *m) {
  char own[NET_TEXT_BYTES], *text = NULL;
  if (comm_rank(ranks) == 0) net_format(&m->net, text = own);
  DT_TRY(comm_broadcast_text(ranks, &text));
  if (text == own) return DT_OK;
  dt_status status = net_parse(text, &m->net);
  free(text);
  return status == DT_OK ? model_infer_shapes(m) : status;
}

dt_status checkpoint_broadcast(comm *ranks, checkpoint *state) {
  checkpoint sent = *state;
  DT_TRY(comm_broadcast(ranks, &sent, sizeof sent));
  if (comm_rank(ranks) != 0) DT_TRY(allocate_like(&sent, state));
  DT_TRY(broadcast_net(ranks, &state->model));
  for (int i = 0; i < ARRAY_BEST; i++)
    DT_TRY(broadcast_floats(ranks, state->arrays[i], state->model.net.parameters));
  DT_TRY(broadcast_norm(ranks, &state->model.input_norm));
  DT_TRY(broadcast_norm(ranks, &state->model.target_norm));
  DT_TRY(broadcast_schema(ranks, &sent.model.names, &state->model.names));
  return comm_broadcast_text(ranks, &state->recipe);
}
