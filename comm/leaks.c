#include "comm/leaks.h"

#include <dlfcn.h>

/* The sanitizer defines the first two, and asks for the others. */
void __lsan_disable(void) __attribute__((weak));
void __lsan_enable(void) __attribute__((weak));
const char *__lsan_default_suppressions(void);
const char *__lsan_default_options(void);

/* PMIx leaks on a thread of its own, which no excuse covers. */
const char *__lsan_default_suppressions(void) { return "leak:libpmix.so\n"; }
const char *__lsan_default_options(void) { return "print_suppressions=0"; }

void leaks_begin_excuse(void) {
  if (__lsan_disable) __lsan_disable();
}

void leaks_end_excuse(void) {
  if (!__lsan_enable) return;
  dlopen("libpmix.so.2", RTLD_LAZY | RTLD_NOLOAD); /* a suppression cannot name a library once unloaded */
  __lsan_enable();
}
