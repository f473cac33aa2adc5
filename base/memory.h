/* Host allocation that fails with a message. Release with free(). */
#pragma once

#include "base/error.h"

#ifdef __cplusplus
extern "C" {
#endif

/* `count` zeroed items, never NULL for a count of zero. On failure sets the message and returns NULL. */
void *memory_zeroed(size_t count, size_t item_bytes);

/* `DT_TRY(DT_NEW(weights, count));` points `weights` at `count` zeroed items of its own type. */
#define DT_NEW(pointer, count)                                                                               \
  (((pointer) = (__typeof__(pointer))memory_zeroed((count), sizeof *(pointer))) ? DT_OK : DT_FAILED)

#ifdef __cplusplus
}
#endif
