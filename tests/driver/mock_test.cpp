// What users are told of drivers and cards that this machine need not have, and the order of a queue's calls.
// A process opens one driver, so each test runs in a process of its own and is judged by its standard error.
#include <gtest/gtest.h>

#include <cstdio>
#include <cstdlib>

#include "backend/cuda/generated.h"
#include "backend/devices.h"
#include "driver/installation.h"

namespace kiln::cuda {
namespace {

using Settings = std::map<std::string, std::string>;

[[noreturn]] void run_with_mock(const Settings& settings, const std::function<void(testing::Installation&)>& work) {
  {
    testing::Installation files;
    files.set("KILN_CUDA_PATH", testing::mock_driver_folder() + ":" + files.path("lib"));
    files.set("KILN_CUDA_PATH_ONLY", "1");
    files.set("KILN_CUDA_OVERLAP", "1");
    for (const auto& [variable, value] : settings) files.set(variable, value);
    try {
      work(files);
    } catch (const Failure& failure) {
      std::fprintf(stderr, "%s: %s", failure.fault() == Fault::machine ? "machine" : "other", failure.what());
    }
  }
  std::_Exit(0);
}

void expect_output(const Settings& settings, const std::function<void(testing::Installation&)>& work,
                   const std::string& pattern) {
  GTEST_FLAG_SET(death_test_style, "threadsafe");
  EXPECT_EXIT(run_with_mock(settings, work), ::testing::ExitedWithCode(0), pattern);
}

void open_card(testing::Installation& /*files*/) { open_cuda(); }

void consult_doctor(testing::Installation& /*files*/) {
  for (const Finding& finding : examine_cuda()) {
    const char* level = finding.level == Finding::Level::problem ? "problem" : "fine";
    std::fprintf(stderr, "%s %s: %s\n", level, finding.topic.c_str(), finding.text.c_str());
  }
}

TEST(MockDriver, OldCard) {
  expect_output({{"MOCK_SM", "75"}}, open_card, "machine: Mock GPU is sm_75, and Kiln needs sm_80 .*--device cpu");
  expect_output({{"MOCK_SM", "75"}}, consult_doctor, "fine driver: .*problem cuda:0: Mock GPU is sm_75");
}

TEST(MockDriver, OldDriver) {
  expect_output({{"MOCK_CUDA", "11040"}}, open_card,
                "machine: .*only CUDA 11.4, and Kiln needs 12.0; install driver 525");
  expect_output({{"MOCK_CUDA", "11040"}}, consult_doctor, "problem driver: .*11.4");
}

TEST(MockDriver, NoSuchCard) {
  expect_output({{"MOCK_CARDS", "0"}}, open_card, "machine: CUDA cannot start: .*CUDA_VISIBLE_DEVICES");
  expect_output({}, [](auto&) { open_cuda(3); }, "machine: there is no GPU cuda:3, as the driver shows 1");
}

TEST(MockDriver, OutOfMemory) {
  expect_output(
      {}, [](auto&) { open_cuda()->allocate(size_t{3} << 30); },
      "machine: Mock GPU has too little memory: 3.0 GiB are needed, and 512.0 MiB of 1.0 GiB are free");
}

TEST(MockDriver, PeakIsThatOfTheDataSheet) {
  const auto print = [](auto&) {
    const auto device = open_cuda();
    for (const Precision precision : {Precision::fp32, Precision::tf32, Precision::fp16}) {
      std::fprintf(stderr, "%.1f ", device->peak(precision).flops_per_second / 1e12);
    }
    std::fprintf(stderr, "%.0f", device->peak(Precision::fp32).bytes_per_second / 1e9);
  };
  expect_output({}, print, "^19.5 155.9 311.9 1555$");
}

TEST(MockDriver, DoctorSaysWhatToInstall) {
  expect_output({}, consult_doctor,
                "fine driver: runs CUDA up to 13.0\nfine cuda:0: Mock GPU, sm_80, 108 multiprocessors, 1.0 GiB\n"
                "problem NVRTC: no NVRTC was found.*nvidia-cuda-nvrtc==13.*fine cuBLASLt: .*fine cuDNN: .*cudnn-cu13");
  const auto mismatched = [](testing::Installation& files) {
    files.add("lib/libnvrtc.so.13");
    files.add("lib/libcudnn.so.8");
    files.add("lib/libcudnn.so.9");
    consult_doctor(files);
  };
  expect_output({{"MOCK_CUDA", "12040"}}, mismatched,
                "problem NVRTC: .*nvrtc-cu12.*libnvrtc.so.13: it is for CUDA 13, and the driver runs only 12.4.*"
                "libcudnn.so.9: .*libcudnn_graph.so.9.*libcudnn.so.8: Kiln uses cuDNN 9");
}

/// Cooperates if its name is a capital.
class Letter final : public StreamLaunch {
 public:
  explicit Letter(char name) : name_(name) {}
  void issue(void* stream, bool overlap) override {
    if (name_ == '!') fail_machine("no launch");
    std::fprintf(stderr, "%c%s %s; ", name_, overlap ? " early" : "", static_cast<const char*>(stream));
  }
  bool cooperates() const override { return name_ < 'a'; }

 private:
  char name_;
};

std::vector<std::unique_ptr<Launch>> letters(std::string_view names) {
  std::vector<std::unique_ptr<Launch>> launches;
  for (const char name : names) launches.push_back(std::make_unique<Letter>(name));
  return launches;
}

/// The queue's own stream is stream1, and it captures on stream2.
void expect_calls(const Settings& settings, const std::function<void(Queue&)>& work, const std::string& calls) {
  expect_output(settings, [&](auto&) { work(*open_cuda()->make_queue()); }, "^" + calls);
}

TEST(MockQueue, OverlapsOnlyAfterALaunchThatCooperates) {
  const auto record = [](Queue& queue) { queue.record(letters("AbC")); };
  expect_calls({}, record, "A stream2; b early stream2; C stream2; captured stream2; instantiate graph1; ");
  expect_calls({{"MOCK_CUDA", "12020"}}, record, "A stream2; b stream2; ");
  expect_calls({{"KILN_CUDA_OVERLAP", "0"}}, record, "A stream2; b stream2; ");
}

TEST(MockQueue, PatchesARecycledGraphThatFits) {
  expect_calls(
      {}, [](Queue& queue) { queue.run(*queue.record(letters("b"), queue.record(letters("a")))); },
      ".*graph1; b stream2; captured stream2; patch graph1; launch graph1 stream1; ");
  expect_calls(
      {}, [](Queue& queue) { queue.run(*queue.record(letters("bc"), queue.record(letters("a")))); },
      ".*c stream2; captured stream2; instantiate graph2; launch graph2 stream1; ");
}

TEST(MockQueue, KeepsOrderAcrossStreamsAndNeverReturnsToTheCallers) {
  const auto work = [](Queue& queue) {
    const auto program = queue.record(letters("a"));
    std::string first = "first";
    std::string second = "second";
    queue.use_stream(first.data());
    queue.run(*program);
    queue.wait();
    queue.use_stream(second.data());
    queue.use_stream(std::nullopt);
    queue.run(*program);
  };
  expect_calls({}, work,
               ".*graph1; record event1 stream1; follow event1 first; launch graph1 first; record event1 first; "
               "wait event1; follow event1 second; follow event1 stream1; launch graph1 stream1; wait stream1; $");
}

TEST(MockQueue, IssuesIntoTheCallersCapture) {
  const auto work = [](Queue& queue) {
    std::string stream = "capturing";
    queue.use_stream(stream.data());
    const auto program = queue.record(letters("Ab"));
    queue.run(*program);
    queue.use_stream(std::nullopt);
    queue.run(*program);
  };
  expect_calls({}, work,
               "record event1 stream1; wait event1; A capturing; b early capturing; follow event1 stream1; "
               "A stream2; .*launch graph1 stream1; ");
}

TEST(MockQueue, EndsItsCaptureWhenALaunchFails) {
  expect_calls({}, [](Queue& queue) { queue.record(letters("a!")); }, "a stream2; captured stream2; .*no launch");
}

}  // namespace
}  // namespace kiln::cuda
