/* What a rank trains on: its device, and the way to the other ranks. */
#pragma once

#include "src/config/config.h"

typedef struct {
  comm *ranks;
  int rank, size; /* 0 and 1, with no exchange, make a trainer work alone within a larger job */
  backend_device *device;
  const communicator *exchange; /* NULL for one rank */
  precision precision;          /* the one asked for if the device has it, else fp32 */
  bool general_path;            /* as in plan_spec */
  int threads;
} hardware;

/* Reads device, threads, comm, precision and rank_timeout. Close it even on failure. Collective. */
dt_status hardware_open(const config *settings, comm *ranks, hardware *hw);

/* After every trainer on it is destroyed. */
void hardware_close(hardware *hw);

/* The start-up line: device, precision, ranks and transport. */
void hardware_log(const hardware *hw, const config *settings);

/* As the key spells it. */
const char *precision_name(precision p);
