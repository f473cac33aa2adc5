/* The element types that reach a device or the wire. Files know more; they are converted on reading.
 * DT_F64 stays on the host. */
#pragma once

#include <stddef.h>

typedef enum { DT_F32, DT_BF16, DT_U8, DT_I32, DT_F64 } dt_type;

static inline size_t type_bytes(dt_type type) {
  return type == DT_U8 ? 1 : type == DT_BF16 ? 2 : type == DT_F64 ? 8 : 4;
}
