/* Formats that users bring and dtrain does not read: what each is called, and the way to one that it does. */
#pragma once

#include <stddef.h>
#include <stdint.h>

typedef struct {
  const char *what;   /* completes "FILE is ..." */
  const char *advice; /* a sentence */
} foreign_format;

/* These take a file's first bytes, and give NULL for no match. A signature is certain. A guess is for a file
 * that nothing else claims. */
const foreign_format *foreign_by_signature(const char *path, const uint8_t *head, size_t bytes);
const foreign_format *foreign_by_guess(const char *path, const uint8_t *head, size_t bytes);

const foreign_format *foreign_by_name(const char *path);
