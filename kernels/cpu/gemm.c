/* Runs each tile of a GEMM as one cblas_sgemm. */
#include "kernels/cpu/gemm.h"

#include "kernels/cpu/blas.h"

#include <cblas.h>
#include <string.h>

void gemm_tile(const gemm *p, tile t, float *corner, size_t pitch, bool add) {
  if (t.rows.count == 0 || t.columns.count == 0) return;
  if (p->k == 0) {
    for (size_t row = 0; row < t.rows.count && !add; row++)
      memset(corner + row * pitch, 0, t.columns.count * sizeof *corner);
    return;
  }
  const float *a = p->a.values + t.rows.first * (p->a.transposed ? 1 : p->a.pitch);
  const float *b = p->b.values + t.columns.first * (p->b.transposed ? p->b.pitch : 1);
  blas_enter();
  cblas_sgemm(CblasRowMajor, p->a.transposed ? CblasTrans : CblasNoTrans,
              p->b.transposed ? CblasTrans : CblasNoTrans, (blasint)t.rows.count, (blasint)t.columns.count,
              (blasint)p->k, 1.0f, a, (blasint)p->a.pitch, b, (blasint)p->b.pitch, add ? 1.0f : 0.0f, corner,
              (blasint)pitch);
  blas_leave();
}

static void matmul_task(const void *context, task self) {
  const matmul_job *job = context;
  gemm p = {{job->a, (size_t)job->a_pitch, job->a_transposed},
            {job->b, (size_t)job->b_pitch, job->b_transposed},
            (size_t)job->k};
  tile t = tile_share((tile){{0, (size_t)job->m}, {0, (size_t)job->n}}, self);
  size_t pitch = (size_t)job->c_pitch;
  gemm_tile(&p, t, job->c + t.rows.first * pitch + t.columns.first, pitch, false);
}

dt_status cpu_matmul(backend_device *device, const matmul_job *job) {
  if (job->precision == PRECISION_BF16)
    return DT_FAIL(DT_FAILED, "the CPU does not multiply bf16 matrices. Use precision=fp32.");
  int threads = device->threads;
  team_run(threads, team_tasks(threads, (size_t)job->m * (size_t)job->n * (size_t)job->k), matmul_task, job);
  return DT_OK;
}
