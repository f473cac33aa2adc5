#include "kernels/cuda/pointwise.cuh"

/* Two octets a thread, both fetched before either is used. */
template <class Sink>
static __global__ void __launch_bounds__(BLOCK_THREADS) pass_through(Array sums, Sink sink) {
  await_previous_kernel();
  const size_t octets = sink.out.size() / OCTET, first = item_index() + size_t(blockIdx.x) * BLOCK_THREADS;
  Place place[2];
  Raw sum[2];
  typename Sink::Fetched fetched[2];
#pragma unroll
  for (int i = 0; i < 2; i++) {
    const size_t octet = min(first + i * BLOCK_THREADS, octets - 1);
    place[i] = sink.out.place(octet);
    if (first + i * BLOCK_THREADS < octets) sum[i] = sums.fetch(octet * OCTET);
    fetched[i] = sink.fetch(place[i]);
  }
#pragma unroll
  for (int i = 0; i < 2; i++)
    if (first + i * BLOCK_THREADS < octets) sink.put(place[i], sums.decode(sum[i]), fetched[i]);
}

template <class Sink>
static dt_status pass(const Lane &lane, Array sums, const Sink &sink) {
  return launch(lane, grid_over(divide_up<size_t>(sink.out.size(), 2 * OCTET)), pass_through<Sink>, sums,
                sink);
}

dt_status pointwise(const Lane &lane, Array sums, const Activate &sink) { return pass(lane, sums, sink); }
dt_status pointwise(const Lane &lane, Array sums, const Backpropagate &sink) {
  return pass(lane, sums, sink);
}
