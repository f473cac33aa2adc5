#include "src/report/html.h"

#include "base/text.h"

#include <math.h>

void html_text(FILE *page, const char *text) {
  for (; text && *text; text++)
    if (*text == '&' || *text == '<' || *text == '>' || *text == '"' || *text == '\'')
      fprintf(page, "&#%d;", *text);
    else
      fputc(*text, page);
}

void html_text_cell(FILE *page, const char *text) {
  fputs("<td class='text'>", page);
  html_text(page, text);
  fputs("</td>", page);
}

void html_number(FILE *page, double value, int digits, const char *unit) {
  if (isnan(value))
    fputs("&ndash;", page);
  else
    fprintf(page, "%.*g%s", digits, value, unit);
}

void html_number_cell(FILE *page, double value, int digits) {
  fputs("<td>", page);
  html_number(page, value, digits, "");
  fputs("</td>", page);
}

void html_count_cell(FILE *page, uint64_t count) {
  char text[NUMBER_TEXT_BYTES];
  fprintf(page, "<td>%s</td>", text_from_count(count, text));
}
