/* What the text of a cell stands for. */
#pragma once

#include <stdbool.h>

typedef enum { CELL_EMPTY, CELL_MISSING, CELL_NUMBER, CELL_TRUTH, CELL_TEXT } cell_kind;

typedef struct {
  cell_kind kind;
  double value; /* of a number; true is 1 and false 0 */
  char mark;    /* a number's decimal point or comma, or 0 */
} cell_meaning;

cell_meaning cell_interpret(const char *text);

/* Fewer words count as missing in a column of class names, where None and Na may be classes. */
bool cell_is_missing_class(const char *text);

/* A sentence on what to do about text where a number should be. */
const char *cell_advice(const char *text);

/* Names reach JSON, which takes nothing else. */
bool cell_is_utf8(const char *text);
