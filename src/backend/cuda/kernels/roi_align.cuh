#include "pointwise.cuh"

/// The samples of one cell along one axis.
class Samples {
 public:
  struct Sample {
    bool inside;
    Index offsets[2];
    Result weights[2];
  };

  DEVICE Samples(const Params& p, const Index* at, int axis) : extent_(extent(p, axis)), pitch_(pitch(p, axis)) {
    const auto* corner = boxes(p) + box_offset(p, at) + (1 - axis) * corner_pitch(p);
    const Result from = widen(corner[0]);
    side_ = (static_cast<Result>(widen(corner[2 * corner_pitch(p)])) - from) / cells(axis);
    start_ = from + at[2 + axis] * side_;
    count = end = samples;
    if (samples > 0) return;
    count = end = within(fn::ceil(side_), 1 << 30);
    // A box may be far larger than the image, so only the samples near it are visited.
    if (count > 2 * extent_) first = sample_near(-1, -2), end = sample_near(extent_, 2);
  }

  DEVICE Sample operator[](int i) const {
    const Result at = start_ + (i + Result(0.5)) * side_ / count;
    if (!(at >= -1 && at <= extent_ && extent_ > 0)) return {};
    const Index low = fn::min<Index>(fn::max<Index>(static_cast<Index>(at), 0), extent_ - 1);
    const Result next = at > 0 && low < extent_ - 1 ? at - low : 0;
    return {true, {low * pitch_, fn::min<Index>(low + 1, extent_ - 1) * pitch_}, {1 - next, next}};
  }

  int count, first = 0, end;

 private:
  /// NaN gives 0.
  template <class T>
  static DEVICE int within(T value, int most) {
    return value >= most ? most : value > 0 ? static_cast<int>(value) : 0;
  }
  DEVICE int sample_near(double position, double margin) const {
    return within((position - start_) * count / side_ + margin, count);
  }

  Index extent_, pitch_;
  Result side_, start_;
};

DEVICE void compute(const Params& p) {
  for_each_cell(p, [&](Index row, Index column, Result(&results)[width]) {
    Index at[rank];
    locate(p, row, column, at);
    const i64 image = images(p)[image_offset(p, at)];
    const Samples down(p, at, 0);
    const Samples across(p, at, 1);
    const i64 count = i64{down.count} * across.count;
    i64 inside = 0;
    UNROLL for (int i = 0; i < width; ++i) results[i] = takes_max ? lowest<Result>() : 0;
    for (int y = down.first; y < down.end && image >= 0 && image < image_count(p); ++y) {
      const Stored* plane = source(p) + static_cast<Index>(image) * image_pitch(p) + channel_offset(p, at);
      const Samples::Sample line = down[y];
      for (int x = across.first; x < across.end && line.inside; ++x) {
        const Samples::Sample place = across[x];
        if (!place.inside) continue;
        ++inside;
        UNROLL for (int corner = 0; corner < 4; ++corner) {
          const auto pixel = load_adjacent(plane + line.offsets[corner / 2] + place.offsets[corner % 2]);
          const Result weight = line.weights[corner / 2] * place.weights[corner % 2];
          UNROLL for (int i = 0; i < width; ++i) {
            results[i] = takes_max ? fn::max(results[i], weight * pixel[i]) : results[i] + weight * pixel[i];
          }
        }
      }
    }
    UNROLL for (int i = 0; i < width; ++i) {
      if (takes_max && (inside < count || count == 0)) results[i] = fn::max(results[i], Result(0));
      if (!takes_max && count > 0) results[i] *= 1 / static_cast<Result>(count);
    }
  });
}
