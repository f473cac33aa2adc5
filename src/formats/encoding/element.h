/* Numbers as files store them, and the way to the types that dtrain computes with. */
#pragma once

#include "base/file.h"
#include "base/type.h"

#include <stdbool.h>
#include <stdint.h>

_Static_assert(__BYTE_ORDER__ == __ORDER_LITTLE_ENDIAN__, "dtrain needs a little-endian host");

typedef enum {
  STORED_BOOL,
  STORED_U8,
  STORED_I8,
  STORED_U16,
  STORED_I16,
  STORED_U32,
  STORED_I32,
  STORED_U64,
  STORED_I64,
  STORED_F16,
  STORED_BF16,
  STORED_F32,
  STORED_F64,
} stored_type;

typedef struct {
  stored_type type;
  bool big_endian;
} element;

int element_bytes(element e);
const char *element_name(element e); /* as NumPy spells it */

/* Whether the type has values that float32 rounds. */
bool element_exceeds_float(element e);

/* One element at any alignment. */
double element_value(element e, const void *from);

/* Converts `count` elements to DT_F32, DT_F64, DT_I32 or, from STORED_U8 only, DT_U8. Returns how many came
 * before the first that does not fit: one that is not finite in its new type, or not a 32-bit whole number.
 */
size_t element_convert(element e, const void *from, size_t count, dt_type type, void *to);

/* Reads the `count` elements at `offset` as floats. One that is not finite is refused, naming `what`. */
dt_status element_read_floats(const file_reader *file, int64_t offset, element e, size_t count,
                              const char *what, float *to);

/* An unsigned field of 1 to 8 bytes, such as those of headers. */
static inline uint64_t field_load(const void *from, int bytes, bool big_endian) {
  uint64_t value = 0;
  for (int i = 0; i < bytes; i++)
    value |= (uint64_t)((const uint8_t *)from)[big_endian ? bytes - 1 - i : i] << 8 * i;
  return value;
}

static inline void field_store(void *to, int bytes, bool big_endian, uint64_t value) {
  for (int i = 0; i < bytes; i++) ((uint8_t *)to)[big_endian ? bytes - 1 - i : i] = (uint8_t)(value >> 8 * i);
}
