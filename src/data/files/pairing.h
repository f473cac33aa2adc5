/* Lists of inputs and targets that are meant as pairs, file by file. */
#pragma once

#include "src/data/files/file_list.h"

/* Logs the first pairs, and warns of one whose names suggest that the lists are in different orders. */
void pairing_report(const file_list *inputs, const file_list *targets);
