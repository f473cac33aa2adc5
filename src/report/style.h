/* The CSS of report.html. */
#pragma once

#include <stdio.h>

/* In a window narrower than `table_width` pixels, the leading table becomes a card for each run. */
void style_print(FILE *page, int table_width);
