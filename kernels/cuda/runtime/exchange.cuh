/* The tasks of kernels/exchange.h on a GPU, and the order between its streams. */
#pragma once

#include "kernels/cuda/plan.cuh"

/* Takes the exchange's memory, and then its streams and events. */
void exchange_allocate(Plan &plan);
dt_status exchange_create_streams(Plan &plan);
void exchange_destroy_streams(Plan &plan);

/* Changes `stream` from the main one to the stage's side stream, which then follows it: no other stage needs
 * a wgrad's result. On one rank the side streams are left running, and the next gather takes the rest of the
 * GPU. So `stream` stays as it is for a stage that reads the gathered rows, and for the lowest, which has
 * nothing left to hide behind. */
dt_status fork_for_wgrad(Plan &plan, int stage, Stream &stream);

/* Holds later work on `main` until the side streams are done. */
dt_status join_side_streams(Plan &plan, const Stream &main);

/* Queues a kernel that writes %globaltimer. */
dt_status record_timestamp(const Stream &stream, unsigned long long *stamp);

/* Runs a collective on floats, on the plan's main stream. With one rank it does nothing. Collective. */
dt_status run_collective(Plan &plan, collective_kind kind, void *floats, size_t count);

/* Takes the place of wgrad in backward, for a stage that clips by Grams. */
dt_status find_gram_norms(const Context &context, int stage);

/* Goes through one step's tasks. Collective. */
class Exchange {
public:
  /* The first step of a launch has the weights already. */
  Exchange(const Context &context, Timestamps *timestamps, bool has_weights)
      : step(context), plan(context.plan), timestamps(timestamps), has_weights(has_weights) {}

  /* Queues the tasks up to those of `time`. */
  dt_status run_until(int time);
  /* Queues those that share the weights, and no others. */
  dt_status share_weights();

  /* For the next kernels on the main stream. After a wait for a collective they are launched without PDL, as
   * they would hold an SM meanwhile. While one is in flight they leave it room. */
  Context next();

private:
  dt_status run(const exchange_task &task);
  Context context_for(const exchange_task &task);
  dt_status send(int index);
  dt_status await(int index, const Stream &stream);
  dt_status clip();
  dt_status update(const Context &context, int bucket);

  const Context &step;
  Plan &plan;
  Timestamps *timestamps;
  bool has_weights;
  int next_task = 0, transfers_in_flight = 0;
  bool has_sent_gradient = false, main_has_waited = false;
};
