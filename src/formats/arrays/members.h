/* Choosing among the named arrays of a container, by the NAME of FILE:NAME. */
#pragma once

#include "src/formats/registry.h"

/* The names seen so far. Start it zeroed. */
typedef struct {
  int64_t count;
  char text[1024]; /* the first few, with commas between */
} member_names;

void member_names_add(member_names *names, const char *name, size_t length);

/* The failure for a path that names none of them, or that names nothing where there is a choice. */
dt_status member_names_refuse(const member_names *names, const member_path *path);
