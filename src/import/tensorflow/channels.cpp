#include "import/tensorflow/channels.h"

#include <algorithm>

#include "import/formulas.h"

namespace kiln::tensorflow {
namespace {

Ints last_to_second(int rank) {
  Ints order = axes_between(0, rank);
  std::rotate(order.begin() + 1, order.end() - 1, order.end());
  return order;
}

Ints second_to_last(int rank) {
  Ints order = axes_between(0, rank);
  std::rotate(order.begin() + 1, order.begin() + 2, order.end());
  return order;
}

bool is_channels_last_view(Value x) { return x.rank() >= 4 && transposition(x) == second_to_last(x.rank()); }

}  // namespace

Value channels_first(Value x) {
  expect_rank(x, 2, most_axes, "the input");
  if (is_channels_last_view(x)) return x.input(0);
  // A bias stays a plain constant.
  if (x.constant() != nullptr && product(x.shape()) == x.dim(-1)) return along_axis(x, 1, x.rank());
  return transpose(x, last_to_second(x.rank()));
}

Value channels_last(Value x) { return transpose(x, second_to_last(x.rank())); }

Beneath::Beneath(Values operands, bool always) : values(std::move(operands)) {
  for (const Value value : values) rank_ = std::max(rank_, value.rank());
  moved_ = rank_ >= 4 && std::ranges::any_of(values, [&](Value value) {
             return always || (value.rank() == rank_ && is_channels_last_view(value));
           });
  for (Value& value : values) {
    if (moved_ && value.rank() > 0) value = channels_first(with_rank(value, rank_));
  }
}

int64_t Beneath::axis(int64_t theirs) const {
  if (!moved_ || theirs == 0) return theirs;
  return theirs == rank_ - 1 ? 1 : theirs + 1;
}

}  // namespace kiln::tensorflow
