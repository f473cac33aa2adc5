/* Words and numbers as people type and read them. */
#pragma once

#include "base/error.h"

#include <stdbool.h>
#include <stdint.h>
#include <stdio.h>

/* What a web page or a word processor leaves in place of a space. */
#define NO_BREAK_SPACE "\xC2\xA0"

/* Cuts white space, no-break spaces included, from both ends, in place. */
char *text_trim(char *text);

/* Each reads the whole text, in decimal, or returns false. A number is finite. */
bool text_to_integer(const char *text, int64_t *value);
bool text_to_number(const char *text, double *value);

enum { NUMBER_TEXT_BYTES = 32 };

/* A short spelling that reads back as exactly `value`. Returns `text`. */
const char *text_from_number(double value, char text[NUMBER_TEXT_BYTES]);

/* "14,700,801". Returns `text`. */
const char *text_from_count(uint64_t count, char text[NUMBER_TEXT_BYTES]);

/* A search for what a misspelt word was meant to be: `nearest_word search = {.typed = word};`. */
typedef struct {
  const char *typed;
  const char *best; /* NULL while no candidate is near */
  int distance;
} nearest_word;

void text_consider(nearest_word *search, const char *candidate);

/* Text that grows as `stream` is printed to. It must stay at one address until it is finished. */
typedef struct {
  FILE *stream;
  char *text;
  size_t bytes;
} text_builder;

dt_status text_begin(text_builder *builder);

/* Hands over the text, to be freed. */
dt_status text_finish(text_builder *builder, char **text);
