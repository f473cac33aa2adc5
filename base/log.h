/* Messages for people. They go to stderr; results go to stdout. */
#pragma once

#include <stdbool.h>

#ifdef __cplusplus
extern "C" {
#endif

/* Every rank but 0 is silenced, so that shared code speaks once. */
void log_silence(bool silent);

/* One line; the newline is added. */
void log_info(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* One line that starts "dtrain: warning: ". */
void log_warning(const char *format, ...) __attribute__((format(printf, 1, 2)));

#ifdef __cplusplus
}
#endif
