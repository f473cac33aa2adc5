/* A dense layer's wgrad, dw = dy' x, over few rows (a short K), fused with the update, in tf32 or bf16, on
 * GPUs that hopper/ does not serve.
 *
 * It is bound by the update's memory traffic, not by its GEMM. So modest mma.sync code that ends in the
 * epilogue beats cuBLAS, whose result would be written and read again. */
#include "kernels/cuda/core/reduce.cuh"
#include "kernels/cuda/fused/fused.cuh"
#include "kernels/cuda/layers/dense.cuh"

namespace {

/* A block's tile is TILE_M outputs by TILE_N inputs, and takes TILE_K rows at a time. A warp's tile is
 * square. */
enum { TILE_M = 64, TILE_N = 128, TILE_K = 32, WARP_TILE = 32, BLOCKS_PER_SM = 3 };
enum : size_t { STATIC_BYTES = TILE_M * (TILE_N + VEC) * sizeof(float) };

#if __CUDA_ARCH__ >= 800
__device__ float round_to_tf32(float value) {
  uint32_t bits;
  asm("cvt.rna.tf32.f32 %0, %1;" : "=r"(bits) : "f"(value));
  return __uint_as_float(bits);
}

/* acc[16][8] += a[16][8] b[8][8], by a warp. With g = lane / 4 and t = lane % 4, a lane's i-th values are
 *
 *   a[g + 8 (i % 2)][t + 4 (i / 2)]      b[t + 4 i][g]      acc[g + 8 (i / 2)][2 t + i % 2] */
__device__ void mma_m16n8k8(float (&acc)[4], const float (&a)[4], const float (&b)[2]) {
  asm("mma.sync.aligned.m16n8k8.row.col.f32.tf32.tf32.f32 {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, "
      "{%0, %1, %2, %3};"
      : "+f"(acc[0]), "+f"(acc[1]), "+f"(acc[2]), "+f"(acc[3])
      : "r"(__float_as_uint(a[0])), "r"(__float_as_uint(a[1])), "r"(__float_as_uint(a[2])),
        "r"(__float_as_uint(a[3])), "r"(__float_as_uint(b[0])), "r"(__float_as_uint(b[1])));
}

/* Shared memory for a matrix, of which each thread moves EACH Vec8s. */
template <int HEIGHT, int WIDTH>
struct alignas(16) SharedTile {
  enum : int {
    PITCH = WIDTH + VEC, /* padding against bank conflicts */
    EACH = HEIGHT * WIDTH / VEC / BLOCK_THREADS,
  };
  float values[HEIGHT][PITCH];

  __device__ static int row(int i) { return (i * BLOCK_THREADS + threadIdx.x) / (WIDTH / VEC); }
  __device__ static int column() { return threadIdx.x % (WIDTH / VEC) * VEC; }
  __device__ Array vec(int i) { return {&values[row(i)][column()], DT_F32}; }

  __device__ static void fetch(const Tensor &from, int top, int left, RawVec8 (&raw)[EACH]) {
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      const bool inside = top + row(i) < from.rows && left + column() < from.pitch();
      raw[i] = inside ? from.fetch(size_t(top + row(i)) * from.pitch() + left + column()) : RawVec8{};
    }
  }

  /* tf32 holds any bf16 exactly. */
  __device__ void fill(const Tensor &from, const RawVec8 (&raw)[EACH]) {
#pragma unroll
    for (int i = 0; i < EACH; i++) {
      Vec8 v = from.decode(raw[i]);
#pragma unroll
      for (int j = 0; j < VEC; j++) v[j] = round_to_tf32(v[j]);
      vec(i).store(0, v);
    }
  }
};

using DyTile = SharedTile<TILE_K, TILE_M>;
using XTile = SharedTile<TILE_K, TILE_N>;
using DwTile = SharedTile<TILE_M, TILE_N>;

union Shared {
  struct {
    DyTile dy;
    XTile inputs;
  } operands;
  DwTile dw;
  Vec8 bias_scratch[BLOCK_THREADS];
};

/* The next rows are prefetched into registers while these are multiplied. Leaves the block's accumulators in
 * shared.dw. */
__device__ void mainloop(const Tensor &dy, const Tensor &inputs, Shared &shared) {
  const int out = threadIdx.x / 32 % 2 * WARP_TILE, in = threadIdx.x / 64 * WARP_TILE;
  const int g = threadIdx.x % 32 / 4, t = threadIdx.x % 4;
  float acc[WARP_TILE / 16][WARP_TILE / 8][4] = {};
  RawVec8 next_dy[DyTile::EACH], next_x[XTile::EACH];
  auto fetch = [&](int top) {
    DyTile::fetch(dy, top, blockIdx.y * TILE_M, next_dy);
    XTile::fetch(inputs, top, blockIdx.x * TILE_N, next_x);
  };

  fetch(0);
  for (int top = 0; top < dy.rows; top += TILE_K) {
    shared.operands.dy.fill(dy, next_dy);
    shared.operands.inputs.fill(inputs, next_x);
    __syncthreads();
    fetch(top + TILE_K);
#pragma unroll 1
    for (int row = t; row < TILE_K; row += 8) {
      const auto &dy_tile = shared.operands.dy.values;
      const auto &x = shared.operands.inputs.values;
#pragma unroll
      for (int i = 0; i < WARP_TILE / 16; i++)
#pragma unroll
        for (int j = 0; j < WARP_TILE / 8; j++) {
          const int m = out + 16 * i + g, n = in + 8 * j + g;
          mma_m16n8k8(acc[i][j],
                      {dy_tile[row][m], dy_tile[row][m + 8], dy_tile[row + 4][m], dy_tile[row + 4][m + 8]},
                      {x[row][n], x[row + 4][n]});
        }
    }
    __syncthreads();
  }
#pragma unroll
  for (int i = 0; i < WARP_TILE / 8; i++)
#pragma unroll
    for (int j = 0; j < WARP_TILE / 8; j++) {
      const float *pair = acc[i / 2][j] + i % 2 * 2;
      reinterpret_cast<float2 &>(shared.dw.values[out + 8 * i + g][in + 8 * j + 2 * t]) = {pair[0], pair[1]};
    }
  __syncthreads();
}

/* Two Vec8s' fetches are in flight at a time. */
__device__ void run_epilogue(DwTile &dw, const WeightLayout &place, const UpdateEpilogue &epilogue) {
  const int top = blockIdx.y * TILE_M, in = blockIdx.x * TILE_N + DwTile::column();
  auto inside = [&](int i) { return top + DwTile::row(i) < place.rows && in < place.pitch; };
  auto index = [&](int i) { return place.weights + size_t(top + DwTile::row(i)) * place.pitch + in; };
#pragma unroll 1
  for (int first = 0; first < DwTile::EACH; first += 2) {
    UpdateEpilogue::Fetched old[2] = {};
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (inside(first + i)) old[i] = epilogue.fetch(index(first + i));
#pragma unroll
    for (int i = 0; i < 2; i++)
      if (inside(first + i)) epilogue.store(index(first + i), dw.vec(first + i).load(0), old[i]);
  }
}
#endif

/* The grid's last column has the biases. */
__global__ void __launch_bounds__(BLOCK_THREADS, BLOCKS_PER_SM)
    short_wgrad_kernel(Tensor dy, Tensor inputs, WeightLayout place, UpdateEpilogue epilogue) {
#if __CUDA_ARCH__ >= 800
  __shared__ Shared shared;
  static_assert(sizeof shared == STATIC_BYTES);
  await_previous_kernel();
  if (blockIdx.x < gridDim.x - 1) {
    mainloop(dy, inputs, shared);
    run_epilogue(shared.dw, place, epilogue);
  } else {
    const int first = blockIdx.y * TILE_M, out = first + threadIdx.x * VEC;
    const Vec8 sum = column_sums(dy, dy.rows, place.rows, first, TILE_M / VEC, shared.bias_scratch);
    if (threadIdx.x < TILE_M / VEC && out < place.rows) epilogue.store(place.biases + out, sum);
  }
#endif
}

struct ShortWgradDense : CublasDense {
  ShortWgradDense(Plan &plan, int index) : CublasDense(plan, index, "gradient-short") {}
  dt_status wgrad(const Context &context) override;
};

dt_status ShortWgradDense::wgrad(const Context &context) {
  const dim3 blocks(divide_up<int>(place.pitch, TILE_N) + 1, divide_up<int>(place.rows, TILE_M));
  /* Few blocks claim so much shared memory that one neighbour more does not fit, or the scheduler would pack
   * them onto a few SMs. */
  const Device &device = *context.stream.device;
  const size_t neighbours = divide_up<size_t>(size_t(blocks.x) * blocks.y, device.sm_count);
  const size_t share = neighbours < BLOCKS_PER_SM ? device.shared_bytes / (neighbours + 1) + 1024 : 0;
  const size_t claim = share > STATIC_BYTES ? share - STATIC_BYTES : 0;
  return launch(context.stream, {blocks, BLOCK_THREADS, claim}, short_wgrad_kernel,
                context.wgrad_operand(stage, context.dy(stage)),
                context.wgrad_operand(stage, context.x(stage)), place, context.wgrad_epilogue(stage));
}

/* The rows are the whole bunch's, so that the number of ranks does not choose the arithmetic. */
bool supports(const Plan &plan, int stage) {
  const int MAX_ROWS = 256;
  return plan.stages[stage].kind == STAGE_DENSE && !plan.spec.gather.is_sequence && plan.trains(stage) &&
         plan.spec.precision != PRECISION_FP32 && plan.spec.bunch <= MAX_ROWS;
}

std::unique_ptr<Layer> make(Plan &plan, int stage) { return std::make_unique<ShortWgradDense>(plan, stage); }

} // namespace

const FastPath short_wgrad_path = {supports, make};
