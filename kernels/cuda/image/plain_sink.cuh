/* The usual sink, told to the compiler. */
#pragma once

#include "kernels/cuda/pointwise.cuh"

#include <climits>

/* Calls use(sink). A sink decides everything as it runs, and where a thread puts several octets, jumping
 * round the unused code takes longer than the work. So one that stores TYPE after a ReLU or nothing, without
 * dropout, is handed over with those as constants. Its padding is zero without a mask. */
template <dt_type TYPE, class Sink, class Use>
__device__ void with_plain_sink(const Sink &sink, Use use) {
  auto plain = [&](activation kind) {
    Sink known = sink;
    known.kind = kind;
    known.dropout = {{}, 0, 1.f};
    known.out.type = TYPE;
    known.out.channels = INT_MAX;
    use(known);
  };
  const bool usual = sink.out.type == TYPE && sink.dropout.threshold == 0 && sink.dropout.scale == 1.f;
  if (usual && sink.kind == ACTIVATION_RELU)
    plain(ACTIVATION_RELU);
  else if (usual && sink.kind == ACTIVATION_NONE)
    plain(ACTIVATION_NONE);
  else
    use(sink);
}
