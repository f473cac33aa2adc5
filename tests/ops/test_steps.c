/* Training steps and evaluation, against the reference. */
#include "tests/ops/harness.h"

#include <float.h>
#include <math.h>
#include <stdlib.h>
#include <string.h>

/* What rounding may do to a tensor's change, and to a single sum before a close call. */
static const struct {
  double tolerance, doubt;
} limits[PRECISION_COUNT] = {
    [PRECISION_FP32] = {2e-5, 4e-6}, [PRECISION_TF32] = {6e-3, 2e-3}, [PRECISION_BF16] = {2e-2, 4e-3}};

static const double wire_tolerance = 6e-3;
static const float block_momentum = 0.6f;

static double tolerance_of(const trial *t) {
  return fmax(limits[t->of.precision].tolerance, t->spec.wire == DT_BF16 ? wire_tolerance : 0);
}

static int steps_of(const trial *t) { return t->of.mode->gradient_only ? 1 : TRIAL_ROUND; }

static void take_losses(const launch_record *record, int count, float *losses) {
  for (int i = 0; i < count; i++) {
    if (record->faults[i] != 0) print_error("  a step reports a fault\n");
    losses[i] = record->faults[i] != 0 ? NAN : record->loss[i];
  }
}

/* Under block momentum each step is a block. */
static host_state run_backend(trial *t, float *losses) {
  launch_record record;
  if (t->of.mode->fake == FAKE_THREADS) {
    host_state state = ranks_run(t, &record);
    take_losses(&record, TRIAL_ROUND, losses);
    return state;
  }
  trial_plan(t);
  bool by_blocks = t->spec.exchange == EXCHANGE_BLOCK;
  for (int first = 0, count = by_blocks ? 1 : steps_of(t); first < steps_of(t); first += count) {
    if (by_blocks) CHECK(plan_block_begin(t->plan, block_momentum));
    record = trial_launch(t, first, count);
    if (by_blocks) CHECK(plan_block_end(t->plan, block_momentum));
    take_losses(&record, count, losses + first);
  }
  assert_int_equal(t->fake.halves > 0, t->spec.wire == DT_BF16);
  return trial_export(t);
}

typedef struct {
  reference *reference;
  double losses[TRIAL_ROUND];
  double *row_losses; /* [TRIAL_ROUND][rows] */
} expectation;

static void expectation_free(expectation *e) {
  reference_destroy(e->reference);
  free(e->row_losses);
}

/* Sums stay exact until the weights move, and in tf32 only while they fit its 11 bits. */
static bool sums_are_exact(const trial *t) {
  return t->of.net->exact && t->of.mode->gradient_only && t->of.precision != PRECISION_TF32;
}

/* Exact sums get no allowance for close calls, so there the reference must round just where the path does. */
static bool rounds_before_bias(const trial *t) {
  return sums_are_exact(t) && t->of.precision == PRECISION_BF16 && t->spec.general_path;
}

static expectation run_reference(const trial *t, double doubt) {
  arithmetic how = {t->of.precision == PRECISION_BF16, doubt, rounds_before_bias(t)};
  expectation e = {.reference = trial_reference(t, &t->start, how)};
  TEST_NEW(e.row_losses, TRIAL_ROUND * (size_t)t->spec.rows);
  for (int i = 0; i < steps_of(t); i++) {
    if (t->spec.exchange == EXCHANGE_BLOCK) reference_block_begin(e.reference, block_momentum);
    e.losses[i] = reference_step(e.reference, &t->host, &t->steps[i]);
    memcpy(e.row_losses + (ptrdiff_t)i * t->spec.rows, e.reference->row_losses,
           (size_t)t->steps[i].rows * sizeof(double));
    if (t->spec.exchange == EXCHANGE_BLOCK) reference_block_end(e.reference, block_momentum);
  }
  return e;
}

/* Close calls move the rows' losses either way, and in a sum they may cancel by chance. So a step's loss is
 * put as far from the expected one as such a sum is likely to go: twice its standard deviation. */
static void spread_losses(const trial *t, const expectation *want, expectation *doubted) {
  for (int i = 0; i < steps_of(t); i++) {
    double squares = 0;
    for (int k = i * t->spec.rows; k < (i + 1) * t->spec.rows; k++)
      squares += pow(doubted->row_losses[k] - want->row_losses[k], 2);
    doubted->losses[i] = want->losses[i] + 2 * sqrt(squares) * t->fake.factor;
  }
}

/* A few biases may sum to almost nothing by chance, so they are measured by their weights' change as well. */
static double change_of(const comparison *c, const tensor *part) {
  double squares = 0;
  for (size_t i = part->first; i < part->first + part->count; i++) {
    double change = c->want[i] - (c->start ? c->start[i] : 0);
    squares += change * change;
  }
  return sqrt(squares / (double)part->count);
}

/* Without `doubted` it prints nothing. */
static bool compare_run(const trial *t, const host_state *got, const float *losses, const expectation *want,
                        const expectation *doubted) {
  comparison c = {losses, want->losses, NULL, doubted ? doubted->losses : NULL, tolerance_of(t), 0, !doubted};
  bool well = compare_tensor(&c, &(tensor){"the steps' losses", 0, (size_t)steps_of(t), 1});
  for (state_part part = 0; part < PART_COUNT; part++) {
    if (!plan_has_part(&t->spec, part)) continue;
    tensor tensors[NET_MAX_TENSORS];
    int count = trial_tensors(t, part, tensors);
    c.got = got->parts[part];
    c.want = want->reference->state[part];
    c.start = part == PART_WEIGHTS ? t->start.parts[part] : NULL;
    c.doubted = doubted ? doubted->reference->state[part] : NULL;
    for (int i = 0; i < count; i++) {
      bool is_bias = i > 0 && t->net.table[i].rank == 1 && t->net.table[i - 1].layer == t->net.table[i].layer;
      c.least_scale = is_bias ? change_of(&c, &tensors[i - 1]) : 0;
      if (t->net.table[i].frozen) c.least_scale = FLT_MIN;
      well &= compare_tensor(&c, &tensors[i]);
    }
  }
  return well;
}

static int runs_compared, runs_excused;

/* Only a ReLU, a pool or mae makes close calls, and in most runs they do not show. */
bool close_calls_are_few(void) {
  int allowed = 2 + runs_compared / 12;
  print_message("%d of %d runs needed the allowance for close calls, and %d may\n", runs_excused,
                runs_compared, allowed);
  return runs_excused <= allowed;
}

static bool compare_with_close_calls(const trial *t, const host_state *got, const float *losses,
                                     const expectation *want) {
  expectation doubted = run_reference(t, sums_are_exact(t) ? 0 : limits[t->of.precision].doubt);
  spread_losses(t, want, &doubted);
  bool well = compare_run(t, got, losses, want, &doubted);
  if (well) print_message("  it passes only with the allowance for close calls\n");
  runs_excused += well;
  expectation_free(&doubted);
  return well;
}

void test_training(void **state) {
  trial *t = trial_create(*state);
  expectation want = run_reference(t, 0);
  bool well = true;
  for (int path = 0; path < trial_paths(&t->of) && well; path++, runs_compared++) {
    t->spec.general_path = path > 0;
    if (rounds_before_bias(t)) {
      expectation_free(&want);
      want = run_reference(t, 0);
    }
    float losses[TRIAL_ROUND] = {0};
    host_state got = run_backend(t, losses);
    well = compare_run(t, &got, losses, &want, NULL) || compare_with_close_calls(t, &got, losses, &want);
    if (!well) trial_describe(t);
    host_state_free(&got);
  }
  expectation_free(&want);
  trial_destroy(t);
  assert_true(well);
}

/* ---- Evaluation ---- */

static evaluation evaluate(trial *t, const slab *data, int first_row, int rows) {
  evaluation result = {.loss = -1, .wrong = -1};
  TEST_NEW(result.outputs, (size_t)rows * trial_row_outputs(t));
  TEST_NEW(result.guesses, (size_t)rows * (size_t)plan_frames(&t->spec));
  CHECK(plan_evaluate(t->plan, data, first_row, rows, &result));
  return result;
}

static void evaluation_free(evaluation *result) { free(result->outputs), free(result->guesses); }

/* The reference's outputs, for the caller to free. Adds their loss to *loss. */
static double *reference_outputs(const trial *t, int first_row, int rows, double *loss) {
  reference *r = trial_reference(t, &t->start, (arithmetic){t->of.precision == PRECISION_BF16, 0});
  size_t width = trial_row_outputs(t);
  double *outputs;
  TEST_NEW(outputs, (size_t)rows * width);
  for (int done = 0; done < rows; done += r->rows) {
    *loss += reference_forward(r, &t->host, first_row + done,
                               rows - done < t->spec.rows ? rows - done : t->spec.rows, NULL);
    memcpy(outputs + (size_t)done * width, r->stages[t->spec.stage_count - 1].outputs,
           (size_t)r->rows * width * sizeof *outputs);
  }
  reference_destroy(r);
  return outputs;
}

static bool compare_evaluation(const trial *t, const evaluation *got, int first_row, int rows) {
  size_t width = trial_row_outputs(t);
  double loss = 0, *outputs = reference_outputs(t, first_row, rows, &loss);
  double tolerance = tolerance_of(t);
  bool well = compare_tensor(&(comparison){got->outputs, outputs, .tolerance = tolerance},
                             &(tensor){"the outputs", 0, (size_t)rows * width, width});
  well &= compare_tensor(&(comparison){&(float){(float)got->loss}, &loss, .tolerance = tolerance},
                         &(tensor){"the loss", 0, 1, 1});
  free(outputs);
  return well;
}

static void check_guesses(const trial *t, const evaluation *got, int first_row, int rows) {
  int wrong = 0, frames = plan_frames(&t->spec);
  for (int frame = 0; frame < rows * frames; frame++) {
    row_descriptor row = t->host.rows[first_row + frame / frames];
    const float *y = got->outputs + (ptrdiff_t)frame * t->net.outputs;
    int guess = t->net.outputs == 1 && y[0] > 0.5f;
    for (int j = 1; j < t->net.outputs; j++)
      if (y[j] > y[guess]) guess = j;
    assert_int_equal(got->guesses[frame], guess);
    if (t->of.net->labels && (!t->of.net->sequence || row.first + frame % frames <= row.high))
      wrong += guess != ((const int32_t *)t->host.targets)[row.target + frame % frames];
  }
  assert_int_equal(got->wrong, wrong);
}

/* Ranks share validation batch by batch, and must come to one rank's figures. */
static void check_batches_alone(trial *t, const evaluation *whole, int first_row, int rows) {
  double loss = 0;
  for (int done = 0, batch = t->spec.eval_rows; done < rows; done += batch) {
    evaluation part = {0};
    CHECK(
        plan_evaluate(t->plan, &t->data, first_row + done, rows - done < batch ? rows - done : batch, &part));
    loss += part.loss;
  }
  if (loss != whole->loss) fail_msg("the batches' losses add up to %.17g, not %.17g", loss, whole->loss);
}

static void check_without_targets(trial *t, const evaluation *whole, int first_row, int rows) {
  slab data = t->data;
  data.targets = NULL;
  t->spec.rows = 0;
  trial_plan(t);
  t->spec.rows = t->of.net->rows;
  evaluation got = evaluate(t, &data, first_row, rows);
  assert_true(got.loss == 0 && got.wrong == 0);
  assert_memory_equal(got.guesses, whole->guesses,
                      (size_t)rows * (size_t)plan_frames(&t->spec) * sizeof *got.guesses);
  for (int i = 0; i < rows * (int)trial_row_outputs(t); i++)
    if (got.outputs[i] != whole->outputs[i])
      fail_msg("output %d is %g, not %g", i, got.outputs[i], whole->outputs[i]);
  evaluation_free(&got);
}

static void check_evaluation(trial *t) {
  trial_plan(t);
  int first_row = 1, rows = t->row_count - first_row;
  evaluation got = evaluate(t, &t->data, first_row, rows);
  if (!compare_evaluation(t, &got, first_row, rows)) {
    trial_describe(t);
    fail();
  }
  check_guesses(t, &got, first_row, rows);
  check_batches_alone(t, &got, first_row, rows);
  check_without_targets(t, &got, first_row, rows);
  evaluation_free(&got);
}

void test_evaluation(void **state) { trial_on_each_path(*state, check_evaluation); }

/* Evaluates the first rows in pieces of `piece` frames, with carried state, into outputs[rows][T][outputs].
 */
static void evaluate_in_pieces(trial *t, int rows, int piece, float *outputs) {
  size_t width = (size_t)t->net.outputs, frames = (size_t)t->of.net->context;
  row_descriptor *pieces;
  TEST_NEW(pieces, (size_t)rows);
  for (size_t done = 0; done < frames; done += (size_t)piece) {
    for (int i = 0; i < rows; i++) {
      row_descriptor row = t->host.rows[i];
      int first = row.first + (int)done, high = row.first + sequence_live_frames(row, (int)frames) - 1;
      pieces[i] = (row_descriptor){first < high ? first : high, row.low, high, 0};
    }
    slab data = {t->data.frames, NULL, test_upload(t->of.device, pieces, (size_t)rows * sizeof *pieces),
                 .frame_type = t->data.frame_type};
    evaluation got = evaluate(t, &data, 0, rows);
    size_t count = frames - done < (size_t)piece ? frames - done : (size_t)piece;
    for (size_t i = 0; i < (size_t)rows; i++)
      memcpy(outputs + (i * frames + done) * width, got.outputs + i * trial_row_outputs(t),
             count * width * sizeof *outputs);
    evaluation_free(&got);
    t->of.device->ops->release(t->of.device, (void *)data.rows);
  }
  free(pieces);
}

/* Each length runs twice on one plan, so the second time starts from a state that must be forgotten. */
static void check_pieces(trial *t) {
  int rows = t->spec.rows, frames = t->spec.gather.context;
  size_t width = trial_row_outputs(t);
  double *want = reference_outputs(t, 0, rows, &(double){0});
  float *got;
  TEST_NEW(got, (size_t)rows * width);
  t->spec.rows = 0, t->spec.carries = true;
  if (!net_is_causal(&t->net)) assert_int_equal(plan_create(t->of.device, &t->spec, &t->plan), DT_BAD_INPUT);
  for (int piece = 1; piece <= 3 && net_is_causal(&t->net); piece += 2) {
    CHECK(net_infer_sequence(&t->net, piece, t->spec.gather.frame_width));
    net_lower(&t->net, &t->stages);
    t->spec.stage_count = t->stages.count, t->spec.gather.context = piece;
    trial_plan(t);
    for (int round = 0; round < 2; round++) evaluate_in_pieces(t, rows, piece, got);
    for (size_t k = 0; k < (size_t)rows * width; k++)
      if ((int)(k % width) / t->net.outputs >= sequence_live_frames(t->host.rows[k / width], frames))
        got[k] = (float)want[k];
    if (!compare_tensor(&(comparison){got, want, .tolerance = tolerance_of(t)},
                        &(tensor){"the outputs", 0, (size_t)rows * width, width})) {
      trial_describe(t);
      fail();
    }
  }
  free(want), free(got);
}

void test_pieces(void **state) { trial_on_each_path(*state, check_pieces); }

/* Operands that are cut to tf32, and not rounded, shrink a GEMM's result by 7e-4. That is within the other
 * tests' tolerance, but it does not average out over the outputs as rounding does. */
static void check_rounding(trial *t) {
  trial_plan(t);
  evaluation got = evaluate(t, &t->data, 0, t->row_count);
  double loss = 0, *want = reference_outputs(t, 0, t->row_count, &loss), along = 0, square = 0;
  for (int i = 0; i < t->row_count * t->net.outputs; i++) {
    along += got.outputs[i] * want[i];
    square += want[i] * want[i];
  }
  free(want);
  evaluation_free(&got);
  if (!(fabs(along / square - 1) < 1e-4)) fail_msg("the outputs are scaled by %.6f", along / square);
}

void test_rounding(void **state) { trial_on_each_path(*state, check_rounding); }
