/* The program's part of kernels/cpu/blas.h. Only a program can have a .preinit_array. */
#include "base/memory.h"

#include <stdlib.h>
#include <string.h>
#include <sys/auxv.h>
#include <unistd.h>

/* OpenBLAS starts a thread for each core as it is loaded. dtrain uses none of them, and only the environment
 * that the process began with can prevent them, so under a limit the program starts again with that. */
static void restart_without_blas_threads(int argc, char **argv, char **environment) {
  (void)argc;
  static char setting[] = "OPENBLAS_NUM_THREADS=1";
  if (!memory_is_limited() || (environment[0] && strcmp(environment[0], setting) == 0)) return;
  size_t count = 0;
  while (environment[count]) count++;
  char **extended = (char **)calloc(count + 2, sizeof *extended);
  if (!extended) return;
  extended[0] = setting; /* getenv takes the first */
  memcpy((void *)(extended + 1), (void *)environment, (count + 1) * sizeof *environment);
  execve((const char *)getauxval(AT_EXECFN), argv, extended); /* NOLINT(performance-no-int-to-ptr) */
  free((void *)extended);
}

/* These run before any library's constructor. */
__attribute__((section(".preinit_array"),
               used)) static void (*const before_libraries)(int, char **,
                                                            char **) = restart_without_blas_threads;
