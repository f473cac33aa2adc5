/* Host allocation that fails with a message. Release with free(). */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

/* `count` zeroed items, never NULL for a count of zero. On failure sets the message and returns NULL. */
void *memory_zeroed(size_t count, size_t item_bytes);

/* `DT_TRY(DT_NEW(weights, count));` points `weights` at `count` zeroed items of its own type. */
#define DT_NEW(pointer, count)                                                                               \
  (((pointer) = (__typeof__(pointer))memory_zeroed((count), sizeof *(pointer))) ? DT_OK : DT_FAILED)

/* `DT_TRY(DT_GROW(items, count));` makes items[count] a zeroed item, in an array that has only grown so. */
#define DT_GROW(pointer, count) memory_grow(&(pointer), (size_t)(count), sizeof *(pointer))
dt_status memory_grow(void *address_of_pointer, size_t count, size_t item_bytes);

/* Says that `bytes` could not be had, and returns DT_FAILED. `purpose` may be NULL. */
dt_status memory_fail(double bytes, const char *purpose);

/* Whether ulimit -v or -d is set; the bytes that they still allow; and "" or a sentence that names the one.
 */
bool memory_is_limited(void);
int64_t memory_address_space_left(void);
const char *memory_advice(void);

#ifdef __cplusplus
}
#endif
