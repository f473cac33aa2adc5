#include "src/train/hardware.h"

#include "base/log.h"

#include <stdio.h>

dt_status hardware_open(hardware_options options, comm *ranks, hardware *hw) {
  *hw = (hardware){.asked = options, .ranks = ranks, .rank = comm_rank(ranks), .size = comm_size(ranks)};
  comm_set_timeout(ranks, options.rank_timeout);
  DT_TRY(comm_open_device(ranks, options.device, options.threads, &hw->device));
  hw->threads = hw->device->threads;
  hw->precision = hw->device->has_tensor_formats ? options.precision : PRECISION_FP32;
  DT_TRY(comm_compare(ranks, "precision (some GPUs have only fp32)", precision_name(hw->precision)));
  DT_TRY(comm_compare(ranks, "settings", options.general_path ? "fast_paths=false" : "fast_paths=true"));
  return comm_open_exchange(ranks, options.transport, hw->device, &hw->exchange);
}

void hardware_close(hardware *hw) {
  if (!hw->device) return;
  comm_close_exchange(hw->ranks);
  hw->device->ops->device_close(hw->device);
  hw->device = NULL;
}

void hardware_log(const hardware *hw, exchange_kind exchange, dt_type wire) {
  char instead[48] = "", ranks[160] = "1 rank";
  if (hw->precision != hw->asked.precision)
    snprintf(instead, sizeof instead, " (this device has no %s)", precision_name(hw->asked.precision));
  if (hw->size > 1)
    snprintf(ranks, sizeof ranks, "%d ranks, %s over %s%s", hw->size,
             exchange == EXCHANGE_BLOCK ? "block momentum" : exchange_name(exchange),
             comm_exchange_name(hw->ranks), wire == DT_BF16 && exchange != EXCHANGE_BLOCK ? " in bf16" : "");
  log_info("device %s: %s; precision %s%s; %s", hw->device->ops->name, hw->device->name,
           precision_name(hw->precision), instead, ranks);
}

const char *precision_name(precision p) {
  return p == PRECISION_BF16 ? "bf16" : p == PRECISION_TF32 ? "tf32" : "fp32";
}

const char *exchange_name(exchange_kind exchange) {
  switch (exchange) {
  case EXCHANGE_ALLREDUCE: return "allreduce";
  case EXCHANGE_BLOCK: return "block";
  case EXCHANGE_FACTORS: return "factors";
  case EXCHANGE_SHARDED: return "sharded";
  }
  __builtin_unreachable();
}
