/* A block's tile of a product on Hopper: from the operands in global memory to fp32 sums in shared
 * memory.
 *
 * Blocks of a cluster can work together in one of two ways. Where tiles are too few to fill the GPU they
 * *split* k, and each collects a band of the tile's rows from all of them. Where tiles are many, two blocks
 * one above the other are *paired*: they need the same boxes of b, and each copies half of them for both. */
#pragma once

#include "kernels/cuda/hopper/tiling.cuh"

struct TileBarriers {
  Barrier landed[MOST_STAGES], used[MOST_STAGES], inbox;
};

#ifdef __CUDA_ARCH_FEAT_SM90_ALL
/* Form is an output of outputs.cuh, which says how the operands are stored. */
template <class Tiling, class Form>
struct Tile : Tiling {
  using Tiling::HEIGHT, Tiling::WIDTH, Tiling::STAGE_BYTES, Tiling::PITCH, Tiling::SUMS_BYTES;
  static constexpr dt_type TYPE = Form::TYPE;
  enum : bool {
    A_TURNED = Form::A_TURNED,
    B_TURNED = Form::B_TURNED,
    SWAPS = B_TURNED && TYPE == DT_F32, /* see accumulate_swapped */
  };
  enum : int {
    MULTIPLYING_WARPS = HEIGHT / WARP_ROWS,
    DEPTH = line_values(TYPE),        /* of k, in a stage */
    B_STEP = B_TURNED ? DEPTH : +BOX, /* the columns in a box of b. A turned box is square */
  };

  const TileJob &job;
  TileBarriers &barriers;
  char *ring;
  int row, column, first_box, end_box; /* boxes along k */

  __device__ Tile(const TileJob &whole, TileBarriers &its_barriers, char *memory)
      : job(whole), barriers(its_barriers), ring(memory + -shared_address(memory) % SWIZZLE_BYTES),
        row(blockIdx.y * HEIGHT), column(blockIdx.x * WIDTH) {
    const unsigned boxes = divide_up<unsigned>(job.k, DEPTH);
    auto start_of = [&](unsigned z) { return splits() ? boxes * z >> split_bits() : boxes * z / gridDim.z; };
    first_box = splits() || Form::IS_GRADIENT ? start_of(blockIdx.z) : 0;
    end_box = splits() || Form::IS_GRADIENT ? start_of(blockIdx.z + 1) : boxes;
  }

  /* Only small tiles split, and only the others pair. Only a gradient has parts. */
  __device__ bool splits() const { return HEIGHT == BOX && job.split > 1; }
  __device__ bool paired() const { return HEIGHT > BOX && job.paired; }
  __device__ int split_bits() const { return __ffs(job.split) - 1; }

  /* The rows whose sums this block ends up with. */
  __device__ int band_rows() const { return splits() ? HEIGHT >> split_bits() : HEIGHT; }
  __device__ int band_row() const { return row + (splits() ? blockIdx.z * band_rows() : 0); }

  /* ---- The start ---- */

  /* By one thread. `other_readers` counts the warps that read the ring and do not multiply. */
  __device__ void init_barriers(int other_readers) const {
#pragma unroll
    for (int stage = 0; stage < MOST_STAGES; stage++) {
      barriers.landed[stage].init(1);
      barriers.used[stage].init((MULTIPLYING_WARPS + other_readers) * (paired() ? 2 : 1));
    }
    barriers.inbox.init(1);
    if (splits()) barriers.inbox.arrive_expecting(SUMS_BYTES - (SUMS_BYTES >> split_bits()));
    publish_barriers();
  }

  __device__ void await_barriers() const {
    __syncthreads();
    if (!splits() && !paired()) return;
    cluster_arrive();
    cluster_wait();
  }

  /* ---- The ring ---- */

  /* By one thread, from `at` on. */
  __device__ void copy_operands(const CUtensorMap &a, const CUtensorMap &b, Cursor &at) const {
#pragma unroll 1
    for (int k = first_box * DEPTH; k < end_box * DEPTH; k += DEPTH, at.advance(job.stages)) {
      char *box = ring + at.stage * STAGE_BYTES;
      Barrier &landed = barriers.landed[at.stage];
      barriers.used[at.stage].wait(at.parity ^ 1);
      landed.arrive_expecting(STAGE_BYTES);
#pragma unroll
      for (int i = 0; i < HEIGHT; i += BOX, box += BOX_BYTES)
        copy_box(box, a, A_TURNED ? row + i : k, A_TURNED ? k : row + i, landed);
#pragma unroll
      for (int i = 0; i < WIDTH; i += B_STEP, box += B_STEP * LINE_BYTES) {
        const int x = B_TURNED ? column + i : k, y = B_TURNED ? k : column + i;
        if (!paired())
          copy_box(box, b, x, y, landed);
        else if (i / B_STEP % 2 == blockIdx.y % 2)
          copy_box_to_pair(box, b, x, y, landed);
      }
    }
  }

  /* By the same thread, at the end: the other block's last arrivals must find this block still there. */
  __device__ void await_pair(Cursor at) const {
#pragma unroll 1
    for (int i = 0; paired() && i < job.stages; i++, at.advance(job.stages))
      barriers.used[at.stage].wait(at.parity ^ 1);
  }

  /* A warp has done with a stage. */
  __device__ void release(int stage) const {
    const int lane = threadIdx.x % 32;
    if (paired() && lane < 2) barriers.used[stage].arrive_in_block(lane);
    if (!paired() && lane == 0) barriers.used[stage].arrive();
  }

  /* By all the workers. `other_readers` counts the threads in sum_rows_of_a. */
  __device__ void multiply(int warp, int other_readers) const {
    float sums[WIDTH / 2] = {};
    if (Cursor at; warp < MULTIPLYING_WARPS) {
      if constexpr (SWAPS)
        accumulate_swapped(warp, at, sums);
      else
        accumulate(warp / 4, at, sums, [](int) {});
    }
    asm volatile("bar.sync 1, %0;" ::"r"(WORKERS + other_readers) : "memory"); /* nobody reads the ring now */
    if (warp >= MULTIPLYING_WARPS) return;

    const int lane = threadIdx.x % 32;
    float(*rows)[PITCH] = reinterpret_cast<float(*)[PITCH]>(ring);
    auto store = [&](int r, int c, float2 pair) { reinterpret_cast<float2 &>(rows[r][c]) = pair; };
#pragma unroll
    for (int j = 0; j < WIDTH / 8; j++)
#pragma unroll
      for (int i = 0; i < 2; i++) {
        const float *four = sums + 4 * j;
        if (SWAPS)
          store(8 * j + 2 * (lane % 4) + i, warp / 2 * B_STEP + pair_in_line(warp % 2),
                {four[i], four[i + 2]});
        else
          store(WARP_ROWS * warp + lane / 4 + 8 * i, 8 * j + 2 * (lane % 4), {four[2 * i], four[2 * i + 1]});
      }
    if (splits()) publish_shared();
  }

  /* A stage's products are queued before the stage before it is waited for, except in a gradient's medium
   * tiles: their ring is short, and another block keeps the tensor cores busy. meanwhile(box) is called while
   * a box's products run. */
  template <class Meanwhile>
  __device__ void accumulate(int warpgroup, Cursor &at, float (&sums)[WIDTH / 2], Meanwhile meanwhile) const {
    constexpr bool RUNS_AHEAD = !(Form::IS_GRADIENT && WIDTH == 128);
    int previous = -1;
    pin_sums(sums);
#pragma unroll 1
    for (int box = first_box; box < end_box; box++, previous = at.stage, at.advance(job.stages)) {
      const char *a = ring + at.stage * STAGE_BYTES + warpgroup * BOX_BYTES,
                 *b = ring + at.stage * STAGE_BYTES + HEIGHT / BOX * BOX_BYTES;
      barriers.landed[at.stage].wait(at.parity);
      warpgroup_begin();
#pragma unroll
      for (int slice = 0; slice < LINE_SLICES; slice++)
        warpgroup_multiply<TYPE, A_TURNED, B_TURNED>(sums, describe_operand<A_TURNED>(a, slice),
                                                     describe_operand<B_TURNED>(b, slice));
      warpgroup_commit();
      warpgroup_wait<RUNS_AHEAD ? 1 : 0>();
      if (!RUNS_AHEAD)
        release(at.stage);
      else if (previous >= 0)
        release(previous);
      meanwhile(box);
    }
    warpgroup_wait<0>();
    pin_sums(sums);
    if (RUNS_AHEAD) release(previous);
  }

  /* A turned b in tf32 must be the tensor cores' first operand, so they compute the tile's transpose: a warp
   * has 16 of the columns, and all rows. Only a small tile leaves the registers to load a fragment while the
   * one before is multiplied. */
  __device__ void accumulate_swapped(int warp, Cursor &at, float (&sums)[WIDTH / 2]) const {
    static_assert(HEIGHT == WIDTH);
    const int line = threadIdx.x % 4, byte = pair_in_line(warp % 2) * sizeof(float);
    const uint32_t box_of_b = (HEIGHT + warp / 2 * B_STEP) * LINE_BYTES;
    const uint32_t early = box_of_b + line * LINE_BYTES + swizzled(line, byte),
                   late = box_of_b + (line + 4) * LINE_BYTES + swizzled(line + 4, byte);
    pin_sums(sums);
#pragma unroll 1
    for (int box = first_box; box < end_box; box++, at.advance(job.stages)) {
      const char *stage = ring + at.stage * STAGE_BYTES;
      barriers.landed[at.stage].wait(at.parity);
#pragma unroll
      for (int slice = 0; slice < LINE_SLICES; slice++) {
        const uint32_t lines = shared_address(stage) + slice * DEPTH / LINE_SLICES * LINE_BYTES;
        const Fragment b = load_fragment_by_pairs(lines + early, lines + late);
        warpgroup_begin();
        warpgroup_multiply<TYPE, false>(sums, b, describe_operand<false>(stage, slice));
        warpgroup_commit();
        warpgroup_wait<HEIGHT == BOX ? 1 : 0>();
      }
      warpgroup_wait<0>();
      release(at.stage);
    }
    pin_sums(sums);
  }

  /* Adds this lane's share of a stage to the sums of a's `vec`-th eight rows. Every `vecs`-th lane has
   * the same rows, and they share out k. */
  __device__ void add_rows_of_a(const char *stage, int vec, int vecs, Vec8 &sum) const {
    const int lane = threadIdx.x % 32;
    if constexpr (A_TURNED) {
      const uint4 *pieces = reinterpret_cast<const uint4 *>(stage + vec / 8 * BOX_BYTES);
#pragma unroll 2
      for (int line = lane / vecs; line < BOX; line += 32 / vecs)
        sum += decode_bf16(pieces[line * 8 + (vec ^ line) % 8]);
    } else {
      const char *lines = stage + vec * VEC * LINE_BYTES;
#pragma unroll 2
      for (int k = lane; k < lane + vecs; k++)
#pragma unroll
        for (int i = 0; i < VEC; i++)
          sum[i] += *reinterpret_cast<const float *>(lines + i * LINE_BYTES +
                                                     swizzled(i, k % DEPTH * sizeof(float)));
    }
  }

  /* By one warp, in a gradient: calls take(r, sums over k of a's rows r to r + 7). The blocks of a row of
   * tiles all see the same a, and deal its vecs out among themselves. */
  template <class Take>
  __device__ void sum_rows_of_a(Take take) const {
    int vecs = HEIGHT / VEC; /* this block's: a power of two */
    while (vecs > 1 && vecs / 2 * gridDim.x >= HEIGHT / VEC) vecs /= 2;
    const int lane = threadIdx.x % 32, vec = blockIdx.x * vecs + (lane & (vecs - 1));
    const bool wanted = vec < HEIGHT / VEC && row + vec * VEC < job.m;

    Vec8 sum = {};
    Cursor at;
#pragma unroll 1
    for (int box = first_box; box < end_box; box++, at.advance(job.stages)) {
      barriers.landed[at.stage].wait(at.parity);
      if (wanted) add_rows_of_a(ring + at.stage * STAGE_BYTES, vec, vecs, sum);
      __syncwarp();
      release(at.stage);
    }
    asm volatile("bar.arrive 1, %0;" ::"n"(WORKERS + 32) : "memory");

    for (int distance = 16; distance >= vecs; distance /= 2) {
#pragma unroll
      for (int i = 0; i < VEC; i++) sum[i] += __shfl_xor_sync(~0u, sum[i], distance);
    }
    if (wanted && lane < vecs) take(row + vec * VEC, sum);
  }

  /* ---- The sums, for all the workers ---- */

  __device__ void await_sums() const {
    asm volatile("bar.sync 2, %0;" ::"n"(int(WORKERS)) : "memory");
    if (!splits()) return;
    const unsigned band_bytes = SUMS_BYTES >> split_bits(), block = threadIdx.x / 32;
    if (block < unsigned(job.split) && block != blockIdx.z && elected())
      copy_to_block(block, ring + Tiling::inbox_offset(job) + blockIdx.z * band_bytes,
                    ring + block * band_bytes, band_bytes, barriers.inbox);
    barriers.inbox.wait(0);
    cluster_arrive();
  }

  /* A vec8 of the band's row `r`. A split's parts are added in the order of k: the
   * others' from the inbox, and this block's own from where it wrote them. */
  __device__ Vec8 sums_at(int r, int offset) const {
    auto of_part = [&](int part) {
      const bool is_own = !splits() || part == int(blockIdx.z);
      return Array{ring + (is_own ? 0 : Tiling::inbox_offset(job)), DT_F32}.load(
          (part * band_rows() + r) * PITCH + offset);
    };
    Vec8 total = of_part(0);
#pragma unroll 1
    for (int part = 1; splits() && part < job.split; part++) total += of_part(part);
    return total;
  }

  /* This block's sums must outlive their copies, which have all landed once every block has arrived. */
  __device__ void leave() const {
    if (splits()) cluster_wait();
  }
};
#endif
