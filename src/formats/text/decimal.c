#include "src/formats/text/decimal.h"

#include <math.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum { EXACT_DIGITS = 19, LONGEST_NUMBER = 400 };

__extension__ typedef unsigned __int128 uint128;

/* Those that fit in 63 bits. 10^k is 5^k * 2^k, and scaling by two is exact. */
/* clang-format off */
static const uint64_t powers_of_five[] = {
    1, 5, 25, 125, 625, 3125, 15625, 78125, 390625, 1953125, 9765625, 48828125, 244140625, 1220703125,
    6103515625, 30517578125, 152587890625, 762939453125, 3814697265625, 19073486328125, 95367431640625,
    476837158203125, 2384185791015625, 11920928955078125, 59604644775390625, 298023223876953125,
    1490116119384765625, 7450580596923828125};
/* clang-format on */
enum { MOST_POWER = sizeof powers_of_five / sizeof *powers_of_five - 1 };

static double power_of_two(int exponent) {
  uint64_t bits = (uint64_t)(1023 + exponent) << 52;
  double value;
  memcpy(&value, &bits, sizeof value);
  return value;
}

/* digits * 10^exponent, rounded once. */
static double scale(uint64_t digits, int exponent) {
  uint64_t five = powers_of_five[abs(exponent)];
  if (exponent > 0) return (double)((uint128)digits * five) * power_of_two(exponent);
  if ((digits | five) >> 53 == 0)
    return (double)(int64_t)digits / (double)(int64_t)five * power_of_two(exponent);
  if (digits == 0) return 0;
  /* A quotient of 62 bits or more, whose last says whether there was a remainder, rounds as the exact one. */
  int up = __builtin_clzll(digits), down = __builtin_clzll(five);
  uint128 dividend = (uint128)(digits << up) << 62;
  uint64_t quotient = (uint64_t)(dividend / (five << down));
  quotient |= (uint128)quotient * (five << down) != dividend;
  return (double)(int64_t)quotient * power_of_two(down - up - 62 + exponent);
}

static bool is_digit(char c) { return (unsigned)(c - '0') < 10; }

/* `digits` wraps past EXACT_DIGITS. */
static const char *scan_digits(const char *at, uint64_t *digits) {
  uint64_t sum = *digits;
  for (; is_digit(*at); at++) sum = sum * 10 + (uint64_t)(*at - '0');
  *digits = sum;
  return at;
}

/* Fortran writes D for E. */
static const char *scan_exponent(const char *at, long *exponent) {
  if ((*at | 0x20) != 'e' && (*at | 0x20) != 'd') return at;
  const char *digit = at + 1 + (at[1] == '-' || at[1] == '+');
  if (!is_digit(*digit)) return at;
  long size = 0;
  for (; is_digit(*digit); digit++)
    if (size < 100000) size = size * 10 + (*digit - '0');
  *exponent += at[1] == '-' ? -size : size;
  return digit;
}

static bool read_slowly(const char *first, const char *end, double *value) {
  char copy[LONGEST_NUMBER + 1] = {0};
  if (end - first > LONGEST_NUMBER) return false;
  for (char *to = copy; first < end; first++)
    *to++ = (char)(*first == ',' ? '.' : (*first | 0x20) == 'd' ? 'e' : *first);
  *value = strtod(copy, NULL);
  return isfinite(*value);
}

static long leading_zeros(const char *at, int mark) {
  long count = 0;
  for (; *at == '0' || (unsigned char)*at == mark; at++) count += *at == '0';
  return count;
}

const char *decimal_scan(const char *text, int mark, double *value) {
  bool is_negative = *text == '-';
  const char *first = text + (is_negative | (*text == '+'));
  uint64_t digits = 0;
  const char *at = scan_digits(first, &digits);
  long count = at - first, exponent = 0;
  if ((unsigned char)*at == mark && (mark == '.' || is_digit(at[1]))) {
    const char *fraction = at + 1;
    at = scan_digits(fraction, &digits);
    exponent = fraction - at;
    count -= exponent;
  }
  if (count == 0) return NULL;
  at = scan_exponent(at, &exponent);
  double size;
  if (exponent == 0 && count < EXACT_DIGITS)
    size = (double)(int64_t)digits;
  else if (labs(exponent) <= MOST_POWER &&
           (count <= EXACT_DIGITS || count - leading_zeros(first, mark) <= EXACT_DIGITS))
    size = scale(digits, (int)exponent);
  else if (!read_slowly(first, at, &size))
    return NULL;
  *value = copysign(size, 0.5 - is_negative); /* no branch: signs are random */
  return at;
}

bool decimal_read(const char *cell, double *value, char *mark) {
  static const char minus_sign[] = "\xE2\x88\x92";
  bool has_minus_sign = strncmp(cell, minus_sign, 3) == 0 && is_digit(cell[3]);
  *mark = cell[strcspn(cell, ".,")];
  const char *end = decimal_scan(has_minus_sign ? cell + 3 : cell, *mark == ',' ? ',' : '.', value);
  if (end && has_minus_sign) *value = -*value;
  return end && *end == '\0';
}

bool decimal_may_be_thousands(const char *cell) {
  cell += strcspn(cell, "0123456789.,");
  size_t whole = strspn(cell, "0123456789");
  return *cell != '0' && whole >= 1 && whole <= 3 && strlen(cell) == whole + 4 &&
         strspn(cell + whole + 1, "0123456789") == 3;
}
