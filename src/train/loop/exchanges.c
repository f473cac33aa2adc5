#include "src/train/loop/exchanges.h"

#include "base/log.h"

#include <stdio.h>

dt_status exchanges_compare_keys(const train_job *job) {
  const train_options *options = &job->options;
  char text[128];
  snprintf(text, sizeof text, "exchange=%s\nsync_every=%d\nwire=%s", exchange_name(options->exchange),
           options->exchange == EXCHANGE_BLOCK ? options->sync_every : 0,
           options->wire == DT_BF16 ? "bf16" : "fp32");
  return comm_compare(job->hardware->ranks, "settings", text);
}

dt_status exchanges_compare_kernels(const hardware *hw, const backend_plan *plan) {
  const char *what = "devices or kernels (exchange=factors needs one kind; allreduce and sharded do not)";
  if (!hw->device->is_host) DT_TRY(comm_compare(hw->ranks, what, hw->device->name));
  DT_TRY(comm_compare(hw->ranks, what, plan_describe(plan)));
  return comm_compare(hw->ranks, what, hw->device->libraries);
}

dt_status exchanges_advise_on_bytes(const backend_plan *plan, exchange_kind chosen) {
  static const exchange_kind exact[] = {EXCHANGE_ALLREDUCE, EXCHANGE_FACTORS, EXCHANGE_SHARDED};
  size_t sent = 0, least = SIZE_MAX;
  exchange_kind leanest = chosen;
  for (size_t i = 0; i < sizeof exact / sizeof *exact; i++) {
    size_t bytes = 0;
    DT_TRY(plan_wire_bytes(plan, exact[i], &bytes));
    if (exact[i] == chosen) sent = bytes;
    if (bytes < least) least = bytes, leanest = exact[i];
  }
  if (2 * least < sent)
    log_info(
        "a rank sends %.3g MB a step; exchange=%s would send %.3g MB, for the same result up to rounding",
        (double)sent / 1e6, exchange_name(leanest), (double)least / 1e6);
  return DT_OK;
}

void exchanges_advise_on_time(const train_job *job, train_times times) {
  const train_options *options = &job->options;
  bool could_narrow = options->wire == DT_F32 && options->exchange != EXCHANGE_FACTORS;
  log_warning("the ranks spend %.0f%% of their time exchanging, more than computing. %s%s",
              100 * times.exposed / (times.compute + times.exposed),
              job->folder ? "Use fewer ranks. Or in a new run, " : "Use fewer ranks, or ",
              options->exchange == EXCHANGE_BLOCK ? "raise sync_every."
              : could_narrow                      ? "set exchange=block or wire=bf16, or raise bunch."
                                                  : "set exchange=block, or raise bunch.");
}
