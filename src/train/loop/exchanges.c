#include "src/train/loop/exchanges.h"

#include "base/log.h"
#include "src/train/loop/trainer.h"

#include <stdio.h>

dt_status exchanges_compare_keys(const trainer *t) {
  char text[128];
  snprintf(text, sizeof text, "exchange=%s\nsync_every=%d\nwire=%s", exchange_name(t->exchange),
           t->sync_every, t->job.options.wire == DT_BF16 ? "bf16" : "fp32");
  return comm_compare(t->job.hardware->ranks, "settings", text);
}

dt_status exchanges_compare_kernels(const trainer *t) {
  const char *what = "devices or kernels (exchange=factors needs one kind; allreduce and sharded do not)";
  const hardware *hw = t->job.hardware;
  if (!hw->device->is_host) DT_TRY(comm_compare(hw->ranks, what, hw->device->name));
  DT_TRY(comm_compare(hw->ranks, what, plan_describe(t->plan)));
  return comm_compare(hw->ranks, what, hw->device->libraries);
}

dt_status trainer_wire_bytes(const trainer *t, size_t *bytes) {
  if (t->exchange != EXCHANGE_BLOCK) return plan_wire_bytes(t->plan, t->exchange, bytes);
  size_t arrays = (size_t)__builtin_popcount(t->parts & ~(1u << PART_BLOCK_DELTA));
  collective average = {COLLECTIVE_ALLREDUCE, NULL, arrays * t->job.model->net.parameters, DT_F32};
  *bytes = collective_bytes_sent(&average, t->job.hardware->size) / (size_t)t->sync_every;
  return DT_OK;
}

dt_status exchanges_advise_on_bytes(trainer *t) {
  static const exchange_kind exact[] = {EXCHANGE_ALLREDUCE, EXCHANGE_FACTORS, EXCHANGE_SHARDED};
  if (t->weighed || t->job.quiet || t->job.hardware->size == 1 || t->exchange == EXCHANGE_BLOCK) return DT_OK;
  t->weighed = true;
  size_t sent = 0, least = SIZE_MAX;
  exchange_kind leanest = t->exchange;
  for (size_t i = 0; i < sizeof exact / sizeof *exact; i++) {
    size_t bytes = 0;
    DT_TRY(plan_wire_bytes(t->plan, exact[i], &bytes));
    if (exact[i] == t->exchange) sent = bytes;
    if (bytes < least) least = bytes, leanest = exact[i];
  }
  if (2 * least < sent)
    log_info(
        "a rank sends %.3g MB a step; exchange=%s would send %.3g MB, for the same result up to rounding",
        (double)sent / 1e6, exchange_name(leanest), (double)least / 1e6);
  return DT_OK;
}

void exchanges_advise_on_time(trainer *t) {
  double total = t->times.compute + t->times.exposed;
  bool is_measured = total > 2 || t->launcher.timed_steps >= 50;
  if (t->advised || t->job.quiet || !is_measured || t->times.exposed <= t->times.compute) return;
  t->advised = true;
  progress_clear(&t->bar);
  bool could_narrow = t->job.options.wire == DT_F32 && t->exchange != EXCHANGE_FACTORS;
  log_warning("the ranks spend %.0f%% of their time exchanging, more than computing. %s%s",
              100 * t->times.exposed / total,
              t->job.folder ? "Use fewer ranks. Or in a new run, " : "Use fewer ranks, or ",
              t->sync_every > 0 ? "raise sync_every."
              : could_narrow    ? "set exchange=block or wire=bf16, or raise bunch."
                                : "set exchange=block, or raise bunch.");
}
