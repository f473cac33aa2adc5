#include "src/formats/text/cell.h"

#include "src/formats/text/decimal.h"

#include <jansson.h>
#include <string.h>
#include <strings.h>

/* As R, pandas, NumPy, MATLAB and spreadsheets write a missing value; then as databases and people do. */
static const char *const missing_words[] = {"NA",   "NaN",  "nan",  "N/A", "#N/A", "<NA>",
                                            "-nan", "null", "None", "?",   "\\N"};
enum { MISSING_WORDS = sizeof missing_words / sizeof *missing_words, MISSING_CLASS_WORDS = 6 };

cell_meaning cell_interpret(const char *text) {
  cell_meaning cell = {.kind = CELL_NUMBER};
  if (!*text) return (cell_meaning){.kind = CELL_EMPTY};
  if (decimal_read(text, &cell.value, &cell.mark)) return cell;
  for (int i = 0; i < MISSING_WORDS; i++)
    if (strcasecmp(text, missing_words[i]) == 0) return (cell_meaning){.kind = CELL_MISSING};
  if (strcasecmp(text, "true") == 0) return (cell_meaning){.kind = CELL_TRUTH, .value = 1};
  return (cell_meaning){.kind = strcasecmp(text, "false") == 0 ? CELL_TRUTH : CELL_TEXT};
}

bool cell_is_missing_class(const char *text) {
  for (int i = 0; i < MISSING_CLASS_WORDS; i++)
    if (strcmp(text, missing_words[i]) == 0) return true;
  return !*text;
}

const char *cell_advice(const char *text) {
  bool has_digit = strpbrk(text, "0123456789") != NULL;
  const char *word = text + strspn(text, "+-");
  if (strcasecmp(word, "inf") == 0 || strcasecmp(word, "infinity") == 0)
    return "Replace the infinity, or empty the cell and set missing.";
  if (text[0] == '#') return "Mend the spreadsheet's error, or empty the cell and set missing.";
  if (has_digit && !word[strspn(word, "0123456789.,' \xC2\xA0\xE2\x80\xAF")] &&
      word[strcspn(word, ".,' \xC2\xE2")])
    return "Save the numbers without thousands separators.";
  if (has_digit) return "Save plain numbers, without units, brackets or other signs.";
  return "Mend the cell, or remove the row if it holds units, totals or a second header.";
}

bool cell_is_utf8(const char *text) {
  json_t *string = json_string(text);
  json_decref(string);
  return string != NULL;
}
