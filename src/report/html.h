/* The pieces of the page's tables. All text from a run goes through html_text. */
#pragma once

#include <stdint.h>
#include <stdio.h>

void html_text(FILE *page, const char *text); /* takes NULL */

/* Whole cells. NAN is a dash. */
void html_text_cell(FILE *page, const char *text);
void html_number_cell(FILE *page, double value, int digits);
void html_count_cell(FILE *page, uint64_t count);

/* A number without its cell. */
void html_number(FILE *page, double value, int digits, const char *unit);
