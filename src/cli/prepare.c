/* dtrain prepare clean=DIR noise=DIR out=DIR */
#include "src/tasks/prepare.h"

#include "src/cli/commands.h"

#include <omp.h>

dt_status command_prepare(config *settings, comm *ranks) {
  (void)ranks;
  const char *missing = !settings->clean   ? "clean"
                        : !settings->noise ? "noise"
                        : !settings->out   ? "out"
                                           : NULL;
  if (missing) return DT_FAIL(DT_BAD_INPUT, "prepare needs `%s`. Give clean=DIR noise=DIR out=DIR.", missing);
  prepare_options options = {.clean = settings->clean,
                             .noise = settings->noise,
                             .out = settings->out,
                             .overwrite = settings->overwrite,
                             .snr = settings->snr_list,
                             .rate = settings->rate,
                             .mixtures = settings->mixtures,
                             .seed = (uint64_t)settings->seed};
  return prepare_mixtures(&options, omp_get_max_threads());
}
