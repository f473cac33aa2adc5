#include "src/train/monitor/terminal.h"

#include "base/proc.h"

#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/ioctl.h>
#include <sys/stat.h>
#include <unistd.h>

enum { PATH_BYTES = 64, USUAL_COLUMNS = 80 };

/* 0 if it cannot be told. */
static long parent_of(long process) {
  char path[PATH_BYTES];
  snprintf(path, sizeof path, "/proc/%ld/status", process);
  return (long)proc_figure(path, "PPid:", 0);
}

/* mpirun gives a rank a pipe for stderr, which any wrapper script shares, and copies it to its own. So mpirun
 * is the nearest ancestor with another stderr. On another node that is a daemon, which has no terminal. */
static int open_stderr_of_mpirun(void) {
  struct stat own, theirs;
  if (!getenv("OMPI_COMM_WORLD_RANK") || fstat(STDERR_FILENO, &own) != 0 || !S_ISFIFO(own.st_mode)) return -1;
  for (long process = getppid(); process > 0; process = parent_of(process)) {
    char path[PATH_BYTES];
    snprintf(path, sizeof path, "/proc/%ld/fd/2", process);
    if (stat(path, &theirs) != 0) break;
    if (theirs.st_dev == own.st_dev && theirs.st_ino == own.st_ino) continue;
    return S_ISCHR(theirs.st_mode) ? open(path, O_WRONLY | O_NOCTTY | O_NONBLOCK | O_CLOEXEC) : -1;
  }
  return -1;
}

terminal terminal_open(void) {
  if (isatty(STDERR_FILENO)) return (terminal){fcntl(STDERR_FILENO, F_DUPFD_CLOEXEC, 0), false};
  int descriptor = open_stderr_of_mpirun();
  if (isatty(descriptor)) return (terminal){descriptor, true};
  if (descriptor >= 0) close(descriptor);
  return (terminal){-1, false};
}

int terminal_columns(terminal screen) {
  struct winsize size;
  return ioctl(screen.descriptor, TIOCGWINSZ, &size) == 0 && size.ws_col > 0 ? size.ws_col : USUAL_COLUMNS;
}
