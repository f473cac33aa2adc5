/* What the files of libdtrain share. */
#pragma once

#include "src/library/dtrain.h"
#include "src/model/model.h"

#include <jansson.h>

struct dtrain_model {
  model model; /* without `parameters`, which `weights` holds */
  json_t *metadata;
  backend_plan *weights;
};

/* ---- host.c: all that keeps the library apart from the program that it runs in ---- */

/* A plan that evaluates so many rows at a time on the calling thread, or one piece of a sentence.
 * `weights_of` is as in plan_spec. */
dt_status host_plan_create(const model *m, int rows, const backend_plan *weights_of, backend_plan **plan);

/* Between host_float_enter and host_float_leave. */
dt_status host_evaluate(backend_plan *plan, const slab *data, int64_t rows, float *outputs);

/* Calls `work` in the C locale and the default floating-point environment, on this thread alone. */
dtrain_status host_call(dt_status (*work)(const void *from, void *to), const void *from, void *to);

/* That environment alone, quickly: rounding to nearest, and no traps, which Fortran programs often enable.
 * host_float_flush then counts denormals as zero, as team_run promises, or stops doing so. */
#ifdef __SSE2__
#include <pmmintrin.h>

typedef unsigned int float_mode;

static inline void host_float_flush(bool flushes) {
  _mm_setcsr(_MM_MASK_MASK | _MM_EXCEPT_MASK | (flushes ? _MM_FLUSH_ZERO_ON | _MM_DENORMALS_ZERO_ON : 0));
}
static inline void host_float_enter(float_mode *saved) { *saved = _mm_getcsr(), host_float_flush(false); }
static inline void host_float_leave(const float_mode *saved) { _mm_setcsr(*saved); }
#else
#include <fenv.h>

typedef fenv_t float_mode;

static inline void host_float_flush(bool flushes) { (void)flushes; }
static inline void host_float_enter(float_mode *saved) { fegetenv(saved), fesetenv(FE_DFL_ENV); }
static inline void host_float_leave(const float_mode *saved) { fesetenv(saved); }
#endif
