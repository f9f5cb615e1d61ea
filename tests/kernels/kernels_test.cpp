// Every candidate of both back ends, for every case of the table, against the reference.
#include <gtest/gtest.h>

#include <cstdlib>
#include <deque>
#include <map>
#include <set>

#include "backend/cuda/driver.h"
#include "backend/devices.h"
#include "core/process.h"
#include "kernels/runner.h"
#include "support/gpu.h"

namespace kiln::testing {
namespace {

struct Row {
  const Case* source;
  Precision precision;

  std::string name() const { return strf("{}_{}", source->name, name_of(precision)); }
  friend std::ostream& operator<<(std::ostream& out, const Row& row) { return out << row.name(); }
};

std::vector<Row> all_rows() {
  std::vector<Row> rows;
  for (const Case& source : all_cases()) {
    for (const Precision precision : source.precisions()) rows.push_back({&source, precision});
  }
  return rows;
}

std::string row_name(const ::testing::TestParamInfo<Row>& info) { return info.param.name(); }

/// The largest cases are there to fill a GPU. A CPU has no TF32, and 16 bits only where a model names it.
std::vector<Row> cpu_rows() {
  std::vector<Row> rows = all_rows();
  const bool everything = environment("KILN_TEST_ALL") == "1";
  size_t halves = 0;
  std::erase_if(rows, [&](const Row& row) {
    if (row.precision == Precision::tf32) return true;
    if (everything) return false;
    if (row.source->group(row.precision).flops(row.source->sizes[0]) > 3e8) return true;
    return row.precision != Precision::fp32 && halves++ % 7 != 0;
  });
  return rows;
}

/// One for each instruction set that this processor has.
std::vector<std::shared_ptr<Device>> open_cpus() {
  std::vector<std::shared_ptr<Device>> devices{open_cpu()};
  if (!environment("KILN_CPU_ISA").empty()) return devices;
  std::set<std::string> seen{devices[0]->target().architecture()};
  for (const char* isa : {"avx2", "sse4"}) {
    setenv("KILN_CPU_ISA", isa, 1);
    try {
      const std::shared_ptr<Device> device = open_cpu();
      if (seen.insert(device->target().architecture()).second) devices.push_back(device);
    } catch (const Failure& failure) {
      std::printf("not testing %s: %s\n", isa, failure.what());
    }
  }
  unsetenv("KILN_CPU_ISA");
  return devices;
}

class Cpu : public ::testing::TestWithParam<Row> {};

TEST_P(Cpu, Kernels) {
  static const std::vector<std::shared_ptr<Device>> devices = open_cpus();
  for (const auto& device : devices) check_candidates(*device, *GetParam().source, GetParam().precision);
}

INSTANTIATE_TEST_SUITE_P(, Cpu, ::testing::ValuesIn(cpu_rows()), row_name);

class Cuda : public ::testing::TestWithParam<Row> {
 protected:
  static void SetUpTestSuite() {
    device = try_open_cuda(&obstacle);
    if (device && can_compile_cuda(&obstacle)) compile_for_selected_tests();
  }
  static void TearDownTestSuite() { device.reset(); }

  /// In one call, which uses every core.
  static void compile_for_selected_tests() {
    const ::testing::TestSuite& suite = *::testing::UnitTest::GetInstance()->current_test_suite();
    std::set<std::string> selected;
    for (int i = 0; i < suite.total_test_count(); ++i) {
      if (suite.GetTestInfo(i)->should_run()) selected.insert(suite.GetTestInfo(i)->name());
    }
    try {
      std::deque<Group> groups;
      std::vector<KernelChoice> kernels;
      for (const Row& row : all_rows()) {
        if (!selected.contains("Kernels/" + row.name())) continue;
        const Group& group = groups.emplace_back(row.source->group(row.precision));
        for (const Candidate& each : chosen_candidates(device->target(), *row.source, group)) {
          kernels.push_back({&group, each.name});
        }
      }
      std::printf("compiling %zu kernels\n", kernels.size());
      device->target().compile(kernels, {});
    } catch (const std::exception& error) {
      std::printf("%s\n", error.what());  // The test that needs the kernel fails; the others can still run.
    }
  }

  static inline std::shared_ptr<Device> device;
  static inline std::string obstacle;
};

TEST_P(Cuda, Kernels) {
  if (!obstacle.empty()) GTEST_SKIP() << obstacle;
  if (!check_candidates(*device, *GetParam().source, GetParam().precision)) {
    obstacle = strf("the GPU faulted in {}", GetParam().name());
  }
}

/// Without a driver, one skipped test says as much as hundreds.
std::vector<Row> cuda_rows() {
  std::vector<Row> rows = all_rows();
  if (cuda::driver_version() == 0) rows.resize(1);
  return rows;
}

INSTANTIATE_TEST_SUITE_P(, Cuda, ::testing::ValuesIn(cuda_rows()), row_name);

}  // namespace
}  // namespace kiln::testing
