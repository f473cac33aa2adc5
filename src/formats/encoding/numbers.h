/* Text files of numbers, as norm files and flat .txt weights are. */
#pragma once

#include "base/file.h"

typedef struct {
  const char *path;
  const char *at; /* in the file's text */
  int64_t line;   /* from 1 */
} number_scanner;

/* Moves past white space and # comments. Returns whether anything is left. */
bool numbers_remain(number_scanner *scanner);

/* Reads the next word as a finite float. */
dt_status numbers_next(number_scanner *scanner, float *value);

/* The most numbers that the rest of the text can hold. */
size_t numbers_most(const number_scanner *scanner);

/* A value a line, with the digits that read back to the same float. */
void numbers_print(file_writer *writer, const float *values, size_t count);
