#include "base/log.h"

#include "base/error.h"

#include <stdarg.h>
#include <stdio.h>

static bool silenced;

void log_silence(bool silent) { silenced = silent; }

/* One write a line, so that lines from several threads do not mix. */
__attribute__((format(printf, 2, 0))) static void write_line(const char *prefix, const char *format,
                                                             va_list arguments) {
  if (silenced) return;
  char text[DT_MESSAGE_BYTES];
  vsnprintf(text, sizeof text, format, arguments);
  fprintf(stderr, "%s%s\n", prefix, text);
}

void log_info(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line("", format, arguments);
  va_end(arguments);
}

void log_warning(const char *format, ...) {
  va_list arguments;
  va_start(arguments, format);
  write_line("dtrain: warning: ", format, arguments);
  va_end(arguments);
}
