// Checking a model before any build.
#include "api/abi/boundary.h"
#include "diagnose/check.h"

using namespace kiln;
using namespace kiln::api;

struct kiln_report {
  std::vector<Remark> remarks;
};

namespace {

kiln_report* report_on(const ModelSource& source, const char* const* options, const kiln_logger* logger) {
  BuildRequest request;
  read_options(options, "checking a model", {Option::Kind::model}, request);
  return new kiln_report{check_model(source, request.import, log_to(logger))};
}

}  // namespace

kiln_status kiln_check(const char* path, const char* const* options, const kiln_logger* logger, kiln_report** report) {
  return guarded([&] {
    kiln_report*& result = given(report, "report");
    result = report_on(ModelSource::from_file(given_text(path, "path")), options, logger);
  });
}

kiln_status kiln_check_bytes(const void* data, size_t bytes, const char* const* options, const kiln_logger* logger,
                             kiln_report** report) {
  return guarded([&] {
    kiln_report*& result = given(report, "report");
    result = report_on(given_model(data, bytes), options, logger);
  });
}

void kiln_report_destroy(kiln_report* report) { delete report; }

size_t kiln_report_count(const kiln_report* report) { return report != nullptr ? report->remarks.size() : 0; }

kiln_status kiln_report_finding(const kiln_report* report, size_t index, kiln_finding* finding) {
  return guarded([&] {
    const std::vector<Remark>& remarks = given(report, "report").remarks;
    if (index >= remarks.size()) {
      fail("there is no finding {}: the report has {}, counted from 0", static_cast<int64_t>(index), remarks.size());
    }
    const Remark& remark = remarks[index];
    kiln_finding& to = given_struct(finding, "finding");
    to = {to.size, static_cast<kiln_severity>(remark.severity), remark.node.c_str(), remark.op.c_str(),
          remark.message.c_str()};
  });
}
