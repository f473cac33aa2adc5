#include "kernels/exchange.h"

#include "base/memory.h"

#include <stdlib.h>

/* Few buckets, none small: a collective costs tens of microseconds whatever its size. */
enum { MOST_BUCKETS = 8, LEAST_BUCKET_FLOATS = 1 << 17, TINY_NET_FLOATS = 1 << 15 };

typedef struct {
  const plan_spec *spec;
  const stage_links *links;
  placement *places;
  exchange_schedule *schedule;
} scheduler;

static size_t round_up(size_t count, size_t grain) { return (count + grain - 1) / grain * grain; }

static dt_type operand_type(const plan_spec *spec) {
  return spec->precision == PRECISION_BF16 ? DT_BF16 : DT_F32;
}

/* ---- Buckets ---- */

static size_t trained_floats(const scheduler *self, int index) {
  const stage *s = &self->spec->stages[index];
  size_t floats = 0;
  for (int i = s->first_parameter; i < s->first_parameter + s->parameter_count; i++)
    if (parameter_is_trained(&self->spec->parameters[i])) floats += self->places[i].size;
  return round_up(floats, PLACEMENT_GRAIN);
}

static bool factors_are_smaller(const plan_spec *spec, const stage *s) {
  double in = shape_units(s->in), out = s->out.channels, rows = (double)spec->rows * spec->ranks->size;
  if (spec->gather.is_sequence) return false; /* each frame would be a row of them */
  return s->kind == STAGE_DENSE && rows * (in + out) * (double)type_bytes(operand_type(spec)) <
                                       in * out * (double)type_bytes(spec->wire);
}

/* A tiny net's allreduce is all latency. If it needs one anyway, factors would only add collectives. */
static bool takes_factors(const scheduler *self, const stage *s) {
  for (int i = 0; i < self->spec->stage_count && self->schedule->is_tiny; i++)
    if (self->links[i].is_trained && self->spec->stages[i].kind != STAGE_DENSE) return false;
  return factors_are_smaller(self->spec, s);
}

static bucket_route choose_route(const scheduler *self, const stage *s) {
  const plan_spec *spec = self->spec;
  if (!spec->ranks || !plan_trains(spec)) return ROUTE_LOCAL;
  switch (spec->exchange) {
  case EXCHANGE_ALLREDUCE: return ROUTE_ALLREDUCE;
  case EXCHANGE_BLOCK: return ROUTE_LOCAL;
  case EXCHANGE_FACTORS: return takes_factors(self, s) ? ROUTE_FACTORS : ROUTE_ALLREDUCE;
  case EXCHANGE_SHARDED: return ROUTE_SHARDED;
  }
  __builtin_unreachable();
}

/* From the top down, a trained stage joins the bucket above it while that is small and goes the same way. */
static void cut_buckets(const scheduler *self) {
  exchange_schedule *schedule = self->schedule;
  size_t total = 0, held = 0;
  for (int i = 0; i < self->spec->stage_count; i++) total += trained_floats(self, i);
  size_t least = total / MOST_BUCKETS < LEAST_BUCKET_FLOATS ? LEAST_BUCKET_FLOATS : total / MOST_BUCKETS + 1;
  schedule->is_tiny = total <= TINY_NET_FLOATS;

  bucket *open = NULL;
  for (int i = self->spec->stage_count - 1; i >= 0; i--) {
    schedule->bucket_of[i] = -1;
    if (!self->links[i].is_trained) continue;
    bucket_route route = choose_route(self, &self->spec->stages[i]);
    if (!open || open->route != route || route == ROUTE_FACTORS || (route != ROUTE_LOCAL && held >= least)) {
      int highest = open ? open->lowest - 1 : self->spec->stage_count - 1;
      open = &schedule->buckets[schedule->bucket_count++];
      *open = (bucket){.highest = highest, .route = route};
      held = 0;
    }
    open->lowest = i;
    held += trained_floats(self, i);
  }
  for (int b = 0; b < schedule->bucket_count; b++)
    for (int i = schedule->buckets[b].lowest; i <= schedule->buckets[b].highest; i++)
      schedule->bucket_of[i] = b;
}

/* Puts the bucket's parameters after those placed so far. */
static void place_bucket(const scheduler *self, bucket *b) {
  exchange_schedule *schedule = self->schedule;
  size_t end = schedule->trained;
  for (const stage *s = &self->spec->stages[b->lowest]; s <= &self->spec->stages[b->highest]; s++) {
    end = round_up(end, PLACEMENT_GRAIN);
    for (int i = s->first_parameter; i < s->first_parameter + s->parameter_count; i++)
      if (parameter_is_trained(&self->spec->parameters[i]))
        self->places[i].offset = end, end += self->places[i].size;
  }
  bool is_sharded = b->route == ROUTE_SHARDED;
  size_t shards = is_sharded ? (size_t)self->spec->ranks->size : 1,
         mine = is_sharded ? (size_t)self->spec->ranks->rank : 0;
  b->all = (parameter_range){schedule->trained, round_up(end - schedule->trained, shards * PLACEMENT_GRAIN)};
  b->own = (parameter_range){b->all.first + b->all.count / shards * mine, b->all.count / shards};
  b->moments = schedule->moments;
  schedule->trained += b->all.count;
  schedule->moments += b->own.count;
}

/* ---- Tasks ---- */

static collective collective_for(const scheduler *self, payload what, const bucket *b) {
  const plan_spec *spec = self->spec;
  const placement *matrix = &self->places[spec->stages[b->lowest].first_parameter];
  size_t rows = (size_t)spec->rows * (size_t)spec->ranks->size, whole = 0;
  switch (what) {
  case PAYLOAD_GRADIENT:
    return (collective){b->route == ROUTE_SHARDED ? COLLECTIVE_REDUCE_SCATTER : COLLECTIVE_ALLREDUCE, NULL,
                        b->all.count, spec->wire};
  case PAYLOAD_X:
    return (collective){COLLECTIVE_ALLGATHER, NULL, rows * (size_t)matrix->pitch, operand_type(spec)};
  case PAYLOAD_DY:
    return (collective){COLLECTIVE_ALLGATHER, NULL, rows * (size_t)matrix->rows, operand_type(spec)};
  case PAYLOAD_WEIGHTS: return (collective){COLLECTIVE_ALLGATHER, NULL, b->all.count, operand_type(spec)};
  case PAYLOAD_LOW_HALVES:
    for (int i = 0; i < spec->parameter_count; i++)
      if (parameter_is_read_whole(self->schedule, &spec->parameters[i])) whole += self->places[i].size;
    return (collective){COLLECTIVE_ALLREDUCE, NULL, whole, DT_F32};
  }
  __builtin_unreachable();
}

/* After the others of its time. */
static void add_task(exchange_schedule *schedule, exchange_task task) {
  int at = schedule->task_count++;
  for (; at > 0 && schedule->tasks[at - 1].time > task.time; at--)
    schedule->tasks[at] = schedule->tasks[at - 1];
  schedule->tasks[at] = task;
}

/* Returns the transfer. */
static int send(const scheduler *self, int time, payload what, int b) {
  exchange_schedule *schedule = self->schedule;
  int index = schedule->transfer_count++;
  schedule->transfers[index] =
      (exchange_transfer){what, b, collective_for(self, what, &schedule->buckets[b])};
  add_task(schedule, (exchange_task){time, TASK_SEND, b, index});
  return index;
}

static void await(exchange_schedule *schedule, int time, int index) {
  add_task(schedule, (exchange_task){time, TASK_AWAIT, schedule->transfers[index].bucket, index});
}

/* All leave at once, in the order in which forward needs them. */
static void schedule_weights(const scheduler *self) {
  exchange_schedule *schedule = self->schedule;
  int first = schedule->transfer_count, lowest = schedule->bucket_count - 1;
  if (self->spec->precision == PRECISION_BF16 &&
      collective_for(self, PAYLOAD_LOW_HALVES, schedule->buckets).count > 0)
    send(self, time_before_forward(0), PAYLOAD_LOW_HALVES, lowest);
  for (int b = lowest; b >= 0; b--) send(self, time_before_forward(0), PAYLOAD_WEIGHTS, b);
  for (int i = first; i < schedule->transfer_count; i++)
    await(schedule, time_before_forward(schedule->buckets[schedule->transfers[i].bucket].lowest), i);
}

/* A bucket leaves once its lowest stage's dgrad has read the weights, so it may be applied as it arrives. */
static void schedule_bucket(const scheduler *self, int b) {
  exchange_schedule *schedule = self->schedule;
  int lowest = schedule->buckets[b].lowest;
  int passed = time_after_backward(self->spec, lowest), end = time_of_step_end(self->spec);
  switch (schedule->buckets[b].route) {
  case ROUTE_LOCAL: return;
  case ROUTE_FACTORS:
    await(schedule, end, send(self, time_before_forward(lowest), PAYLOAD_X, b));
    await(schedule, end, send(self, passed, PAYLOAD_DY, b));
    add_task(schedule, (exchange_task){end, TASK_WGRAD, b, -1});
    return;
  case ROUTE_ALLREDUCE:
  case ROUTE_SHARDED:
    await(schedule, end, send(self, passed, PAYLOAD_GRADIENT, b));
    if (self->spec->optimizer.clip == 0) add_task(schedule, (exchange_task){end, TASK_UPDATE, b, -1});
    return;
  }
}

static void schedule_tasks(const scheduler *self) {
  exchange_schedule *schedule = self->schedule;
  int end = time_of_step_end(self->spec);
  if (schedule_is_sharded(schedule)) schedule_weights(self);
  for (int b = 0; b < schedule->bucket_count; b++) schedule_bucket(self, b);
  if (self->spec->optimizer.clip == 0) return;
  add_task(schedule, (exchange_task){end, TASK_CLIP, -1, -1});
  for (int b = 0; b < schedule->bucket_count; b++)
    add_task(schedule, (exchange_task){end, TASK_UPDATE, b, -1});
}

dt_status exchange_schedule_create(const plan_spec *spec, const stage_links *links, placement *places,
                                   exchange_schedule *schedule) {
  size_t stages = (size_t)spec->stage_count, transfers = 2 * stages + 1;
  *schedule = (exchange_schedule){0};
  DT_TRY(DT_NEW(schedule->buckets, stages));
  DT_TRY(DT_NEW(schedule->bucket_of, stages));
  DT_TRY(DT_NEW(schedule->transfers, transfers));
  DT_TRY(DT_NEW(schedule->tasks, 2 * transfers + 2 * stages + 1));
  scheduler self = {spec, links, places, schedule};
  cut_buckets(&self);
  for (int b = schedule->bucket_count - 1; b >= 0; b--) place_bucket(&self, &schedule->buckets[b]);
  if (plan_trains(spec)) schedule_tasks(&self);
  return DT_OK;
}

void exchange_schedule_free(exchange_schedule *schedule) {
  free(schedule->buckets);
  free(schedule->bucket_of);
  free(schedule->transfers);
  free(schedule->tasks);
}
