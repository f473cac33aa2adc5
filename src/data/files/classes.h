/* Numbering the classes of targets that name them. */
#pragma once

#include "src/data/files/file_list.h"

/* Sets `classes` to the request's known ones, or else to all that the files name in sorted order, and numbers
 * each file's labels by them. Leaves it empty if the files name none. */
dt_status classes_number(file_list *targets, const table_request *request, name_list *classes);
