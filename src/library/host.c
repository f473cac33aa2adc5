/* The library runs the CPU backend's own evaluation, without the parts that need OpenMP or BLAS. */
#include "base/log.h"
#include "kernels/cpu/executor.h"
#include "kernels/cpu/packed.h"
#include "src/library/library.h"

#include <fenv.h>
#include <locale.h>

/* In place of kernels/cpu/team_openmp.c, which the linker then leaves in its archive. */
void team_run(int threads, int tasks, task_function *function, const void *job) {
  (void)threads;
  for (int index = 0; index < tasks; index++) function(job, (task){index, tasks});
}

static dt_status create(backend_device *device, const plan_layout *layout, cpu_plan **made) {
  return cpu_create(device, layout, *packed_kernels(), made);
}

dt_status host_plan_create(const model *m, int rows, const backend_plan *weights_of, backend_plan **plan) {
  static const backend evaluation_only = {.name = "cpu",
                                          .place = cpu_place,
                                          .create = create,
                                          .destroy = cpu_destroy,
                                          .state_import = cpu_state_import,
                                          .evaluate = cpu_evaluate};
  static backend_device calling_thread = {.ops = &evaluation_only, .is_host = true, .threads = 1};
  plan_spec spec = {.eval_rows = m->rule.frames ? 1 : rows,
                    .carries = m->rule.frames > 0,
                    .wire = DT_F32,
                    .weights_of = weights_of};
  return model_plan_create(m, &calling_thread, spec, plan);
}

dt_status host_evaluate(backend_plan *plan, const slab *data, int64_t rows, float *outputs) {
  host_float_flush(true);
  dt_status status = plan_evaluate(plan, data, 0, rows, &(evaluation){.outputs = outputs});
  host_float_flush(false);
  return status;
}

/* The library has its own copy of base/log.c. */
__attribute__((constructor)) static void silence(void) { log_silence(true); }

_Static_assert((int)DTRAIN_FAILED == DT_FAILED && (int)DTRAIN_BAD_INPUT == DT_BAD_INPUT,
               "one is cast to the other");

dtrain_status host_call(dt_status (*work)(const void *from, void *to), const void *from, void *to) {
  locale_t plain = newlocale(LC_ALL_MASK, "C", NULL);
  if (!plain) return DT_FAIL(DTRAIN_FAILED, "out of memory for the C locale.");
  locale_t locale = uselocale(plain);
  fenv_t environment;
  fegetenv(&environment);
  fesetenv(FE_DFL_ENV);
  dt_status status = work(from, to);
  fesetenv(&environment);
  uselocale(locale);
  freelocale(plain);
  return (dtrain_status)status;
}

const char *dtrain_last_error(void) { return error_message(); }

const char *dtrain_version(void) { return DTRAIN_VERSION; }
