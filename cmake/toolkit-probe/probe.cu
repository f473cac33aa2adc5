#include <cublasLt.h>
#include <curand_philox4x32_x.h>

__global__ void draw(uint4 *block) { *block = curand_Philox4x32_10(*block, uint2{}); }

size_t blas_version() { return cublasLtGetVersion(); }
