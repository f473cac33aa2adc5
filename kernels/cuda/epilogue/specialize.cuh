/* Compile-time specialisation of the common epilogues. */
#pragma once

#include "kernels/cuda/epilogue/activation.cuh"

#include <climits>
#include <type_traits>

/* Calls use(epilogue). An epilogue branches on runtime settings, and where a thread stores several Vec8s,
 * branching round the unused code takes longer than the work. So one that stores TYPE after a ReLU, an
 * addition or nothing, without dropout, is handed over with those as constants. Its padding is zero without a
 * mask. */
template <dt_type TYPE, class Epilogue, class Use>
__device__ void with_specialized(const Epilogue &epilogue, Use use) {
  constexpr bool IS_BACKWARD = std::is_same_v<Epilogue, BackwardEpilogue>;
  auto plain = [&](activation_kind kind, bool adds = false) {
    Epilogue known = epilogue;
    if constexpr (IS_BACKWARD) known.adds = adds;
    known.activation.kind = kind;
    known.dropout = {{}, 0, 1.f};
    known.out.type = TYPE;
    known.out.channels = INT_MAX;
    use(known);
  };
  const bool usual =
      epilogue.out.type == TYPE && epilogue.dropout.threshold == 0 && epilogue.dropout.scale == 1.f;
  if constexpr (IS_BACKWARD)
    if (epilogue.adds && epilogue.out.type == TYPE) return plain(ACTIVATION_NONE, true);
  if (usual && epilogue.activation.kind == ACTIVATION_RELU)
    plain(ACTIVATION_RELU);
  else if (usual && epilogue.activation.kind == ACTIVATION_NONE)
    plain(ACTIVATION_NONE);
  else
    use(epilogue);
}
