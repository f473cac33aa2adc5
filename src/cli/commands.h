/* The program's commands. Each has a file of its own, and a row in commands.c. */
#pragma once

#include "comm/comm.h"
#include "src/config/config.h"

/* main has read the keys and counted the operands, and prints the message of a failure. `ranks` is NULL
 * unless the command is collective; then main has started them, and stops them. */
typedef dt_status command_function(config *settings, comm *ranks);

command_function command_train, command_eval, command_predict, command_enhance, command_score,
    command_prepare, command_bptrain, command_convert, command_inspect, command_report, command_bench,
    command_doctor;

typedef struct {
  const char *name;
  command_id id;
  command_function *run;
  bool collective; /* it runs under mpirun */
  int least_operands, most_operands;
  const char *usage; /* what follows the name */
  const char *summary;
} command;

extern const command commands[];
extern const int command_count;
