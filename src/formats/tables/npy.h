/* The .npy header, which the members of an .npz file have too. */
#pragma once

#include "src/formats/tables/strided.h"

/* For strided_open. It reads from `unpacked`, if that is set. */
dt_status npy_read_header(table *t);
