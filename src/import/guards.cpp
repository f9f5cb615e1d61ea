#include "import/guards.h"

#include "import/formulas.h"

namespace kiln {

Value after_checks_on(const Dim& size, Value x) {
  if (size.is_constant()) return x;
  return where(reshape(sizes_tensor(x.graph(), {size}), {}) > -1, x, 0);
}

Value provided_that(Foresight& foresight, Value holds, std::string_view need, Value x) {
  const Dim met = foresight.measure(holds, Interval{0, 1}, 1)[0];
  x.graph().require(Check::Relation::equal, met, 1, need);
  return after_checks_on(met, x);
}

}  // namespace kiln
