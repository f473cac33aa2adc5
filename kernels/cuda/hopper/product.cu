/* One kernel for the three products. A block computes a tile of 128 by WIDTH sums:
 *
 *   1. One warp copies boxes of both operands into a ring of stages, and two warpgroups multiply them.
 *   2. The sums go to shared memory, over the ring, which turns the tensor cores' layout into octets.
 *   3. The same threads hand the octets to the sink.
 *
 * Two blocks share a multiprocessor, so one's sink runs beside the other's products. Where tiles are too few
 * to fill the GPU, the blocks of a cluster split k, and each adds up a band of rows from all their shared
 * memories. */
#include "kernels/cuda/hopper/product.cuh"

#include "kernels/cuda/bias.cuh"
#include "kernels/cuda/hopper/ptx.cuh"
#include "kernels/cuda/knob.cuh"

#include <algorithm>
#include <cooperative_groups.h>
#include <cudaTypedefs.h>
#include <string>

namespace {

enum { HEIGHT = 2 * BOX, WORKERS = BLOCK_THREADS, THREADS = WORKERS + 32, MOST_STAGES = 8 };

__host__ __device__ constexpr int stage_bytes(int width) { return (HEIGHT + width) / BOX * BOX_BYTES; }

/* The padding spreads the rows that a warp writes together over the banks. */
__host__ __device__ constexpr int sums_pitch(int width) { return width + OCTET; }

struct Shape {
  int m, n, k;
  int stages;
  int pair, prefetch;
};

/* ---- Outputs: a sink addressed by row and column, and how its product's operands are stored.
 * An operand is *turned* if k runs down its stored rows. ---- */

template <class Sink, bool WEIGHTS_TURNED>
struct TensorOutput {
  static constexpr bool A_TURNED = false, B_TURNED = WEIGHTS_TURNED, IS_GRADIENT = false;
  using Fetched = typename Sink::Fetched;
  Sink sink;

  __device__ Fetched fetch(int row, int column) const { return sink.fetch(sink.out.place(row, column)); }
  __device__ void put(int row, int column, const Octet &sum, const Fetched &fetched) const {
    sink.put(sink.out.place(row, column), sum, fetched);
  }
};

struct GradientOutput {
  static constexpr bool A_TURNED = true, B_TURNED = true, IS_GRADIENT = true;
  using Fetched = GradientSink::Fetched;
  GradientSink sink;
  size_t weights;
  int pitch;
  Array errors;

  __device__ size_t index(int row, int column) const { return weights + size_t(row) * pitch + column; }
  __device__ Fetched fetch(int row, int column) const { return sink.fetch(index(row, column)); }
  __device__ void put(int row, int column, const Octet &sum, const Fetched &fetched) const {
    sink.put(index(row, column), sum, fetched);
  }
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL

/* A block's share of the product. */
struct Tile {
  int row, column;
  int first_box, end_box; /* along k */
};

struct Ring {
  Barrier landed[MOST_STAGES], used[MOST_STAGES];
};

template <bool TURNED>
__device__ int2 box_corner(int along, int k_box) {
  return TURNED ? int2{along, k_box * BOX} : int2{k_box * BOX, along};
}

template <int WIDTH, class Output>
__device__ void copy_operands(const CUtensorMap &a, const CUtensorMap &b, const Shape &shape,
                              const Tile &tile, Ring &ring, char *stages) {
  Cursor at;
  for (int k_box = tile.first_box; k_box < tile.end_box; k_box++, at.advance(shape.stages)) {
    char *boxes = stages + at.stage * stage_bytes(WIDTH);
    Barrier &landed = ring.landed[at.stage];
    ring.used[at.stage].wait(at.parity ^ 1);
    landed.arrive_expecting(stage_bytes(WIDTH));
#pragma unroll
    for (int i = 0; i < HEIGHT / BOX; i++, boxes += BOX_BYTES) {
      const int2 corner = box_corner<Output::A_TURNED>(tile.row + i * BOX, k_box);
      copy_box(boxes, a, corner.x, corner.y, landed);
    }
#pragma unroll
    for (int i = 0; i < WIDTH / BOX; i++, boxes += BOX_BYTES) {
      const int2 corner = box_corner<Output::B_TURNED>(tile.column + i * BOX, k_box);
      if (!shape.pair)
        copy_box(boxes, b, corner.x, corner.y, landed);
      else if (i % 2 == blockIdx.y % 2)
        copy_box_to_pair(boxes, b, corner.x, corner.y, landed);
    }
  }
}

/* Starts the weights on their way from memory while the kernel before this one still runs. */
template <int WIDTH, class Output>
__device__ void prefetch_weights(const CUtensorMap &b, const Tile &tile) {
  constexpr int BOXES = WIDTH / BOX;
  for (int box = tile.first_box * BOXES + threadIdx.x % 32; box < tile.end_box * BOXES; box += 32) {
    const int2 corner = box_corner<Output::B_TURNED>(tile.column + box % BOXES * BOX, box / BOXES);
    prefetch_box(b, corner.x, corner.y);
  }
}

__device__ void sync_workers() { asm volatile("bar.sync 1, %0;" ::"n"(int(WORKERS)) : "memory"); }

/* Leaves the tile's sums in shared memory, in place of the stages. */
template <int WIDTH, class Output>
__device__ void multiply(const Shape &shape, const Tile &tile, Ring &ring, char *stages) {
  const int warpgroup = threadIdx.x / 128, warp = threadIdx.x / 32, lane = threadIdx.x % 32;
  float sums[WIDTH / 2] = {};
  pin_sums(sums);
  Cursor at;
  for (int k_box = tile.first_box; k_box < tile.end_box; k_box++, at.advance(shape.stages)) {
    const char *boxes = stages + at.stage * stage_bytes(WIDTH);
    ring.landed[at.stage].wait(at.parity);
    warpgroup_begin();
#pragma unroll
    for (int slice = 0; slice < BOX / 16; slice++)
      warpgroup_multiply<Output::A_TURNED, Output::B_TURNED>(
          sums, describe_operand<Output::A_TURNED>(boxes + warpgroup * BOX_BYTES, slice),
          describe_operand<Output::B_TURNED>(boxes + HEIGHT / BOX * BOX_BYTES, slice));
    warpgroup_commit();
    warpgroup_wait<0>(); /* the other warpgroups keep the tensor cores busy meanwhile */
    if (!shape.pair) {
      if (lane == 0) ring.used[at.stage].arrive();
    } else if (lane < 2)
      ring.used[at.stage].arrive_in_block(lane);
  }
  pin_sums(sums);

  sync_workers(); /* the other warpgroup has read its last stage */
  float *corner =
      reinterpret_cast<float *>(stages) + (16 * warp + lane / 4) * sums_pitch(WIDTH) + 2 * (lane % 4);
#pragma unroll
  for (int i = 0; i < WIDTH / 2; i += 2)
    *reinterpret_cast<float2 *>(corner + i % 4 / 2 * 8 * sums_pitch(WIDTH) + i / 4 * 8) = {sums[i],
                                                                                           sums[i + 1]};
}

/* The octet at `sums` in this block, or its sum over the cluster's blocks in their order. */
__device__ Octet add_up(float *sums) {
  if (gridDim.z == 1) return Array{sums, DT_F32}.load(0);
  Octet total = {};
  for (unsigned block = 0; block < gridDim.z; block += 2) {
    const Raw even = Array{cooperative_groups::this_cluster().map_shared_rank(sums, block), DT_F32}.fetch(0);
    const Raw odd =
        Array{cooperative_groups::this_cluster().map_shared_rank(sums, block + 1), DT_F32}.fetch(0);
    total += decode_f32(even);
    total += decode_f32(odd);
  }
  return total;
}

/* A thread keeps its column and goes down the rows, with the sink's loads two rows ahead. */
template <int WIDTH, class Output>
__device__ void hand_over(const Shape &shape, const Tile &tile, const Output &output, float *sums) {
  constexpr int STRIDE = WORKERS / (WIDTH / OCTET), AHEAD = 2;
  const int band = HEIGHT / gridDim.z, offset = threadIdx.x % (WIDTH / OCTET) * OCTET,
            column = tile.column + offset;
  const int first = tile.row + band * blockIdx.z + threadIdx.x / (WIDTH / OCTET);
  const int end = column < shape.n ? min(tile.row + band * int(blockIdx.z + 1), shape.m) : 0;

  typename Output::Fetched fetched[AHEAD];
#pragma unroll
  for (int i = 0; i < AHEAD; i++)
    if (first + i * STRIDE < end) fetched[i] = output.fetch(first + i * STRIDE, column);
  if (gridDim.z == 1)
    sync_workers();
  else
    cooperative_groups::this_cluster().sync();

#pragma unroll 1
  for (int next = first; next < end; next += AHEAD * STRIDE) {
#pragma unroll
    for (int i = 0; i < AHEAD; i++) {
      const int row = next + i * STRIDE;
      if (row < end)
        output.put(row, column, add_up(sums + (row - tile.row) * sums_pitch(WIDTH) + offset), fetched[i]);
      if (row + AHEAD * STRIDE < end) fetched[i] = output.fetch(row + AHEAD * STRIDE, column);
    }
  }
  if (gridDim.z > 1 || shape.pair)
    cooperative_groups::this_cluster().sync(); /* others may still be reading this block's sums */
}

/* The work of one more column of blocks, past the last tile. */
__device__ void sum_biases(const Shape &shape, const GradientOutput &output, Octet *scratch) {
  const int octets = HEIGHT / OCTET / gridDim.z, first = blockIdx.y * HEIGHT + blockIdx.z * octets * OCTET;
  const int bias = first + threadIdx.x * OCTET;
  const Octet sum = sum_down_rows(output.errors, shape.k, shape.m, first, octets, scratch);
  if (int(threadIdx.x) < octets && bias < shape.m) output.sink.put(output.sink.biases + bias, sum);
}

template <int WIDTH>
__device__ void prefetch_state(const Shape &shape, const Tile &tile, const GradientOutput &output) {
  const GradientSink &sink = output.sink;
  const int band = HEIGHT / gridDim.z, row = tile.row + band * blockIdx.z + threadIdx.x;
  if (sink.deferred.data || int(threadIdx.x) >= min(band, shape.prefetch) || row >= shape.m) return;
  const size_t at = output.index(row, tile.column);
  const unsigned count = min(WIDTH, shape.n - tile.column);
  prefetch_to_l2(sink.weights.operand.address(at), 2 * count);
  prefetch_to_l2(sink.weights.remainder + at / OCTET, 2 * count);
  if (sink.moment.words) prefetch_to_l2(sink.moment.words + at / 4, 4 * count);
  if (sink.second_moment.words) prefetch_to_l2(sink.second_moment.words + at / 4, 4 * count);
}
#endif

template <int WIDTH, class Output>
__global__ void __launch_bounds__(THREADS, WIDTH == 256 ? 1 : 2)
    product_kernel(const __grid_constant__ CUtensorMap a, const __grid_constant__ CUtensorMap b, Shape shape,
                   Output output) {
#ifdef __CUDA_ARCH_FEAT_SM90_ALL
  extern __shared__ char unaligned[];
  __shared__ Ring ring;
  char *stages = unaligned + -shared_address(unaligned) % SWIZZLE_BYTES;
  const unsigned k_boxes = divide_up<int>(shape.k, BOX);
  const Tile tile = {int(blockIdx.y * HEIGHT), int(blockIdx.x * WIDTH), int(k_boxes * blockIdx.z / gridDim.z),
                     int(k_boxes * (blockIdx.z + 1) / gridDim.z)};

  if constexpr (Output::IS_GRADIENT) {
    if (tile.column >= shape.n) {
      await_previous_kernel();
      if (threadIdx.x < WORKERS) sum_biases(shape, output, reinterpret_cast<Octet *>(stages));
      return;
    }
    prefetch_state<WIDTH>(shape, tile, output);
  }
  if (threadIdx.x == WORKERS) {
    prefetch_map(a);
    prefetch_map(b);
    for (int stage = 0; stage < shape.stages; stage++) {
      ring.landed[stage].init(1);
      ring.used[stage].init(WORKERS / 32 * (shape.pair ? 2 : 1));
    }
    publish_barriers();
  }
  if (!Output::IS_GRADIENT && threadIdx.x >= WORKERS && blockIdx.y == 0 && shape.prefetch)
    prefetch_weights<WIDTH, Output>(b, tile);
  if (shape.pair)
    cooperative_groups::this_cluster().sync();
  else
    __syncthreads();
  await_previous_kernel();

  if (threadIdx.x < WORKERS) {
    multiply<WIDTH, Output>(shape, tile, ring, stages);
    hand_over<WIDTH>(shape, tile, output, reinterpret_cast<float *>(stages));
  } else if (threadIdx.x == WORKERS) {
    copy_operands<WIDTH, Output>(a, b, shape, tile, ring, stages);
  }
#endif
}

/* ---- The host's side ---- */

struct Tiling {
  int width, split;
};

/* Wide tiles read the operands least, so they are used wherever they nearly fill the GPU. Else narrow tiles,
 * with k split as far as there are multiprocessors and boxes for it. */
Tiling choose_tiling(const Device &device, const Product &product) {
  auto tiles = [&](int width) {
    return size_t(divide_up<int>(product.m, HEIGHT)) * divide_up(product.n, width);
  };
  const size_t room = device.multiprocessors;
  if (product.n > BOX && tiles(128) >= room * 3 / 4) return {128, 1};
  int split = 1;
  while (split < 8 && tiles(64) * split * 2 <= room * knob("DT_ROOM", 100) / 100 &&
         product.k >= split * 2 * knob("DT_MINK", 128))
    split *= 2;
  return {64, split};
}

template <class Output>
dt_status run_product(const Lane &lane, const Product &product, const Output &output,
                      const std::string &tag) {
  auto tune = [&](const char *name, int usual) {
    return knob(("DT_" + tag + name).c_str(), knob((std::string("DT_") + name).c_str(), usual));
  };
  Tiling tiling = choose_tiling(*lane.device, product);
  if (product.m >= 1024 && product.n >= 1024) tiling.width = tune("WIDTH", tiling.width);
  const int pair = tiling.split == 1 && tiling.width >= 128 && tune("PAIR", 0);
  const int stages = std::min<int>(MOST_STAGES, (tiling.width == 256 ? 200 : tune("SMEM", 100)) * 1024 /
                                                    stage_bytes(tiling.width));

  Grid grid = {dim3(divide_up(product.n, tiling.width) + Output::IS_GRADIENT,
                    round_up(divide_up<int>(product.m, HEIGHT), 1 + pair), tiling.split),
               THREADS};
  grid.cluster = dim3(1, 1 + pair, tiling.split);
  grid.shared_bytes = SWIZZLE_BYTES + std::max<size_t>(stages * stage_bytes(tiling.width),
                                                       HEIGHT * sums_pitch(tiling.width) * sizeof(float));

  CUtensorMap a, b;
  DT_TRY(map_matrix(&a, product.a, product.m, product.k));
  DT_TRY(map_matrix(&b, product.b, product.k, product.n));
  const Shape shape = {product.m, product.n, product.k,
                       stages,    pair,      tune("PREFETCH", Output::IS_GRADIENT ? 0 : 1)};
  return launch(lane, grid,
                tiling.width == 64    ? product_kernel<64, Output>
                : tiling.width == 128 ? product_kernel<128, Output>
                                      : product_kernel<256, Output>,
                a, b, shape, output);
}

} // namespace

/* The module does not link the driver, so it asks for the call. */
dt_status map_matrix(CUtensorMap *map, const Matrix &matrix, int rows, int columns) {
  static PFN_cuTensorMapEncodeTiled_v12000 encode;
  if (!encode)
    CUDA_TRY(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", reinterpret_cast<void **>(&encode),
                                              12000, cudaEnableDefault));
  if (matrix.transposed) std::swap(rows, columns);
  const cuuint64_t extent[] = {cuuint64_t(columns), cuuint64_t(rows)},
                   pitch_bytes[] = {cuuint64_t(matrix.pitch) * 2};
  const cuuint32_t box[] = {BOX, BOX}, steps[] = {1, 1};
  const CUresult result =
      encode(map, CU_TENSOR_MAP_DATA_TYPE_BFLOAT16, 2, matrix.values.data, extent, pitch_bytes, box, steps,
             CU_TENSOR_MAP_INTERLEAVE_NONE, CU_TENSOR_MAP_SWIZZLE_128B, CU_TENSOR_MAP_L2_PROMOTION_L2_256B,
             CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE);
  return result == CUDA_SUCCESS
             ? DT_OK
             : DT_FAIL(DT_FAILED, "CUDA: error %d, in cuTensorMapEncodeTiled for a %d x %d matrix.", result,
                       rows, columns);
}

dt_status hopper_forward(const Lane &lane, const Product &product, const Activate &sink) {
  return run_product(lane, product, TensorOutput<Activate, false>{sink}, "F");
}

dt_status hopper_backward(const Lane &lane, const Product &product, const Backpropagate &sink) {
  return run_product(lane, product, TensorOutput<Backpropagate, true>{sink}, "B");
}

dt_status hopper_gradient(const Lane &lane, const Product &product, size_t weights,
                          const GradientSink &sink) {
  return run_product(lane, product, GradientOutput{sink, weights, product.n, product.a.values}, "G");
}
