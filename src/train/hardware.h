/* What a rank trains on: its device, and the way to the other ranks. */
#pragma once

#include "comm/comm.h"

typedef struct {
  device_choice device;
  int threads; /* 0 for a fair share of the node's cores */
  transport_choice transport;
  precision precision;
  bool general_path;   /* as in plan_spec */
  double rank_timeout; /* seconds */
} hardware_options;

typedef struct {
  hardware_options asked;
  comm *ranks;
  int rank, size; /* 0 and 1, with no exchange, make a trainer work alone within a larger job */
  backend_device *device;
  const communicator *exchange; /* NULL for one rank */
  precision precision;          /* the one asked for if the device has it, else fp32 */
  int threads;
} hardware;

/* Close it even on failure. Collective. */
dt_status hardware_open(hardware_options options, comm *ranks, hardware *hw);

/* After every trainer on it is destroyed. */
void hardware_close(hardware *hw);

/* The start-up line: device, precision, ranks and transport. */
void hardware_log(const hardware *hw, exchange_kind exchange, dt_type wire);

/* As the keys spell them. */
const char *precision_name(precision p);
const char *exchange_name(exchange_kind exchange);
