/* Formats that users bring and dtrain does not read: what each is called, and the way to one that it does. */
#pragma once

#include "src/formats/format.h"

extern const file_format foreign_formats[];
extern const size_t foreign_format_count;
