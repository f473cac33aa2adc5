/* Opening a model, and the questions that it answers. */
#include "base/memory.h"
#include "src/library/library.h"
#include "src/model/model_file.h"

#include <stdlib.h>

/* As inference_open does, but for good, since each context is planned from the same net. */
static dt_status fold_batchnorms(model *m) {
  net *folded;
  DT_TRY(DT_NEW(folded, 1));
  float *unfolded = m->parameters;
  m->parameters = NULL;
  dt_status status = net_fold(&m->net, unfolded, folded, &m->parameters);
  m->net = *folded;
  free(folded);
  free(unfolded);
  return status;
}

/* A context holds a piece of a sentence, and carries the state from one piece to the next. */
static dt_status take_in_pieces(model *m, const char *path) {
  enum { PIECE_FRAMES = 48 };
  if (!net_is_causal(&m->net))
    return DT_FAIL(DT_BAD_INPUT,
                   "%s has a net for sequences that is not causal, whose memory grows with the sentence. Use "
                   "dtrain predict, or convert it to ONNX.",
                   path);
  m->rule.frames = PIECE_FRAMES;
  return model_infer_shapes(m);
}

static dt_status read_model(const void *path, void *result) {
  dtrain_model *self = result;
  DT_TRY(model_read(path, &self->model));
  self->metadata = json_object();
  DT_TRY(metadata_from_model(&self->model, self->metadata));
  if (net_can_fold(&self->model.net)) DT_TRY(fold_batchnorms(&self->model));
  if (self->model.rule.frames) DT_TRY(take_in_pieces(&self->model, path));
  DT_TRY(host_plan_create(&self->model, 1, NULL, &self->weights));
  free(self->model.parameters);
  self->model.parameters = NULL;
  return DT_OK;
}

dtrain_status dtrain_model_open(const char *path, dtrain_model **opened) {
  if (opened) *opened = NULL;
  if (!path || !opened) return DT_FAIL(DTRAIN_BAD_INPUT, "dtrain_model_open was given NULL.");
  dtrain_model *self;
  if (DT_NEW(self, 1) != DT_OK) return DTRAIN_FAILED;
  dtrain_status status = host_call(read_model, path, self);
  if (status == DTRAIN_OK)
    *opened = self;
  else
    dtrain_model_close(self);
  return status;
}

void dtrain_model_close(dtrain_model *self) {
  if (!self) return;
  plan_destroy(self->weights);
  json_decref(self->metadata);
  model_free(&self->model);
  free(self);
}

size_t dtrain_model_inputs(const dtrain_model *self) { return self ? (size_t)self->model.frame.width : 0; }

size_t dtrain_model_outputs(const dtrain_model *self) { return self ? (size_t)self->model.net.outputs : 0; }

size_t dtrain_model_input_rank(const dtrain_model *self) {
  if (!self) return 0;
  return self->model.frame.rank > 1 ? (size_t)self->model.frame.rank : 1;
}

size_t dtrain_model_input_size(const dtrain_model *self, size_t axis) {
  if (axis >= dtrain_model_input_rank(self)) return 0;
  return self->model.frame.rank > 1 ? (size_t)self->model.frame.dims[axis] : dtrain_model_inputs(self);
}

int dtrain_model_takes_sentences(const dtrain_model *self) {
  return self && (self->model.rule.context > 1 || self->model.rule.noise_estimate || self->model.rule.frames);
}

size_t dtrain_model_classes(const dtrain_model *self) {
  return self && self->model.classes ? (size_t)model_class_count(&self->model) : 0;
}

static const char *name_at(const name_list *names, size_t index) {
  return index < (size_t)names->count ? names->items[index] : NULL;
}

const char *dtrain_model_class_name(const dtrain_model *self, size_t index) {
  return self ? name_at(&self->model.names.classes, index) : NULL;
}

const char *dtrain_model_input_name(const dtrain_model *self, size_t index) {
  return self ? name_at(&self->model.names.inputs, index) : NULL;
}

const char *dtrain_model_target_name(const dtrain_model *self, size_t index) {
  return self ? name_at(&self->model.names.targets, index) : NULL;
}

const char *dtrain_model_metadata(const dtrain_model *self, const char *key) {
  return self && key ? json_string_value(json_object_get(self->metadata, key)) : NULL;
}
