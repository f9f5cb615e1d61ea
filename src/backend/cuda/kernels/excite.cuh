// Squeeze-and-excite: a mean over the pixels of an image, and the two small products `Squeeze` and `Excite`. The blocks
// of a cluster take one image, cut into `slices` of channels and `shares` of pixels. The first product is linear, so
// each block applies it to its own part of the mean, and one exchange gives all of them the hidden values.
#include "cluster.cuh"
#include "reduction.cuh"

constexpr int split = slices * shares;
constexpr int slice_vectors = ceil_div(channels / 8, slices);
constexpr int down = threads / across;
constexpr int partial_rows = threads / greater(across, 32);
constexpr int hidden_vectors = ceil_div(hidden, 8);
constexpr int own_columns = ceil_div(columns, split);

/// `Count` rows of weights, of `Vectors` x 8 each, shared out among teams of threads and held in their registers.
template <class T, int Count, int Vectors, int team>
class Weights {
 public:
  static constexpr int turns = ceil_div(Vectors, team);
  const int row = threadIdx.x / team;
  const int member = threadIdx.x % team;

  DEVICE Weights(const T* first, int pitch, int rows, int vectors) {
    UNROLL for (int turn = 0; turn < turns; ++turn) {
      const int vector = turn * team + member;
      if (row < lesser(rows, Count) && vector < lesser(vectors, Vectors))
        held_[turn].template read<8>(0, first + row * pitch + 8 * vector);
    }
  }

  /// Every member of the team gets it.
  DEVICE float dot(const float* values) const {
    float totals[2] = {};
    UNROLL for (int turn = 0; turn < turns; ++turn) {
      const int vector = turn * team + member;
      if (vector >= Vectors) break;
      Pack<float, 8> given;
      given.read<8>(0, values + 8 * vector);
      UNROLL for (int i = 0; i < 8; ++i) totals[i % 2] += given[i] * held_[turn][i];
    }
    return combine_team<sum, team>(totals[0] + totals[1]);
  }

 private:
  Pack<T, 8> held_[turns];
};

DEVICE void sum_pixels(const Params& p, Index image, int share, int vector, float (&totals)[8]) {
  constexpr int batch = threads > 512 ? 4 : 8;
  const auto* start = In::data(p) + (In::row(p, image) + 8 * vector);
  for (Index base = share * down + threadIdx.x / across; base < length(p); base += batch * down * shares) {
    PackOf<In, 8> loaded[batch];
    UNROLL for (int j = 0; j < batch; ++j) {
      const Index at = base + j * down * shares;
      if (at < length(p)) loaded[j].read<8>(0, start + reduced_offset(p, at));
    }
    UNROLL for (int j = 0; j < batch; ++j) { UNROLL for (int i = 0; i < 8; ++i) totals[i] += loaded[j][i]; }
  }
}

DEVICE void compute(const Params& p) {
  __shared__ __align__(16) float partial[partial_rows][8 * across];
  __shared__ __align__(16) float means[8 * slice_vectors];
  __shared__ __align__(16) float gathered[split][8 * hidden_vectors];
  __shared__ __align__(16) float squeezed[8 * hidden_vectors];
  __shared__ u64 arrived;
  const int rank = blockIdx.x % split;
  const Index image = p.hints.own_piece(split);
  const int first_vector = rank % slices * slice_vectors;
  const int first_column = rank * own_columns;
  if constexpr (split > 1) {
    if (threadIdx.x == 0) {
      barrier_init(shared_address(&arrived), 1);
      arrive_expecting(shared_address(&arrived), split * hidden * 4);
      publish_barriers();
    }
    cluster_arrive();
  }
  const Weights<Squeeze::Weight, hidden, slice_vectors, Squeeze::team> squeeze(
      Squeeze::weights(p) + 8 * first_vector, channels, hidden, channels / 8 - first_vector);
  const Weights<Excite::Weight, own_columns, hidden_vectors, Excite::team> excite(
      Excite::weights(p) + first_column * 8 * hidden_vectors, 8 * hidden_vectors, columns - first_column,
      hidden_vectors);
  const int column = first_column + excite.row;
  const bool writes = excite.member == 0 && excite.row < own_columns && column < columns;
  Squeeze::ColumnExtras<1> by_unit;
  ColumnExtras<1> by_column;
  if (threadIdx.x < hidden) by_unit.read(p, 0, threadIdx.x, hidden);
  if (writes) by_column.read(p, 0, column, columns);
  if constexpr (split > 1) cluster_wait();
  await_inputs();

  float totals[8] = {};
  const int vector = threadIdx.x % across;
  if (vector < slice_vectors && first_vector + vector < channels / 8)
    sum_pixels(p, image, rank / slices, first_vector + vector, totals);
  UNROLL for (int mask = 16; mask >= across; mask /= 2) {
    UNROLL for (float& total : totals) total += shuffle_xor(total, mask);
  }
  if (threadIdx.x % greater(across, 32) < across) {
    UNROLL for (int i = 0; i < 8; ++i) partial[threadIdx.x / greater(across, 32)][8 * vector + i] = totals[i];
  }
  __syncthreads();
  for (int i = threadIdx.x; i < 8 * slice_vectors; i += threads) {
    float total = 0;
    UNROLL for (const auto& row : partial) total += row[i];
    means[i] = total * (1 / static_cast<float>(length(p)));
  }
  __syncthreads();

  const float part = squeeze.dot(means);
  if constexpr (split > 1) {
    for (int block = squeeze.member; block < split && squeeze.row < hidden; block += Squeeze::team) {
      send(shared_address(&gathered[rank][squeeze.row]), shared_address(&arrived), block, part);
    }
    await_phase(shared_address(&arrived), 0);
  } else {
    if (squeeze.member == 0 && squeeze.row < hidden) gathered[0][squeeze.row] = part;
    __syncthreads();
  }
  if (threadIdx.x < 8 * hidden_vectors) {
    float value = 0;
    if (threadIdx.x < hidden) {
      UNROLL for (const auto& row : gathered) value += row[threadIdx.x];
      value = widen(narrow<Squeeze::Out::T>(Squeeze::epilogue(value, by_unit, {}, 0)));
    }
    squeezed[threadIdx.x] = value;
  }
  __syncthreads();

  const Result result[1] = {excite.dot(squeezed)};
  if (!writes) return;
  CellExtras<1> by_cell;
  by_cell.read(p, image, column, columns);
  finish<1>(p, image, column, columns, result, by_column, by_cell);
}
