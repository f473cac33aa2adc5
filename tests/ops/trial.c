/* From a case and a mode to data, a starting state, steps and a plan. */
#include "base/memory.h"
#include "base/random.h"
#include "tests/ops/harness.h"

#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

void *test_zeroed(size_t count, size_t item_bytes) {
  void *memory = memory_zeroed(count, item_bytes);
  assert_non_null(memory);
  return memory;
}

/* One word of a 64-bit mixer (splitmix64), which is plenty here and far quicker than Philox. */
float test_random(uint32_t *draws) {
  uint64_t z = ++*draws * 0x9E3779B97F4A7C15u;
  z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9u;
  z = (z ^ z >> 27) * 0x94D049BB133111EBu;
  return 2 * random_fraction((uint32_t)(z >> 32)) - 1;
}

void *test_upload(backend_device *device, const void *values, size_t bytes) {
  void *memory = NULL;
  CHECK(device->ops->alloc(device, bytes, "a test", &memory));
  CHECK(device->ops->copy(device, memory, values, bytes, NULL));
  return memory;
}

static int random_below(trial *t, int limit) { return (int)((test_random(&t->draws) + 1.0) / 2 * limit); }

static float *random_floats(trial *t, size_t count, float centre, float reach) {
  float *values;
  TEST_NEW(values, count);
  for (size_t i = 0; i < count; i++) values[i] = centre + reach * test_random(&t->draws);
  return values;
}

/* ---- Data ---- */

static void make_net(trial *t) {
  const net_case *c = t->of.net;
  shape frame = c->frame.height ? c->frame : (shape){c->frame.channels, 1, 1};
  int context = c->context ? c->context : 1, frames = context + c->noise_estimate;
  CHECK(net_parse(c->net, &t->net));
  if (c->sequence)
    CHECK(net_infer_sequence(&t->net, context, frame.channels));
  else
    CHECK(net_infer_shapes(&t->net, frames > 1 ? (shape){frames * shape_units(frame), 1, 1} : frame));
  net_lower(&t->net, &t->stages);
  t->spec.stages = t->stages.stages;
  t->spec.stage_count = t->stages.count;
  t->spec.parameters = t->net.table;
  t->spec.parameter_count = t->net.table_count;
  for (int i = 0; i < t->net.table_count; i++) t->net.table[i].frozen = t->net.table[i].layer < c->frozen;
  t->spec.gather = (gather_spec){
      shape_units(frame),   context, c->sequence, c->noise_estimate, .dropout = t->stages.input_dropout,
      .augment = c->augment};
  t->spec.gather.augment.height = frame.height;
  t->spec.gather.augment.width = frame.width;
}

/* Gives each column the statistics of its channel's first. */
static void share_by_channel(const net_case *c, float *values) {
  int pixels = c->frame.height * c->frame.width;
  for (int i = 0; i < shape_units(c->frame); i++)
    values[i] = values[c->planar ? i / pixels * pixels : i % c->frame.channels];
}

static void make_gather_arrays(trial *t) {
  const net_case *c = t->of.net;
  gather_spec *g = &t->spec.gather;
  size_t width = (size_t)g->frame_width, outputs = (size_t)t->net.outputs;
  if (c->normalized || c->bytes) {
    g->mean = random_floats(t, width, c->bytes ? 128 : 0, c->bytes ? 30 : 0.5f);
    g->scale = random_floats(t, width, c->bytes ? 0.01f : 1, c->bytes ? 0.003f : 0.5f);
  }
  if (c->normalized) {
    g->target_mean = random_floats(t, outputs, 0, 0.5f);
    g->target_scale = random_floats(t, outputs, 1, 0.5f);
  }
  if (c->by_channel && g->mean) share_by_channel(c, (float *)g->mean), share_by_channel(c, (float *)g->scale);
  int32_t *columns;
  if (c->planar) {
    CHECK(net_gather_columns(&t->net, false, &columns));
    g->columns = columns;
  }
  if (!c->permuted) return;
  g->columns = TEST_NEW(columns, width);
  for (int place = 0; place < g->frame_width; place++) {
    int other = random_below(t, place + 1);
    columns[place] = columns[other];
    columns[other] = place;
  }
}

static void make_frames(trial *t) {
  size_t count = (size_t)t->frame_count * (size_t)t->spec.gather.frame_width;
  t->host.frame_type = t->of.net->bytes ? DT_U8 : DT_F32;
  void *frames = test_zeroed(count, type_bytes(t->host.frame_type));
  for (size_t i = 0; i < count; i++) {
    if (t->of.net->bytes)
      ((uint8_t *)frames)[i] = (uint8_t)random_below(t, 256);
    else
      ((float *)frames)[i] =
          t->of.net->exact ? (float)(random_below(t, 5) - 2) / 2 : 1.5f * test_random(&t->draws);
  }
  t->host.frames = frames;
}

static size_t target_width(const trial *t) {
  return t->of.net->labels ? 1 : (size_t)t->net.outputs * (size_t)loss_target_planes(t->of.net->loss);
}

static void make_targets(trial *t) {
  t->host.target_type = t->of.net->labels ? DT_I32 : DT_F32;
  if (!t->of.net->labels) {
    t->host.targets = random_floats(t, (size_t)t->frame_count * target_width(t), 0.5f, 0.5f);
    return;
  }
  int32_t *labels;
  t->host.targets = TEST_NEW(labels, (size_t)t->frame_count);
  for (int i = 0; i < t->frame_count; i++)
    labels[i] = random_below(t, t->net.outputs > 1 ? t->net.outputs : 2);
}

/* Rows take the frames last to first. Sentences alternate between 9 frames and 4, which is more and fewer
 * than the noise estimate wants. */
static void make_rows(trial *t) {
  row_descriptor *rows;
  t->host.rows = TEST_NEW(rows, (size_t)t->row_count);
  for (int i = 0; i < t->row_count; i++) {
    int frame = t->frame_count - 1 - i, pair = frame / 13 * 13;
    int low = frame < pair + 9 ? pair : pair + 9, high = frame < pair + 9 ? pair + 8 : pair + 12;
    rows[i] =
        (row_descriptor){frame - t->spec.gather.context / 2, low,
                         high < t->frame_count ? high : t->frame_count - 1, random_below(t, t->frame_count)};
  }
}

/* Of three rows, one ends with its sentence, one before it, and one after it. */
static void make_sequences(trial *t) {
  int frames = t->spec.gather.context;
  row_descriptor *rows;
  t->host.rows = TEST_NEW(rows, (size_t)t->row_count);
  for (int i = 0; i < t->row_count; i++) {
    int first = (t->row_count - 1 - i) * frames;
    int length = i % 3 == 2 ? 1 + random_below(t, frames - 1) : frames + i % 3;
    rows[i] =
        (row_descriptor){first, first, first + length - 1, random_below(t, t->frame_count - frames + 1)};
  }
}

static void release_data(trial *t) {
  const void *arrays[] = {t->data.frames, t->data.targets, t->data.rows};
  for (size_t i = 0; i < COUNT_OF(arrays); i++)
    if (arrays[i]) t->of.device->ops->release(t->of.device, (void *)arrays[i]);
}

void trial_upload(trial *t) {
  size_t frames = (size_t)t->frame_count;
  release_data(t);
  t->data = t->host;
  t->data.frames = test_upload(t->of.device, t->host.frames,
                               frames * (size_t)t->spec.gather.frame_width * type_bytes(t->host.frame_type));
  t->data.targets = test_upload(t->of.device, t->host.targets, frames * target_width(t) * 4);
  t->data.rows = test_upload(t->of.device, t->host.rows, (size_t)t->row_count * sizeof *t->host.rows);
}

/* ---- Steps and the starting state ---- */

/* The short bunch ends the slab, so a memory checker sees any read of its dead rows. */
static int short_bunch(const net_case *c) { return c->rows * 2 / 3 + 1; }

/* A batchnorm counts the other rank's rows, so there a pretended one holds all of this one's again. */
static bool has_twin(const trial *t) {
  return t->of.mode->fake == FAKE_EAGER && bunch_ranks(&t->spec) && strstr(t->of.net->net, "batchnorm");
}

static void make_steps(trial *t) {
  int rows = t->of.net->rows;
  for (int i = 0; i < LAUNCH_MAX_STEPS; i++) {
    int turn = i % TRIAL_ROUND, number = 2 + i;
    int live = turn == 0                 ? rows
               : t->of.mode->empty_steps ? turn - 1
               : turn == 1               ? rows
                                         : short_bunch(t->of.net);
    t->steps[i] = (step_args){.first_row = (int64_t)turn * rows,
                              .rows = live,
                              .global_row = 3 + 70000 * turn,
                              .bunch_rows = has_twin(t) ? 2 * live : live,
                              .step = (uint32_t)number,
                              .row_weight = (t->of.mode->faint ? 1e-6f : 1) / (float)(rows + turn),
                              .momentum = t->spec.optimizer.has_momentum ? 0.9f - 0.2f * (float)turn : 0,
                              .adam_first = (float)(1 / (1 - pow(ADAMW_BETA1, number + 1))),
                              .adam_second = (float)(1 / sqrt(1 - pow(ADAMW_BETA2, number + 1)))};
  }
}

/* Of a size that keeps every stage's sums near 1. */
static void make_weights(trial *t) {
  for (const stage *s = t->spec.stages; s < t->spec.stages + t->spec.stage_count; s++)
    for (int k = 0; k < s->parameter_count; k++) {
      const parameter *p = &t->net.table[s->first_parameter + k];
      stage matrix = s->kind == STAGE_UPCONV ? *s : stage_of_matrix(s);
      if (s->kind == STAGE_UPCONV) matrix.kind = STAGE_CONV;
      float reach = sqrtf(3.0f / (float)stage_fan_in(&matrix)), grain = exp2f(roundf(log2f(reach / 2)));
      for (size_t i = p->offset; i < p->offset + p->count; i++)
        t->start.parts[PART_WEIGHTS][i] =
            t->of.net->exact ? grain * (float)(random_below(t, 5) - 2)
                             : (p->role == PARAMETER_MATRIX ? reach : 0.3f) * test_random(&t->draws) +
                                   (p->start == START_ONE ? 1.0f : 0.0f);
    }
}

/* Moments of the gradient's own size. From zero, AdamW's first step would be the gradient's sign, which
 * rounding can turn. */
static void make_moments(trial *t, const double *gradient) {
  tensor tensors[NET_MAX_TENSORS];
  int count = trial_tensors(t, PART_WEIGHTS, tensors);
  for (const tensor *part = tensors; part < tensors + count; part++) {
    if (!parameter_is_trained(&t->net.table[part - tensors])) continue;
    float size = (float)root_mean_square(gradient + part->first, part->count);
    for (size_t i = part->first; i < part->first + part->count; i++) {
      float values[PART_COUNT] = {
          [PART_MOMENT] = size * test_random(&t->draws),
          [PART_SECOND_MOMENT] = size * size * (0.004f + 0.002f * test_random(&t->draws)),
          [PART_BLOCK_DELTA] = 0.05f * t->start.parts[PART_WEIGHTS][i] * test_random(&t->draws)};
      for (state_part p = PART_MOMENT; p < PART_COUNT; p++)
        if (plan_has_part(&t->spec, p)) t->start.parts[p][i] = values[p];
    }
  }
}

/* Sets rates, decay and clip by the first gradient, so that each has a visible share in a step, and a step
 * moves the weights by about a hundredth. */
static void fit_optimizer(trial *t) {
  reference *r = trial_reference(t, &t->start, (arithmetic){0});
  reference_forward(r, &t->host, 0, t->steps[0].rows, &t->steps[0]);
  reference_backward(r);
  double weight = root_mean_square(r->state[PART_WEIGHTS], r->parameters);
  double gradient = root_mean_square(r->gradient, r->parameters);
  make_moments(t, r->gradient);
  reference_destroy(r);

  bool adamw = t->spec.optimizer.kind == OPTIMIZER_ADAMW;
  t->spec.optimizer.weight_decay = (float)(0.2 * (adamw ? 1 : gradient) / weight);
  t->spec.optimizer.clip = (float)(t->of.mode->clip * gradient * sqrt((double)t->net.parameters));
  for (int i = 0; i < LAUNCH_MAX_STEPS; i++)
    t->steps[i].lr = (float)(0.01 * weight / (adamw ? 1 : gradient) / (1 + 0.5 * i));
}

static void make_spec(trial *t) {
  const training_mode *mode = t->of.mode;
  update_rule rule = mode->rule ? mode->rule : t->of.net->rule;
  plan_spec *spec = &t->spec;
  spec->loss = t->of.net->loss;
  spec->loss_exponent = 2.5f;
  spec->label_smoothing = t->of.net->label_smoothing;
  if (t->of.net->class_weights)
    spec->class_weights = random_floats(t, t->net.outputs == 1 ? 2 : (size_t)t->net.outputs, 2, 1.8f);
  spec->snapshots = true;
  spec->cudnn = t->of.net->cudnn ? CUDNN_USE_ALWAYS : CUDNN_USE_NEVER;
  spec->optimizer.kind = rule == RULE_ADAMW ? OPTIMIZER_ADAMW : OPTIMIZER_SGD;
  spec->optimizer.has_momentum = rule <= RULE_NESTEROV;
  spec->optimizer.nesterov = rule == RULE_NESTEROV;
  spec->precision = t->of.precision;
  spec->seed = 0x9E3779B97F4A7C15u;
  spec->bunch = spec->rows = t->of.net->rows;
  spec->eval_rows = t->of.net->rows + 3;
  spec->ranks = mode->fake == FAKE_EAGER || mode->fake == FAKE_CAPTURED ? &t->fake.ranks : NULL;
  spec->wire = mode->wire_bf16 ? DT_BF16 : DT_F32;
  spec->exchange = mode->exchange;
  fake_exchange_init(&t->fake, t->of.device, mode->fake);
  if (has_twin(t)) t->fake.factor = 2;
}

host_state host_state_create(const trial *t) {
  host_state state;
  for (int part = 0; part < PART_COUNT; part++) TEST_NEW(state.parts[part], t->net.parameters);
  return state;
}

void host_state_free(host_state *state) {
  for (int part = 0; part < PART_COUNT; part++) free(state->parts[part]);
}

trial *trial_create(const subject *of) {
  trial *t;
  TEST_NEW(t, 1);
  t->of = *of;
  t->row_count = 2 * of->net->rows + short_bunch(of->net);
  make_net(t);
  t->frame_count = t->row_count * plan_frames(&t->spec);
  make_gather_arrays(t);
  make_frames(t);
  make_targets(t);
  (of->net->sequence ? make_sequences : make_rows)(t);
  make_spec(t);
  make_steps(t);
  t->start = host_state_create(t);
  make_weights(t);
  if (!of->mode->gradient_only) fit_optimizer(t);
  trial_upload(t);
  return t;
}

void trial_destroy(trial *t) {
  const gather_spec *g = &t->spec.gather;
  const void *arrays[] = {g->mean,         g->scale,        g->columns,
                          g->target_mean,  g->target_scale, t->host.frames,
                          t->host.targets, t->host.rows,    t->spec.class_weights};
  plan_destroy(t->plan);
  release_data(t);
  for (size_t i = 0; i < COUNT_OF(arrays); i++) free((void *)arrays[i]);
  host_state_free(&t->start);
  free(t);
}

/* ---- Running ---- */

void trial_on_each_path(const subject *of, void (*check)(trial *t)) {
  for (int path = 0; path < trial_paths(of); path++) {
    trial *t = trial_create(of);
    t->spec.general_path = path > 0;
    check(t);
    trial_destroy(t);
  }
}

void trial_plan(trial *t) {
  plan_destroy(t->plan);
  t->plan = NULL;
  CHECK(plan_create(t->of.device, &t->spec, &t->plan));
  trial_import(t, &t->start);
}

void trial_import(trial *t, const host_state *state) {
  for (state_part part = 0; part < PART_COUNT; part++)
    if (plan_has_part(&t->spec, part)) CHECK(plan_import(t->plan, part, state->parts[part]));
}

host_state trial_read(trial *t, snapshot_slot slot) {
  host_state state = host_state_create(t);
  for (state_part part = 0; part < (slot == SNAPSHOT_BEST ? 1 : PART_COUNT); part++)
    if (plan_has_part(&t->spec, part)) CHECK(plan_export(t->plan, slot, part, state.parts[part]));
  return state;
}

host_state trial_export(trial *t) {
  CHECK(plan_snapshot(t->plan, SNAPSHOT_STATE));
  return trial_read(t, SNAPSHOT_STATE);
}

launch_record trial_launch(trial *t, int first, int count) {
  const float votes[LAUNCH_VOTES] = {2, 0, 4, (float)first};
  launch_record record;
  CHECK(plan_launch(t->plan, &t->data, t->steps + first, count, votes));
  CHECK(plan_collect(t->plan, &record));
  for (int i = 0; i < LAUNCH_VOTES; i++) assert_float_equal(record.votes[i], votes[i] * t->fake.factor, 0);
  assert_int_equal(t->fake.started, t->fake.finished);
  return record;
}

reference *trial_reference(const trial *t, const host_state *state, arithmetic how) {
  reference *r = reference_create(&t->spec, how, t->fake.factor);
  for (state_part part = 0; part < PART_COUNT; part++)
    for (size_t i = 0; i < r->parameters && plan_has_part(&t->spec, part); i++)
      r->state[part][i] = state->parts[part][i];
  return r;
}

void trial_describe(const trial *t) {
  char text[SHAPE_TEXT_BYTES];
  print_error("  net: %s\n  %d rows of %s", t->of.net->net, t->spec.rows, shape_format(t->net.input, text));
  for (int i = 0; i < t->spec.stage_count; i++)
    print_error(" > %s", shape_format(t->spec.stages[i].out, text));
  print_error("\n  plan%s: %s\n", t->spec.general_path ? ", without fast paths" : "",
              t->plan ? plan_describe(t->plan) : "none");
}
