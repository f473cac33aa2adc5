#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>
#include <string.h>

static _Thread_local char message[DT_MESSAGE_BYTES];

void error_set(const char *format, ...) {
  char text[DT_MESSAGE_BYTES]; /* an argument may be `message` itself */
  va_list arguments;
  va_start(arguments, format);
  vsnprintf(text, sizeof text, format, arguments);
  va_end(arguments);
  memcpy(message, text, strlen(text) + 1);
}

const char *error_message(void) { return message; }
