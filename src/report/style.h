/* The CSS of report.html. */
#pragma once

extern const char style_sheet[];
