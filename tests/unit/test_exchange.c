/* The exchange scheduler: what travels, when it leaves and what waits for it; and that the CPU follows it. */
#include "kernels/plan.h"
#include "src/net/net.h"

#include <setjmp.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include <cmocka.h>

#include "tests/unit/support.h"

#define LENGTH(array) ((int)(sizeof(array) / sizeof *(array)))

/* Stages 0 to 2 are each large enough for a bucket, and the head, stage 3, is not. */
#define DEEP "dense:512 tanh dense:512 tanh dense:512 tanh dense:10"
enum {
  WIDTH = 512,
  CLASSES = 10,
  RANKS = 4,
  ROWS = 16, /* a rank's */
  HIDDEN_FLOATS = WIDTH * WIDTH + WIDTH,
  HEAD_FLOATS = 5184, /* 512 * 10 + 10, up to the grain */
  DEEP_FLOATS = 3 * HIDDEN_FLOATS + HEAD_FLOATS,
};
static const shape flat = {WIDTH, 1, 1};

/* ---- A net, its spec and its schedule ---- */

static struct {
  net net;
  net_stages lowered;
  communicator ranks;
  plan_spec spec;
  stage_links links[2 * NET_MAX_LAYERS + 1];
  placement places[NET_MAX_TENSORS];
  exchange_schedule schedule;
} the;

/* The caller may change the spec before it schedules. */
static plan_spec *specify(const char *text, shape input, exchange_kind exchange) {
  OK(net_parse(text, &the.net));
  OK(net_infer_shapes(&the.net, input));
  net_lower(&the.net, &the.lowered);
  the.ranks = (communicator){.size = RANKS};
  the.spec = (plan_spec){.stages = the.lowered.stages,
                         .stage_count = the.lowered.count,
                         .parameters = the.net.table,
                         .parameter_count = the.net.table_count,
                         .gather = {.frame_width = shape_units(input), .context = 1},
                         .loss = LOSS_MSE,
                         .bunch = ROWS * RANKS,
                         .rows = ROWS,
                         .ranks = &the.ranks,
                         .exchange = exchange,
                         .wire = DT_F32};
  return &the.spec;
}

/* With no padding inside a parameter, so that sizes follow from the net's text. */
static const exchange_schedule *schedule(void) {
  OK(graph_link(&the.spec, the.links));
  for (int i = 0; i < the.spec.parameter_count; i++) {
    const parameter *p = &the.spec.parameters[i];
    the.places[i] =
        (placement){.size = p->count, .rows = (int)p->dims[0], .pitch = (int)(p->count / (size_t)p->dims[0])};
  }
  exchange_schedule_free(&the.schedule);
  OK(exchange_schedule_create(&the.spec, the.links, the.places, &the.schedule));
  return &the.schedule;
}

/* A line for each time, such as "after backward 2: allreduce gradient 2-3". The numbers are stages. */
static const char *timetable(const exchange_schedule *s) {
  static const char *const verbs[] = {
      [TASK_AWAIT] = "await", [TASK_WGRAD] = "wgrad", [TASK_CLIP] = "clip", [TASK_UPDATE] = "update"};
  static const char *const collectives[] = {[COLLECTIVE_ALLREDUCE] = "allreduce",
                                            [COLLECTIVE_REDUCE_SCATTER] = "reduce-scatter",
                                            [COLLECTIVE_ALLGATHER] = "allgather"};
  static const char *const payloads[] = {[PAYLOAD_GRADIENT] = "gradient",
                                         [PAYLOAD_X] = "x",
                                         [PAYLOAD_DY] = "dy",
                                         [PAYLOAD_WEIGHTS] = "weights",
                                         [PAYLOAD_LOW_HALVES] = "low-halves"};
  static char text[4096];
  text[0] = '\0';
  FILE *out = fmemopen(text, sizeof text, "w");
  int stages = the.spec.stage_count;
  for (const exchange_task *t = s->tasks; t < s->tasks + s->task_count; t++) {
    if (t > s->tasks && t->time == t[-1].time)
      fprintf(out, ",");
    else if (t->time < stages)
      fprintf(out, "\nbefore forward %d:", t->time);
    else if (t->time < 2 * stages)
      fprintf(out, "\nafter backward %d:", 2 * stages - 1 - t->time);
    else
      fprintf(out, "\nend:");
    fprintf(out, " %s",
            t->verb == TASK_SEND ? collectives[s->transfers[t->transfer].call.kind] : verbs[t->verb]);
    if (t->transfer >= 0) fprintf(out, " %s", payloads[s->transfers[t->transfer].what]);
    if (t->bucket < 0) continue;
    const bucket *b = &s->buckets[t->bucket];
    fprintf(out, " %d", b->lowest);
    if (b->highest > b->lowest) fprintf(out, "-%d", b->highest);
  }
  fclose(out);
  return text;
}

static size_t bytes_sent(const exchange_schedule *s) {
  size_t bytes = 0;
  for (int i = 0; i < s->transfer_count; i++)
    bytes += collective_bytes_sent(&s->transfers[i].call, the.ranks.size);
  return bytes;
}

/* What a rank sends in a ring allgather or reduce-scatter of `bytes` in all. An allreduce is one of each. */
static size_t ring(size_t bytes) { return bytes * (RANKS - 1) / RANKS; }

/* ---- Each exchange ---- */

static void test_allreduce_sends_each_bucket_as_backward_passes_it(void **state) {
  (void)state;
  plan_spec *spec = specify(DEEP, flat, EXCHANGE_ALLREDUCE);
  assert_string_equal(timetable(schedule()),
                      "\nafter backward 2: allreduce gradient 2-3"
                      "\nafter backward 1: allreduce gradient 1"
                      "\nafter backward 0: allreduce gradient 0"
                      "\nend: await gradient 2-3, update 2-3, await gradient 1, update 1,"
                      " await gradient 0, update 0");
  assert_int_equal(bytes_sent(schedule()), 2 * ring(DEEP_FLOATS * sizeof(float)));
  spec->wire = DT_BF16;
  assert_int_equal(bytes_sent(schedule()), 2 * ring(DEEP_FLOATS * sizeof(uint16_t)));
}

static void test_clipping_holds_every_update_back(void **state) {
  (void)state;
  specify(DEEP, flat, EXCHANGE_ALLREDUCE)->optimizer.clip = 1;
  assert_string_equal(strstr(timetable(schedule()), "end:"),
                      "end: await gradient 2-3, await gradient 1, await gradient 0,"
                      " clip, update 2-3, update 1, update 0");
}

static void test_factors_travel_in_place_of_a_large_gradient(void **state) {
  (void)state;
  plan_spec *spec = specify(DEEP, flat, EXCHANGE_FACTORS);
  assert_string_equal(timetable(schedule()), "\nbefore forward 0: allgather x 0"
                                             "\nbefore forward 1: allgather x 1"
                                             "\nbefore forward 2: allgather x 2"
                                             "\nafter backward 3: allreduce gradient 3"
                                             "\nafter backward 2: allgather dy 2"
                                             "\nafter backward 1: allgather dy 1"
                                             "\nafter backward 0: allgather dy 0"
                                             "\nend: await gradient 3, update 3,"
                                             " await x 2, await dy 2, wgrad 2,"
                                             " await x 1, await dy 1, wgrad 1,"
                                             " await x 0, await dy 0, wgrad 0");
  size_t factors = (size_t)3 * 2 * RANKS * ROWS * WIDTH, head = 2 * ring(HEAD_FLOATS * sizeof(float));
  assert_int_equal(bytes_sent(schedule()), ring(factors * sizeof(float)) + head);
  spec->precision = PRECISION_BF16;
  assert_int_equal(bytes_sent(schedule()), ring(factors * sizeof(uint16_t)) + head);
}

static void test_factors_are_taken_only_while_they_are_smaller(void **state) {
  (void)state;
  /* They are as large as the gradient where bunch * (512 + 512) operands take the bytes of 512 * 512. */
  static const struct {
    precision precision;
    dt_type wire;
    int bunch;
  } ties[] = {{PRECISION_FP32, DT_F32, 256}, {PRECISION_BF16, DT_F32, 512}, {PRECISION_TF32, DT_BF16, 128}};
  for (int i = 0; i < LENGTH(ties); i++) {
    plan_spec *spec = specify(DEEP, flat, EXCHANGE_FACTORS);
    spec->precision = ties[i].precision, spec->wire = ties[i].wire, spec->rows = ties[i].bunch / RANKS;
    assert_int_equal(stage_route(schedule(), 1), ROUTE_ALLREDUCE);
    spec->rows--;
    assert_int_equal(stage_route(schedule(), 1), ROUTE_FACTORS);
  }
  specify("conv:8,k=3 dense:512", (shape){1, 10, 10}, EXCHANGE_FACTORS);
  assert_int_equal(stage_route(schedule(), 0), ROUTE_ALLREDUCE);
  assert_int_equal(stage_route(schedule(), 1), ROUTE_FACTORS);
}

static void test_a_tiny_net_that_needs_an_allreduce_takes_no_factors(void **state) {
  (void)state;
  specify("dense:128", (shape){128, 1, 1}, EXCHANGE_FACTORS)->rows = 2;
  assert_int_equal(stage_route(schedule(), 0), ROUTE_FACTORS);
  specify("conv:2,k=3 dense:128", (shape){1, 10, 10}, EXCHANGE_FACTORS)->rows = 2;
  assert_string_equal(timetable(schedule()), "\nafter backward 0: allreduce gradient 0-1"
                                             "\nend: await gradient 0-1, update 0-1");
}

static void test_sharded_weights_arrive_as_forward_needs_them(void **state) {
  (void)state;
  specify(DEEP, flat, EXCHANGE_SHARDED);
  assert_string_equal(timetable(schedule()),
                      "\nbefore forward 0: allgather weights 0, allgather weights 1, allgather weights 2-3,"
                      " await weights 0"
                      "\nbefore forward 1: await weights 1"
                      "\nbefore forward 2: await weights 2-3"
                      "\nafter backward 2: reduce-scatter gradient 2-3"
                      "\nafter backward 1: reduce-scatter gradient 1"
                      "\nafter backward 0: reduce-scatter gradient 0"
                      "\nend: await gradient 2-3, update 2-3, await gradient 1, update 1,"
                      " await gradient 0, update 0");
  size_t padded = DEEP_FLOATS + 3 * PLACEMENT_GRAIN; /* the head's 81 grains become 84, for four shards */
  assert_int_equal(bytes_sent(schedule()), 2 * ring(padded * sizeof(float)));
  assert_int_equal(schedule()->moments, padded / RANKS);
}

static void test_what_forward_reads_in_fp32_travels_whole_beside_bf16_weights(void **state) {
  (void)state;
  static const struct {
    const char *net;
    size_t floats;
  } cases[] = {{DEEP, 3 * WIDTH + CLASSES},                 /* the biases */
               {"dense:10", (size_t)(WIDTH + 1) * CLASSES}, /* all of a tiny net */
               {"dense:512,bias=false", 0}};
  for (int i = 0; i < LENGTH(cases); i++) {
    specify(cases[i].net, flat, EXCHANGE_SHARDED)->precision = PRECISION_BF16;
    const exchange_schedule *s = schedule();
    size_t weights = ring(s->trained * sizeof(uint16_t)), gradient = ring(s->trained * sizeof(float));
    assert_int_equal(bytes_sent(s), weights + gradient + 2 * ring(cases[i].floats * sizeof(float)));
    for (const exchange_task *t = s->tasks; t < s->tasks + s->task_count; t++)
      if (t->transfer >= 0 && s->transfers[t->transfer].what == PAYLOAD_LOW_HALVES)
        assert_int_equal(t->time, time_before_forward(0));
  }
}

static void test_nothing_travels_alone_in_a_block_or_in_evaluation(void **state) {
  (void)state;
  specify(DEEP, flat, EXCHANGE_SHARDED)->ranks = NULL;
  assert_string_equal(timetable(schedule()), "");
  specify(DEEP, flat, EXCHANGE_SHARDED)->rows = 0;
  assert_string_equal(timetable(schedule()), "");
  specify(DEEP, flat, EXCHANGE_BLOCK);
  assert_string_equal(timetable(schedule()), "");
  the.spec.optimizer.clip = 1;
  assert_string_equal(timetable(schedule()), "\nend: clip, update 0-3");
}

static void test_frozen_parameters_stay_at_home(void **state) {
  (void)state;
  specify(DEEP, flat, EXCHANGE_ALLREDUCE);
  for (int i = 0; i < 4; i++) the.net.table[i].frozen = true;
  assert_string_equal(timetable(schedule()), "\nafter backward 2: allreduce gradient 2-3"
                                             "\nend: await gradient 2-3, update 2-3");
  assert_int_equal(bytes_sent(schedule()), 2 * ring((HIDDEN_FLOATS + HEAD_FLOATS) * sizeof(float)));
}

/* ---- What holds for every net ---- */

/* The index of the one such task, or -1. */
static int find_task(const exchange_schedule *s, exchange_verb verb, int b, int transfer) {
  int found = -1;
  for (int i = 0; i < s->task_count; i++) {
    if (s->tasks[i].verb != verb || s->tasks[i].bucket != b || s->tasks[i].transfer != transfer) continue;
    assert_int_equal(found, -1);
    found = i;
  }
  return found;
}

static void assert_parameters_lie_apart_in_their_buckets(const exchange_schedule *s) {
  size_t end = 0;
  for (int i = 0; i < the.spec.stage_count; i++) {
    const stage *owner = &the.spec.stages[i];
    for (int k = 0; k < owner->parameter_count; k++) {
      const placement *place = &the.places[owner->first_parameter + k];
      parameter_range all = s->buckets[s->bucket_of[i]].all;
      assert_true(place->offset >= end && place->offset >= all.first);
      end = place->offset + place->size;
      assert_true(end <= all.first + all.count);
    }
  }
}

static void assert_shards_tile_the_buckets(const exchange_schedule *s) {
  size_t end = 0, moments = 0;
  for (int i = s->bucket_count - 1; i >= 0; i--) {
    const bucket *b = &s->buckets[i];
    size_t shards = b->route == ROUTE_SHARDED ? (size_t)the.ranks.size : 1;
    assert_int_equal(b->all.first, end);
    assert_int_equal(b->own.count * shards, b->all.count);
    assert_int_equal(b->own.first, end + (size_t)the.ranks.rank % shards * b->own.count);
    assert_int_equal(b->own.count % PLACEMENT_GRAIN, 0);
    assert_int_equal(b->moments, moments);
    end += b->all.count, moments += b->own.count;
  }
  assert_int_equal(s->trained, end);
  assert_int_equal(s->moments, moments);
}

static void assert_nothing_is_used_before_it_arrives(const exchange_schedule *s) {
  for (int i = 1; i < s->task_count; i++) assert_true(s->tasks[i - 1].time <= s->tasks[i].time);
  for (int i = 0; i < s->transfer_count; i++) {
    const exchange_transfer *t = &s->transfers[i];
    int sent = find_task(s, TASK_SEND, t->bucket, i), arrived = find_task(s, TASK_AWAIT, t->bucket, i);
    int lowest = s->buckets[t->bucket].lowest;
    assert_true(0 <= sent && sent < arrived);
    if (task_shares_weights(s, &s->tasks[sent])) {
      assert_true(s->tasks[arrived].time <= time_before_forward(lowest));
      continue;
    }
    assert_int_equal(s->tasks[sent].time, t->what == PAYLOAD_X ? time_before_forward(lowest)
                                                               : time_after_backward(&the.spec, lowest));
    assert_true(arrived <
                find_task(s, t->what == PAYLOAD_GRADIENT ? TASK_UPDATE : TASK_WGRAD, t->bucket, -1));
  }
}

static void assert_each_bucket_is_updated_once(const exchange_schedule *s) {
  int clip = find_task(s, TASK_CLIP, -1, -1);
  assert_int_equal(clip >= 0, the.spec.optimizer.clip > 0);
  for (int b = 0; b < s->bucket_count; b++) {
    int update = find_task(s, TASK_UPDATE, b, -1);
    assert_int_equal(update < 0, update_is_fused(&the.spec, s, s->buckets[b].lowest));
    if (clip >= 0) assert_true(find_task(s, TASK_WGRAD, b, -1) < clip && clip < update);
  }
}

/* Ranks that start different collectives hang. */
static void check_every_rank(void) {
  char *first = strdup(timetable(schedule()));
  size_t bytes = bytes_sent(&the.schedule);
  for (the.ranks.rank = 0; the.ranks.rank < the.ranks.size; the.ranks.rank++) {
    const exchange_schedule *s = schedule();
    assert_string_equal(timetable(s), first);
    assert_int_equal(bytes_sent(s), bytes);
    assert_parameters_lie_apart_in_their_buckets(s);
    assert_shards_tile_the_buckets(s);
    assert_nothing_is_used_before_it_arrives(s);
    assert_each_bucket_is_updated_once(s);
  }
  free(first);
}

static void test_every_schedule_is_sound(void **state) {
  (void)state;
  static const char *const nets[] = {
      DEEP,
      "dense:3",
      "maxpool:2 conv:7,k=3 relu avgpool:2 dense:701,bias=false gelu dense:333 dropout:0.1 dense:5",
      "conv:9,k=1 residual( conv:200,k=3,pad=1 relu residual( conv:200,k=3,pad=1 ) | conv:200,k=1 ) dense:77",
      "dense:600 residual( dense:600 silu dense:600 ) residual( dense:600 ) tanh dense:1",
  };
  for (int i = 0; i < LENGTH(nets); i++)
    for (exchange_kind exchange = EXCHANGE_ALLREDUCE; exchange <= EXCHANGE_SHARDED; exchange++)
      for (int ranks = 2; ranks <= 7; ranks++)
        for (int variant = 0; variant < 4; variant++) {
          plan_spec *spec = specify(nets[i], (shape){3, 14, 14}, exchange);
          spec->optimizer.clip = (float)(variant % 2);
          spec->precision = variant / 2 ? PRECISION_BF16 : PRECISION_FP32;
          the.ranks.size = ranks;
          check_every_rank();
        }
}

static void test_a_deep_net_has_few_buckets(void **state) {
  (void)state;
  char text[NET_TEXT_BYTES], *end = text;
  for (int i = 0; i < 100; i++) end = stpcpy(end, "dense:512 ");
  specify(text, flat, EXCHANGE_ALLREDUCE);
  assert_int_equal(schedule()->bucket_count, 8);
}

/* ---- The CPU backend, as rank 0 of ranks that add nothing ---- */

enum { DEEP_BUCKETS = 3 };

typedef struct {
  int started, started_at_first_wait; /* in this launch */
  size_t bytes;
  const float *last_bucket; /* where it was in the launch before */
  float last_bucket_at_first_start[WIDTH];
} spy;

static dt_status spy_start(void *context, const collective *call, backend_stream *stream,
                           collective_ticket *ticket) {
  (void)stream;
  spy *s = context;
  *ticket = (collective_ticket)s->started++;
  s->bytes += collective_bytes_sent(call, RANKS);
  if (s->started == 1 && s->last_bucket)
    memcpy(s->last_bucket_at_first_start, s->last_bucket, sizeof s->last_bucket_at_first_start);
  if (s->started == DEEP_BUCKETS) s->last_bucket = call->values;
  return DT_OK;
}

static dt_status spy_wait(void *context, collective_ticket ticket) {
  (void)ticket;
  spy *s = context;
  if (!s->started_at_first_wait) s->started_at_first_wait = s->started;
  return DT_OK;
}

/* Launches one step of DEEP at a time, and leaves in `s` what the last sent. Returns plan_wire_bytes. */
static size_t watch_steps(exchange_kind exchange, int count, spy *s, void (*check)(const spy *)) {
  static float weights[DEEP_FLOATS], frames[ROWS][WIDTH], targets[ROWS][CLASSES];
  row_descriptor rows[ROWS];
  for (int row = 0; row < ROWS; row++) {
    rows[row] = (row_descriptor){row, row, row, row};
    for (int c = 0; c < WIDTH; c++) frames[row][c] = (float)((row + 3 * c) % 7 - 3);
  }
  plan_spec *spec = specify(DEEP, flat, exchange);
  the.ranks = (communicator){.context = s, .start = spy_start, .wait = spy_wait, .size = RANKS};
  net_initialize(&the.net, 1, 1, 0, weights);
  backend_device *device;
  backend_plan *plan;
  OK(backend_cpu()->device_open(0, 1, &device));
  OK(plan_create(device, spec, &plan));
  OK(plan_import(plan, PART_WEIGHTS, weights));
  for (int step = 0; step < count; step++) {
    *s = (spy){.last_bucket = s->last_bucket};
    OK(plan_launch(plan, &(slab){frames, targets, rows, DT_F32, DT_F32},
                   &(step_args){.rows = ROWS, .row_weight = 1.0f / ROWS, .lr = 0.1f}, 1,
                   (float[LAUNCH_VOTES]){0}));
    OK(plan_collect(plan, &(launch_record){0}));
  }
  if (check) check(s);
  size_t bytes;
  OK(plan_wire_bytes(plan, exchange, &bytes));
  plan_destroy(plan);
  backend_cpu()->device_close(device);
  return bytes;
}

static void assert_backward_went_on(const spy *s) {
  assert_int_equal(s->started_at_first_wait, DEEP_BUCKETS);
  assert_memory_not_equal(s->last_bucket_at_first_start, s->last_bucket,
                          sizeof s->last_bucket_at_first_start);
}

/* With no clock: the first layer's gradient is written after the first bucket has left, and before any wait.
 */
static void test_the_cpu_overlaps_the_exchange_with_backward(void **state) {
  (void)state;
  watch_steps(EXCHANGE_ALLREDUCE, 2, &(spy){0}, assert_backward_went_on);
}

static void test_the_cpu_sends_the_bytes_that_its_plan_reports(void **state) {
  (void)state;
  for (exchange_kind exchange = EXCHANGE_ALLREDUCE; exchange <= EXCHANGE_SHARDED; exchange++) {
    spy s = {0};
    size_t reported = watch_steps(exchange, 1, &s, NULL);
    assert_int_equal(s.bytes, reported + 2 * ring(sizeof(launch_record)));
    assert_int_equal(reported == 0, exchange == EXCHANGE_BLOCK);
  }
}

int main(void) {
  const struct CMUnitTest tests[] = {
      cmocka_unit_test(test_allreduce_sends_each_bucket_as_backward_passes_it),
      cmocka_unit_test(test_clipping_holds_every_update_back),
      cmocka_unit_test(test_factors_travel_in_place_of_a_large_gradient),
      cmocka_unit_test(test_factors_are_taken_only_while_they_are_smaller),
      cmocka_unit_test(test_a_tiny_net_that_needs_an_allreduce_takes_no_factors),
      cmocka_unit_test(test_sharded_weights_arrive_as_forward_needs_them),
      cmocka_unit_test(test_what_forward_reads_in_fp32_travels_whole_beside_bf16_weights),
      cmocka_unit_test(test_nothing_travels_alone_in_a_block_or_in_evaluation),
      cmocka_unit_test(test_frozen_parameters_stay_at_home),
      cmocka_unit_test(test_every_schedule_is_sound),
      cmocka_unit_test(test_a_deep_net_has_few_buckets),
      cmocka_unit_test(test_the_cpu_overlaps_the_exchange_with_backward),
      cmocka_unit_test(test_the_cpu_sends_the_bytes_that_its_plan_reports),
  };
  int failed = cmocka_run_group_tests(tests, NULL, NULL);
  exchange_schedule_free(&the.schedule);
  return failed;
}
