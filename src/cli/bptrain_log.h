/* BPtrain's log file. Scripts search it, so its lines are kept letter for letter. */
#pragma once

#include "src/cli/bptrain_inputs.h"

#include <stdio.h>

typedef struct {
  FILE *stream; /* NULL where nothing is logged */
  const config *settings;
  const bptrain_inputs *inputs;
  int64_t chunks_logged;
} bptrain_log;

/* Starts log_file with the keys and what was read. */
dt_status bptrain_log_open(const config *settings, const bptrain_inputs *inputs, bptrain_log *log);

/* The chunks that start at or before `step`, as far as they have not been logged. */
void bptrain_log_chunks(bptrain_log *log, int64_t step);

/* The figures of validation are not read where there is none. */
typedef struct {
  double squared_error;  /* summed over the outputs, averaged over the rows */
  double absolute_error; /* averaged over both; for variant 2019 */
  double seconds;
} bptrain_result;

/* Once the weights are saved. */
void bptrain_log_result(bptrain_log *log, bptrain_result result);

/* Ends the log with the message of a failure. Returns that, or else a failure to write. */
dt_status bptrain_log_close(bptrain_log *log, dt_status status);
