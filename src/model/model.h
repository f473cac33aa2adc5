/* A model: a net, its weights, and all else that using it takes.
 *
 * To make one: zero it, net_parse into `net`, set `rule`, model_set_input, model_build, then fill
 * `parameters` and set the rest. A shallow copy that points at other parameters may be written or planned. */
#pragma once

#include "kernels/plan.h"
#include "src/formats/encoding/row.h"
#include "src/formats/encoding/schema.h"
#include "src/formats/model/norm.h"
#include "src/net/net.h"

typedef enum { LAYOUT_CHW, LAYOUT_HWC } layout_choice;

typedef enum { AUDIO_TARGET_UNKNOWN, AUDIO_TARGET_MASK, AUDIO_TARGET_SPECTRUM } audio_target;

typedef struct {
  int rate; /* in Hz; 0 if unknown */
  audio_target target;
  float variance_gain; /* global variance equalisation of a spectrum; 0 or 1 for none */
} model_audio;

typedef struct {
  net net;
  float *parameters; /* [net.parameters], in PyTorch's order */

  /* One frame as files hold it. Column c enters the net as (x * input_scale - mean[c]) * scale[c]. */
  row_form frame;
  layout_choice layout; /* of a frame with three dimensions */
  double input_scale;
  bool any_kind;   /* frame.kind means nothing: the model was converted, and told its scale */
  norm input_norm; /* empty, or [frame.width] */
  row_rule rule;

  norm target_norm; /* empty, or [net.outputs]: the net gives (t - mean) * scale */
  bool classes;     /* the targets are class labels */
  loss_kind loss;
  float loss_exponent; /* of LOSS_POWER, which only `bptrain` trains; not stored */
  bool any_targets;    /* `classes` and `loss` mean nothing: the model was converted, and not told its loss */
  model_audio audio;
  schema names; /* of the training data */
} model;

void model_free(model *m); /* leaves it zeroed; a zeroed model may be freed */

/* ---- Inputs. `name` is the data's, for messages. ---- */

/* What the user says about the data. Zeroed, it leaves all to the data and the model. */
typedef struct {
  bool has_layout;
  layout_choice layout;
  double input_scale; /* 0 if not given */
} input_options;

/* Gives a new model the form of its data. */
dt_status model_set_input(model *m, const row_form *frame, input_options options, const char *name);

/* Whether three dimensions look more like height, width and channels than like channels first. */
bool model_may_end_in_channels(const int dims[3]);

/* Checks other data against a model that has a form, and takes the options that are given. */
dt_status model_accept_input(model *m, const row_form *frame, input_options options, const char *name);

/* Takes `input_norm` from a norm file, whose values are in the data's own units, before input_scale. */
dt_status model_read_norm(model *m, const char *path);

/* Infers the net's shapes from `frame` and `rule`. The same parameters serve any rule.frames. */
dt_status model_infer_shapes(model *m);

/* That, and replaces `parameters` with zeros. */
dt_status model_build(model *m);

/* ---- Outputs ---- */

/* The frames of a row that each have outputs: a sequence's, or else one. */
static inline int model_row_frames(const model *m) { return m->rule.frames ? m->rule.frames : 1; }

/* Whether a frame's outputs may depend on any later frame. Other sequences can be taken piece by piece. */
static inline bool model_needs_whole_sentences(const model *m) {
  return m->rule.frames && !net_is_causal(&m->net);
}

/* As the key spells it, or "bptrain". */
const char *model_loss_name(loss_kind loss);

/* Sets `loss` to `*asked`, or if that is NULL by `classes` and the last layer, and checks that it suits.
 */
dt_status model_choose_loss(model *m, const loss_kind *asked);

/* The check alone. */
dt_status model_check_loss(const model *m);

/* How many classes the outputs tell apart: one output stands for two. */
static inline int model_class_count(const model *m) { return m->net.outputs == 1 ? 2 : m->net.outputs; }

/* Turns [rows][outputs] of the net's outputs into the targets' own units. */
void model_restore_units(const model *m, float *outputs, int64_t rows);

/* The same, for precise target statistics, without rounding to float. */
void model_restore_precisely(const model *m, const float *outputs, int64_t rows, double *restored);

/* Turns [rows][outputs] into class probabilities, by softmax. A last sigmoid's, or a single output, stay. */
void model_make_probabilities(const model *m, float *outputs, int64_t rows);

/* ---- Running ---- */

/* Fills a zeroed norm with the gather's one step, (x - mean) * scale, that does both input_scale and the
 * normalisation. It stays empty where there is nothing to do, or the statistics are precise. */
dt_status model_fold_input_scale(const model *m, norm *folded);

/* Makes a plan that holds the model's weights. The model supplies the spec's stages, gather and loss, and
 * `spec` the rest. Every command's plan is made here. Destroy `*plan` if it is set, on failure too. */
dt_status model_plan_create(const model *m, backend_device *device, plan_spec spec, backend_plan **plan);
