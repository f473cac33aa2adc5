#pragma once
#include <cstdlib>
inline int knob(const char *name, int usual) {
  const char *v = getenv(name);
  return v ? atoi(v) : usual;
}
