/* An exchange inside one process. While a sum is under way its values are NaN, so a plan that reads them too
 * early, or starts the sum too early, cannot pass. */
#include "base/bf16.h"
#include "tests/ops/harness.h"

#include <stdlib.h>
#include <string.h>

static dt_status start(void *context, void *values, size_t count, dt_type type, backend_stream *stream) {
  fake_exchange *fake = context;
  fake->history = fake->history * 1000003 + count;
  fake->halves += type == DT_BF16 ? count : 0;
  if (fake->exchange.capturable) return DT_OK;
  if (fake->started - fake->finished == EXCHANGE_MAX_STARTED)
    return DT_FAIL(DT_FAILED, "too many sums at once");
  size_t bytes = count * type_bytes(type);
  char *copy = test_zeroed(2, bytes), *poison = memset(copy + bytes, 0xFF, bytes);
  fake->sums[fake->started++ % EXCHANGE_MAX_STARTED] =
      (struct pending_sum){values, copy, count, type, stream};
  DT_TRY(fake->device->ops->copy(fake->device, copy, values, bytes, stream));
  return fake->device->ops->copy(fake->device, values, poison, bytes, stream);
}

static dt_status finish(void *context) {
  fake_exchange *fake = context;
  if (fake->exchange.capturable) return DT_OK;
  if (fake->finished == fake->started) return DT_FAIL(DT_FAILED, "there is no sum to finish");
  struct pending_sum sum = fake->sums[fake->finished++ % EXCHANGE_MAX_STARTED];
  float *floats = sum.copy;
  uint16_t *halves = sum.copy;
  for (size_t i = 0; i < sum.count; i++) {
    if (sum.type == DT_BF16)
      halves[i] = bf16_from_float(bf16_to_float(halves[i]) * fake->factor);
    else
      floats[i] *= fake->factor;
  }
  dt_status status = fake->device->ops->copy(fake->device, sum.values, sum.copy,
                                             sum.count * type_bytes(sum.type), sum.stream);
  free(sum.copy);
  return status;
}

void fake_exchange_init(fake_exchange *fake, backend_device *device, exchange_kind kind) {
  bool eager = kind == EXCHANGE_EAGER;
  *fake = (fake_exchange){{fake, start, finish, !eager, eager ? 2 : 1}, device, .factor = eager ? 1.5f : 1};
}
