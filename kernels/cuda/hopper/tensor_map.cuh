/* The host's side of TMA. */
#pragma once

#include "kernels/cuda/core/cublas.cuh"
#include "kernels/cuda/hopper/ptx.cuh"

/* Encodes the TMA descriptor of a matrix, which is loaded in boxes (ptx.cuh). */
dt_status make_tensor_map(CUtensorMap *map, const Matrix &matrix, int rows, int columns, int box_lines = BOX);
