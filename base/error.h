/* One status type, the message behind it, and the two macros that pass a failure up. */
#pragma once

#include <stddef.h>

#ifdef __cplusplus
extern "C" {
#endif

/* The values are the program's exit codes. */
typedef enum {
  DT_OK = 0,
  DT_FAILED = 1,    /* the run failed: hardware, disk, a dead rank, divergence */
  DT_BAD_INPUT = 2, /* bad usage or bad input */
  DT_STOPPED = 75,  /* stopped early with a checkpoint */
} dt_status;

enum { DT_MESSAGE_BYTES = 4096 };

/* Sets this thread's message. The arguments may include error_message() itself, to add context. */
void error_set(const char *format, ...) __attribute__((format(printf, 1, 2)));

/* This thread's last message. A worker thread copies it to the thread that joins it. */
const char *error_message(void);

/* `return DT_FAIL(DT_BAD_INPUT, "%s is ...", path);` says what is wrong, where, and what to do. Nothing is
 * printed until the status reaches main. A macro, so that analysers see the status that comes back. */
#define DT_FAIL(status, ...) (error_set(__VA_ARGS__), (status))

/* Returns a failure to the caller. */
#define DT_TRY(call)                                                                                         \
  do {                                                                                                       \
    dt_status tried = (call);                                                                                \
    if (tried != DT_OK) return tried;                                                                        \
  } while (0)

/* Keeps a failure in the local `status` and jumps to the label `done`. */
#define DT_TRY_GOTO(call)                                                                                    \
  do {                                                                                                       \
    status = (call);                                                                                         \
    if (status != DT_OK) goto done;                                                                          \
  } while (0)

#ifdef __cplusplus
}
#endif
