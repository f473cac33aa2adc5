#include "base/clock.h"

static double process_started;

__attribute__((constructor)) static void note_process_start(void) { process_started = clock_seconds(); }

double clock_process_started(void) { return process_started; }
