#include "src/formats/encoding/element.h"

#include <float.h>
#include <math.h>
#include <string.h>

/* Baseline x86-64 has no vector instruction that swaps bytes. ThreadSanitizer cannot run clones. */
#if defined(__x86_64__) && !defined(__SANITIZE_THREAD__)
#define WITH_BYTE_SHUFFLE __attribute__((target_clones("avx2", "default")))
#else
#define WITH_BYTE_SHUFFLE
#endif

static const struct {
  const char *name;
  int bytes;
} stored_types[] = {
    [STORED_BOOL] = {"bool", 1},   [STORED_U8] = {"uint8", 1},      [STORED_I8] = {"int8", 1},
    [STORED_U16] = {"uint16", 2},  [STORED_I16] = {"int16", 2},     [STORED_U32] = {"uint32", 4},
    [STORED_I32] = {"int32", 4},   [STORED_U64] = {"uint64", 8},    [STORED_I64] = {"int64", 8},
    [STORED_F16] = {"float16", 2}, [STORED_BF16] = {"bfloat16", 2}, [STORED_F32] = {"float32", 4},
    [STORED_F64] = {"float64", 8},
};

int element_bytes(element e) { return stored_types[e.type].bytes; }

const char *element_name(element e) { return stored_types[e.type].name; }

bool element_exceeds_float(element e) { return element_bytes(e) >= 4 && e.type != STORED_F32; }

static double half_value(uint16_t bits) {
  int exponent = bits >> 10 & 31, fraction = bits & 1023;
  double magnitude = exponent == 31 ? (fraction ? NAN : INFINITY)
                     : exponent     ? (double)((int64_t)(fraction + 1024) << exponent) * 0x1p-25
                                    : fraction * 0x1p-24;
  return bits >> 15 ? -magnitude : magnitude;
}

static inline double bits_value(stored_type type, uint64_t bits) {
  union {
    uint64_t bits;
    float f32;
    double f64;
  } word = {type == STORED_BF16 ? bits << 16 : bits};
  switch (type) {
  case STORED_BOOL: return bits != 0;
  case STORED_I8: return (int8_t)bits;
  case STORED_I16: return (int16_t)bits;
  case STORED_I32: return (int32_t)bits;
  case STORED_I64: return (double)(int64_t)bits;
  case STORED_F16: return half_value((uint16_t)bits);
  case STORED_BF16:
  case STORED_F32: return word.f32;
  case STORED_F64: return word.f64;
  default: return (double)bits;
  }
}

/* Each size is spelled out so that it compiles to one load. */
static inline double value_at(element e, int bytes, const void *from) {
  uint64_t bits = 0;
  switch (bytes) {
  case 1: memcpy(&bits, from, 1); break;
  case 2: memcpy(&bits, from, 2); break;
  case 4: memcpy(&bits, from, 4); break;
  default: memcpy(&bits, from, 8);
  }
  return bits_value(e.type, e.big_endian ? __builtin_bswap64(bits) >> (64 - 8 * bytes) : bits);
}

double element_value(element e, const void *from) { return value_at(e, element_bytes(e), from); }

/* The loop that nearly all training data goes through. It has no early exit, so that it vectorises. Returns
 * whether every value is finite. */
WITH_BYTE_SHUFFLE static bool copy_floats(const uint8_t *restrict from, size_t count, bool swap,
                                          float *restrict to) {
  uint32_t carries = 0;
  for (size_t i = 0; i < count; i++) {
    uint32_t bits;
    memcpy(&bits, from + 4 * i, 4);
    if (swap) bits = __builtin_bswap32(bits);
    carries |= (bits & 0x7F800000u) + 0x00800000u; /* an exponent of all ones carries into the top bit */
    memcpy(to + i, &bits, 4);
  }
  return carries >> 31 == 0;
}

static size_t convert_to_floats(element e, const uint8_t *from, size_t count, float *to) {
  if (e.type == STORED_F32 && copy_floats(from, count, e.big_endian, to)) return count;
  if (e.type == STORED_U8) {
    for (size_t i = 0; i < count; i++) to[i] = from[i];
    return count;
  }
  int bytes = element_bytes(e);
  for (size_t i = 0; i < count; i++) {
    double value = value_at(e, bytes, from + i * bytes);
    if (!(fabs(value) <= FLT_MAX)) return i;
    to[i] = (float)value;
  }
  return count;
}

static size_t convert_to_doubles(element e, const uint8_t *from, size_t count, double *to) {
  int bytes = element_bytes(e);
  for (size_t i = 0; i < count; i++) {
    to[i] = value_at(e, bytes, from + i * bytes);
    if (!isfinite(to[i])) return i;
  }
  return count;
}

static size_t convert_to_integers(element e, const uint8_t *from, size_t count, int32_t *to) {
  int bytes = element_bytes(e);
  for (size_t i = 0; i < count; i++) {
    double value = value_at(e, bytes, from + i * bytes);
    if (!(value >= INT32_MIN && value <= INT32_MAX) || (int32_t)value != value) return i;
    to[i] = (int32_t)value;
  }
  return count;
}

size_t element_convert(element e, const void *from, size_t count, dt_type type, void *to) {
  if (type == DT_F32) return convert_to_floats(e, from, count, to);
  if (type == DT_F64) return convert_to_doubles(e, from, count, to);
  if (type == DT_I32) return convert_to_integers(e, from, count, to);
  memcpy(to, from, count);
  return count;
}

dt_status element_read_floats(const file_reader *file, int64_t offset, element e, size_t count,
                              const char *what, float *to) {
  uint8_t piece[64 << 10];
  size_t bytes = (size_t)element_bytes(e), most = sizeof piece / bytes;
  for (size_t done = 0; done < count; done += most) {
    size_t wanted = count - done < most ? count - done : most;
    DT_TRY(file_read_at(file, offset + (int64_t)(done * bytes), piece, wanted * bytes));
    size_t good = convert_to_floats(e, piece, wanted, to + done);
    if (good < wanted)
      return DT_FAIL(DT_BAD_INPUT,
                     "%s has a value that is not finite, number %zu of %s. Its training may have diverged: "
                     "use earlier weights.",
                     file->path, done + good, what);
  }
  return DT_OK;
}
