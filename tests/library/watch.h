/* What a test program checks the library with. One file of each includes it. */
#pragma once

#include <dtrain.h>

#include <fenv.h>
#include <malloc.h>
#include <stdio.h>
#include <stdlib.h>

#define CHECK(condition)                                                                                     \
  if (!(condition)) fprintf(stderr, "not %s: %s\n", #condition, dtrain_last_error()), exit(1)

enum { TRAPS = FE_INVALID | FE_DIVBYZERO | FE_OVERFLOW | FE_UNDERFLOW };

/* A sanitizer has an allocator of its own. */
static _Thread_local size_t allocated_bytes;
#if !defined(__SANITIZE_ADDRESS__) && !defined(__SANITIZE_THREAD__)
/* NOLINTBEGIN(bugprone-reserved-identifier) */
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
/* NOLINTEND(bugprone-reserved-identifier) */
void *malloc(size_t size) { return allocated_bytes += size, __libc_malloc(size); }
void *calloc(size_t nmemb, size_t size) {
  return allocated_bytes += nmemb * size, __libc_calloc(nmemb, size);
}
void *realloc(void *ptr, size_t size) { return allocated_bytes += size, __libc_realloc(ptr, size); }
void *aligned_alloc(size_t alignment, size_t size) {
  return allocated_bytes += size, __libc_memalign(alignment, size);
}
#endif
