#include "epilogue.cuh"
#include "sorting.cuh"

/// Orders as the value does.
template <class T>
DEVICE Key ordered_bits(T x) {
  constexpr Key sign = Key{1} << (8 * sizeof(Key) - 1);
  if constexpr (floating<T>) {
    Key bits;
    if constexpr (sizeof(T) == 8) {
      bits = __double_as_longlong(x);
    } else {
      bits = __float_as_uint(x);
    }
    if (x != x) return ~Key{0};
    return (bits & sign) != 0 ? sign - (bits ^ sign) : sign + bits;
  } else {
    return is_signed<T> ? static_cast<Key>(x) ^ sign : static_cast<Key>(x);
  }
}

DEVICE void compute(const Params& p) {
  await_inputs();
  if (p.phase == 0) {
    sort_runs(p, [&](Index line, Index position) {
      const Key key = ordered_bits(load<In, 1>(p, line, position, length(p))[0]);
      return descending ? ~key : key;
    });
  } else if (p.phase == 1) {
    merge_runs(p);
  } else if (thread_number() < lines(p) * wanted(p)) {
    const Index line = thread_number() / wanted(p);
    const Index place = thread_number() % wanted(p);
    const Entry entry = static_cast<const Entry*>(p.area[0])[line * length(p) + place];
    const Result result[1] = {static_cast<Result>(entry.position)};
    finish<1>(p, line, place, wanted(p), result);
  }
}
