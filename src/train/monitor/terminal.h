/* The terminal on which a person watches the run. */
#pragma once

#include <stdbool.h>

typedef struct {
  int descriptor;  /* the caller's to close; -1 where the messages go to a log */
  bool is_relayed; /* the messages reach it through mpirun, so later than what is written to `descriptor` */
} terminal;

terminal terminal_open(void);

int terminal_columns(terminal screen);
