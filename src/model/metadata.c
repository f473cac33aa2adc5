#include "src/model/metadata.h"

#include "base/memory.h"
#include "base/text.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* These spellings are in users' files: append, never change. Each list is in its enum's order. */
static const char *const kinds[] = {"byte", "integer", "real", "any", NULL};
static const char *const layouts[] = {"chw", "hwc", NULL};
static const char *const edges[] = {"repeat", "drop", NULL};
static const char *const truths[] = {"false", "true", NULL};
static const char *const labels[] = {"values", "classes", "any", NULL};
static const char *const audio_targets[] = {"unknown", "mask", "spectrum", NULL};
static const char *const dtypes[] = {"float32", "float64", NULL};
enum { ANY_KIND = 3, ANY_LABELS = 2 };

typedef struct {
  const char *mean, *scale, *dtype;
} norm_keys;

static const norm_keys input_keys = {"input_mean", "input_inverse_std", "input_dtype"};
static const norm_keys target_keys = {"target_mean", "target_inverse_std", "target_dtype"};

/* ---- Writing ---- */

static dt_status put_text(json_t *metadata, const char *key, const char *text) {
  if (json_object_set_new(metadata, key, json_string(text)) == 0) return DT_OK;
  return DT_FAIL(DT_FAILED, "out of memory for the model's %s.", key);
}

static dt_status put_number(json_t *metadata, const char *key, double value) {
  char text[NUMBER_TEXT_BYTES];
  return put_text(metadata, key, text_from_number(value, text));
}

/* A JSON array inside the string. 9 digits bring back the same float, and 17 the same double. */
static dt_status put_array(json_t *metadata, const char *key, const float *floats, const double *doubles,
                           int count) {
  text_builder builder;
  DT_TRY(text_begin(&builder));
  fputc('[', builder.stream);
  for (int i = 0; i < count; i++)
    fprintf(builder.stream, "%s%.*g", i ? "," : "", doubles ? 17 : 9, doubles ? doubles[i] : floats[i]);
  fputc(']', builder.stream);
  char *text;
  DT_TRY(text_finish(&builder, &text));
  dt_status status = put_text(metadata, key, text);
  free(text);
  return status;
}

static dt_status put_norm(json_t *metadata, const norm_keys *keys, const norm *n) {
  if (!n->width) return DT_OK;
  if (n->precise_mean) DT_TRY(put_text(metadata, keys->dtype, dtypes[1]));
  DT_TRY(put_array(metadata, keys->mean, n->mean, n->precise_mean, n->width));
  return put_array(metadata, keys->scale, n->scale, n->precise_scale, n->width);
}

static dt_status put_inputs(const model *m, json_t *metadata) {
  float dims[TABLE_MAX_RANK]; /* exact: none is above 2^24 */
  for (int axis = 0; axis < m->frame.rank; axis++) dims[axis] = (float)m->frame.dims[axis];
  DT_TRY(put_array(metadata, "input_shape", dims, NULL, m->frame.rank));
  DT_TRY(put_text(metadata, "layout", layouts[m->layout]));
  DT_TRY(put_text(metadata, "input_kind", kinds[m->any_kind ? ANY_KIND : (int)m->frame.kind]));
  DT_TRY(put_number(metadata, "input_scale", m->input_scale));
  DT_TRY(put_number(metadata, "context", m->rule.context));
  DT_TRY(put_number(metadata, "target_offset", m->rule.offset));
  DT_TRY(put_text(metadata, "edges", edges[m->rule.whole_windows]));
  DT_TRY(put_text(metadata, "noise_estimate", truths[m->rule.noise_estimate]));
  if (m->rule.frames) DT_TRY(put_number(metadata, "frames", m->rule.frames));
  return put_norm(metadata, &input_keys, &m->input_norm);
}

static dt_status put_outputs(const model *m, json_t *metadata) {
  DT_TRY(put_text(metadata, "labels", labels[m->any_targets ? ANY_LABELS : m->classes]));
  if (!m->any_targets) DT_TRY(put_text(metadata, "loss", model_loss_name(m->loss)));
  DT_TRY(put_norm(metadata, &target_keys, &m->target_norm));
  const model_audio *audio = &m->audio;
  if (audio->rate) DT_TRY(put_number(metadata, "audio_rate", audio->rate));
  if (audio->target) DT_TRY(put_text(metadata, "audio_target", audio_targets[audio->target]));
  if (audio->variance_gain > 0 && audio->variance_gain != 1)
    DT_TRY(put_number(metadata, "variance_gain", audio->variance_gain));
  return DT_OK;
}

/* A JSON array of strings, inside the string. */
static dt_status put_names(json_t *metadata, const char *key, const name_list *names) {
  if (names->count == 0) return DT_OK;
  json_t *array = json_array();
  int failed = 0;
  for (int i = 0; i < names->count; i++) failed |= json_array_append_new(array, json_string(names->items[i]));
  char *text = failed ? NULL : json_dumps(array, JSON_COMPACT);
  dt_status status = put_text(metadata, key, text);
  free(text);
  json_decref(array);
  return status;
}

static dt_status put_schema(const schema *s, json_t *metadata) {
  DT_TRY(put_names(metadata, "input_names", &s->inputs));
  DT_TRY(put_names(metadata, "target_names", &s->targets));
  DT_TRY(put_names(metadata, "class_names", &s->classes));
  if (!s->means) return DT_OK;
  DT_TRY(put_text(metadata, "fills_missing", truths[s->fills_missing]));
  return put_array(metadata, "input_fill", NULL, s->means, s->inputs.count);
}

dt_status metadata_from_model(const model *m, json_t *metadata) {
  char text[NET_TEXT_BYTES];
  net_format(&m->net, text);
  DT_TRY(put_text(metadata, "format", MODEL_FORMAT));
  DT_TRY(put_number(metadata, "format_version", MODEL_FORMAT_VERSION));
  DT_TRY(put_text(metadata, "net", text));
  DT_TRY(put_inputs(m, metadata));
  DT_TRY(put_schema(&m->names, metadata));
  return put_outputs(m, metadata);
}

/* ---- Reading. metadata_to_model adds the file's name to these messages. ---- */

static dt_status refuse(const safetensors *file, const char *key) {
  const char *text = safetensors_text(file, key);
  if (!text) return DT_FAIL(DT_BAD_INPUT, "it has no %s.", key);
  return DT_FAIL(DT_BAD_INPUT, "%s cannot be '%.60s'.", key, text);
}

static dt_status get_choice(const safetensors *file, const char *key, const char *const *choices,
                            int *choice) {
  const char *text = safetensors_text(file, key);
  for (*choice = 0; text && choices[*choice]; ++*choice)
    if (strcmp(text, choices[*choice]) == 0) return DT_OK;
  return refuse(file, key);
}

static dt_status get_integer(const safetensors *file, const char *key, int least, int most, int *value) {
  const char *text = safetensors_text(file, key);
  int64_t number;
  if (!text || !text_to_integer(text, &number) || number < least || number > most) return refuse(file, key);
  *value = (int)number;
  return DT_OK;
}

static dt_status get_factor(const safetensors *file, const char *key, double *value) {
  const char *text = safetensors_text(file, key);
  return text && text_to_number(text, value) && *value > 0 && *value <= FLT_MAX ? DT_OK : refuse(file, key);
}

/* Reads an array of `least` to `*count` numbers into `doubles`, or without it `floats`, and sets `*count`. */
static dt_status get_array(const safetensors *file, const char *key, int least, int *count, float *floats,
                           double *doubles) {
  json_t *array = json_loads(safetensors_text(file, key), JSON_DECODE_INT_AS_REAL, NULL);
  size_t size = json_array_size(array);
  bool good = json_is_array(array) && size >= (size_t)least && size <= (size_t)*count;
  for (size_t i = 0; good && i < size; i++) {
    const json_t *item = json_array_get(array, i);
    if (doubles)
      doubles[i] = json_real_value(item);
    else
      floats[i] = (float)json_real_value(item);
    good = json_is_real(item) && (doubles || isfinite(floats[i]));
  }
  json_decref(array);
  *count = (int)size;
  return good ? DT_OK : refuse(file, key);
}

static dt_status get_norm(const safetensors *file, const norm_keys *keys, int width, norm *n) {
  const char *means = safetensors_text(file, keys->mean);
  if (!means && !safetensors_text(file, keys->scale)) return DT_OK;
  if (!means || strlen(means) < (size_t)width) return refuse(file, keys->mean);
  int is_precise = 0;
  if (safetensors_text(file, keys->dtype)) DT_TRY(get_choice(file, keys->dtype, dtypes, &is_precise));
  DT_TRY(norm_create(width, n));
  if (is_precise) DT_TRY(norm_make_precise(n));
  DT_TRY(get_array(file, keys->mean, width, &(int){width}, n->mean, n->precise_mean));
  return get_array(file, keys->scale, width, &(int){width}, n->scale, n->precise_scale);
}

static dt_status get_frame(const safetensors *file, model *m) {
  float dims[TABLE_MAX_RANK];
  m->frame = (row_form){.rank = TABLE_MAX_RANK, .width = 1};
  DT_TRY(get_array(file, "input_shape", 0, &m->frame.rank, dims, NULL));
  for (int axis = 0; axis < m->frame.rank; axis++) {
    if (dims[axis] < 1 || (double)dims[axis] * m->frame.width > TABLE_MAX_WIDTH ||
        dims[axis] != floorf(dims[axis]))
      return refuse(file, "input_shape");
    m->frame.dims[axis] = (int)dims[axis];
    m->frame.width *= (int)dims[axis];
  }
  int layout, kind;
  DT_TRY(get_choice(file, "layout", layouts, &layout));
  DT_TRY(get_choice(file, "input_kind", kinds, &kind));
  m->layout = (layout_choice)layout;
  m->any_kind = kind == ANY_KIND;
  m->frame.kind = m->any_kind ? ELEMENT_REAL : (element_kind)kind;
  DT_TRY(get_factor(file, "input_scale", &m->input_scale));
  return get_norm(file, &input_keys, m->frame.width, &m->input_norm);
}

static dt_status get_rule(const safetensors *file, row_rule *rule) {
  int edge, noise;
  DT_TRY(get_integer(file, "context", 1, NET_MAX_UNITS, &rule->context));
  DT_TRY(get_integer(file, "target_offset", 0, rule->context - 1, &rule->offset));
  DT_TRY(get_choice(file, "edges", edges, &edge));
  DT_TRY(get_choice(file, "noise_estimate", truths, &noise));
  rule->whole_windows = edge;
  rule->noise_estimate = noise;
  return safetensors_text(file, "frames") ? get_integer(file, "frames", 1, NET_MAX_UNITS, &rule->frames)
                                          : DT_OK;
}

static dt_status get_loss(const safetensors *file, model *m) {
  const char *text = safetensors_text(file, "loss");
  for (m->loss = LOSS_MSE; text && m->loss <= LOSS_BPTRAIN; m->loss++)
    if (strcmp(text, model_loss_name(m->loss)) == 0) return model_check_loss(m);
  return refuse(file, "loss");
}

static dt_status get_targets(const safetensors *file, model *m) {
  int choice;
  DT_TRY(get_choice(file, "labels", labels, &choice));
  m->any_targets = choice == ANY_LABELS;
  m->classes = choice == 1;
  if (!m->any_targets) DT_TRY(get_loss(file, m));
  return get_norm(file, &target_keys, m->net.outputs, &m->target_norm);
}

static dt_status get_audio(const safetensors *file, model_audio *audio) {
  int target = AUDIO_TARGET_UNKNOWN;
  double gain = 1;
  if (safetensors_text(file, "audio_rate")) {
    DT_TRY(get_integer(file, "audio_rate", 8000, 16000, &audio->rate));
    if (audio->rate % 8000) return refuse(file, "audio_rate");
  }
  if (safetensors_text(file, "audio_target"))
    DT_TRY(get_choice(file, "audio_target", audio_targets, &target));
  if (safetensors_text(file, "variance_gain")) DT_TRY(get_factor(file, "variance_gain", &gain));
  audio->target = (audio_target)target;
  audio->variance_gain = (float)gain;
  return DT_OK;
}

/* There are none, or `count`. */
static dt_status get_names(const safetensors *file, const char *key, int count, name_list *names) {
  if (!safetensors_text(file, key)) return DT_OK;
  json_t *array = json_loads(safetensors_text(file, key), 0, NULL);
  dt_status status = json_array_size(array) == (size_t)count ? DT_OK : refuse(file, key);
  for (int i = 0; status == DT_OK && i < count; i++) {
    const char *name = json_string_value(json_array_get(array, (size_t)i));
    status = name ? names_add(names, name) : refuse(file, key);
  }
  json_decref(array);
  return status;
}

static dt_status get_schema(const safetensors *file, model *m) {
  schema *s = &m->names;
  DT_TRY(get_names(file, "input_names", m->frame.width, &s->inputs));
  DT_TRY(get_names(file, "target_names", m->classes ? 1 : m->net.outputs, &s->targets));
  DT_TRY(get_names(file, "class_names", model_class_count(m), &s->classes));
  if (!safetensors_text(file, "input_fill")) return DT_OK;
  int count = s->inputs.count, fills;
  DT_TRY(get_choice(file, "fills_missing", truths, &fills));
  s->fills_missing = fills;
  DT_TRY(DT_NEW(s->means, (size_t)count));
  return get_array(file, "input_fill", m->frame.width, &count, NULL, s->means);
}

static dt_status get_model(const safetensors *file, model *m) {
  int version;
  DT_TRY(get_integer(file, "format_version", 1, INT32_MAX, &version));
  if (version > MODEL_FORMAT_VERSION)
    return DT_FAIL(DT_BAD_INPUT,
                   "it has format version %d, and this dtrain reads up to %d. Use a newer dtrain.", version,
                   MODEL_FORMAT_VERSION);
  if (!safetensors_text(file, "net")) return refuse(file, "net");
  DT_TRY(net_parse(safetensors_text(file, "net"), &m->net));
  DT_TRY(get_frame(file, m));
  DT_TRY(get_rule(file, &m->rule));
  DT_TRY(model_infer_shapes(m));
  DT_TRY(get_targets(file, m));
  DT_TRY(get_schema(file, m));
  return get_audio(file, &m->audio);
}

dt_status metadata_to_model(const safetensors *file, model *m) {
  dt_status status = get_model(file, m);
  if (status == DT_OK) return DT_OK;
  return DT_FAIL(status, "%s has metadata that cannot be used: %s", file->file.path, error_message());
}
