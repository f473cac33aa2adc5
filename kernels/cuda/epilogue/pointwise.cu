/* An unfused epilogue, as a vectorised elementwise kernel: out = epilogue(values + addend). */
#include "kernels/cuda/epilogue/activation.cuh"

/* Two Vec8s a thread, both fetched before either is used. */
template <class Epilogue, bool ADDS>
static __global__ void __launch_bounds__(BLOCK_THREADS)
    pointwise_kernel(Array values, Array addend, Epilogue epilogue) {
  await_previous_kernel();
  const size_t vecs = epilogue.out.size() / VEC, first = item_index() + size_t(blockIdx.x) * BLOCK_THREADS;
  Coord coord[2];
  RawVec8 raw[2], raw_addend[2];
  typename Epilogue::Fetched fetched[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const size_t vec = min(first + i * BLOCK_THREADS, vecs - 1);
    coord[i] = epilogue.out.coord(vec);
    fetched[i] = epilogue.fetch(coord[i]);
    if (first + i * BLOCK_THREADS >= vecs) continue;
    raw[i] = values.fetch(vec * VEC);
    if (ADDS) raw_addend[i] = addend.fetch(vec * VEC);
  }
#pragma unroll
  for (int i = 0; i < 2; i++) {
    if (first + i * BLOCK_THREADS >= vecs) continue;
    Vec8 v = values.decode(raw[i]);
    if (ADDS) v += addend.decode(raw_addend[i]);
    epilogue.store(coord[i], v, fetched[i]);
  }
}

static Grid grid_for(const Tensor &out) { return grid_over(divide_up<size_t>(out.size(), 2 * VEC)); }

dt_status pointwise(const Stream &stream, Array values, const ForwardEpilogue &epilogue, Array addend) {
  return launch(stream, grid_for(epilogue.out),
                addend.data ? pointwise_kernel<ForwardEpilogue, true>
                            : pointwise_kernel<ForwardEpilogue, false>,
                values, addend, epilogue);
}

dt_status pointwise(const Stream &stream, Array values, const BackwardEpilogue &epilogue) {
  return launch(stream, grid_for(epilogue.out), pointwise_kernel<BackwardEpilogue, false>, values, {},
                epilogue);
}
