/* A communicator for a lone plan. While a sum is under way its values are NaN, so a plan that reads them too
 * early, or starts the sum too early, cannot pass. */
#include "base/bf16.h"
#include "tests/ops/harness.h"

#include <stdlib.h>
#include <string.h>

dt_status pending_take(backend_device *device, const collective *call, int rank, int ranks,
                       backend_stream *stream, pending_collective *pending) {
  size_t bytes = call->count * type_bytes(call->type), share = bytes / (size_t)ranks,
         own = share * (size_t)rank;
  char *copy = malloc(2 * bytes + 1);
  if (!copy) return DT_FAIL(DT_FAILED, "out of memory");
  *pending = (pending_collective){*call, stream, copy};
  DT_TRY(device->ops->copy(device, copy, call->values, bytes, stream));
  char *poison = memset(copy + bytes, 0xFF, bytes);
  if (call->kind == COLLECTIVE_ALLGATHER) memcpy(poison + own, copy + own, share);
  return device->ops->copy(device, call->values, poison, bytes, stream);
}

float pending_value(const pending_collective *pending, size_t i) {
  return pending->call.type == DT_BF16 ? bf16_to_float(((const uint16_t *)pending->given)[i])
                                       : ((const float *)pending->given)[i];
}

void pending_set_result(const pending_collective *pending, size_t i, float value) {
  if (pending->call.type == DT_BF16)
    ((uint16_t *)pending->given)[pending->call.count + i] = bf16_from_float(value);
  else
    ((float *)pending->given)[pending->call.count + i] = value;
}

dt_status pending_deliver(backend_device *device, const pending_collective *pending) {
  size_t bytes = pending->call.count * type_bytes(pending->call.type);
  return device->ops->copy(device, pending->call.values, (char *)pending->given + bytes, bytes,
                           pending->stream);
}

static dt_status start(void *context, const collective *call, backend_stream *stream,
                       collective_ticket *ticket) {
  fake_exchange *fake = context;
  fake->history = fake->history * 1000003 + call->count;
  fake->halves += call->type == DT_BF16 && call->kind != COLLECTIVE_ALLGATHER ? call->count : 0;
  if (fake->ranks.capturable) return DT_OK;
  if (call->kind == COLLECTIVE_REDUCE_SCATTER) return DT_FAIL(DT_FAILED, "a pretended rank has no shard");
  *ticket = (collective_ticket)fake->started++;
  return pending_take(fake->device, call, 0, 2, stream, &fake->pending[*ticket % MOST_PENDING]);
}

static dt_status wait_for(void *context, collective_ticket ticket) {
  fake_exchange *fake = context;
  if (fake->ranks.capturable) return DT_OK;
  pending_collective *sum = &fake->pending[ticket % MOST_PENDING];
  for (size_t i = 0; i < sum->call.count; i++)
    pending_set_result(sum, i,
                       sum->call.kind == COLLECTIVE_ALLGATHER ? pending_value(sum, i % (sum->call.count / 2))
                                                              : pending_value(sum, i) * fake->factor);
  dt_status status = pending_deliver(fake->device, sum);
  free(sum->given);
  fake->finished++;
  return status;
}

void fake_exchange_init(fake_exchange *fake, backend_device *device, fake_kind kind) {
  bool eager = kind == FAKE_EAGER;
  *fake =
      (fake_exchange){{fake, start, wait_for, !eager, 0, eager ? 2 : 1}, device, .factor = eager ? 1.5f : 1};
}
