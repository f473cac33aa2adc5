#include "kernels/backend.h"

#include "base/module.h"

dt_status backend_cuda(const backend **ops) {
  const void *table = NULL;
  DT_TRY(module_find("libdtrain-cuda.so", "cuda_backend", &table));
  *ops = table;
  return DT_OK;
}
