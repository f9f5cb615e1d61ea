#include "diagnose/check.h"

#include <algorithm>

#include "import/survey.h"

namespace kiln {

std::vector<Remark> check_model(const ModelSource& source, const ImportOptions& options, const Log& log) {
  std::vector<Remark> remarks = survey_model(source, options, log);
  std::ranges::stable_sort(remarks, {}, &Remark::severity);
  return remarks;
}

}  // namespace kiln
