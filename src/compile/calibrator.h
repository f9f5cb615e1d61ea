// Runs a network on samples: in FP32, to see what its tensors hold, and in other forms, to see how far those are off.
#pragma once

#include <map>
#include <memory>
#include <vector>

#include "compile/histogram.h"
#include "compile/samples.h"
#include "compile/timing_cache.h"
#include "compile/variety.h"
#include "plan/plan.h"

namespace kiln {

/// Its memory does not grow with the number of samples.
class Calibrator {
 public:
  /// Sets the range of every node, and fills a histogram for each of `counted`. The device may be a CPU, which rounds
  /// 16-bit floats as a GPU would.
  Calibrator(const std::shared_ptr<Graph>& graph, PlanOptions options, const Samples& samples,
             std::shared_ptr<Device> device, const std::vector<Node*>& counted, const Log& log);

  size_t usable_samples() const { return usable_.size(); }
  /// By the input's name. Only an INT8 build looks.
  const std::map<std::string, Variety>& varieties() const { return varieties_; }
  const Histogram& histogram_of(const Node& node) const { return histograms_.at(&node); }

  struct Errors {
    double worst = 0;    ///< The greatest `distance` of any output.
    double peaks = 0;    ///< The mean of those distances, each counted up to 1.
    double typical = 0;  ///< The mean over the outputs of their relative L2 errors.
  };
  /// Of another form of the graph against FP32, on at most so many samples, which are spread over all.
  Errors errors_of(const std::shared_ptr<const Graph>& graph, size_t most_samples = SIZE_MAX);

 private:
  std::shared_ptr<const runtime::Engine> engine_for(const std::shared_ptr<const Graph>& graph,
                                                    const PlanOptions& options);
  void measure(const Graph& graph, const std::vector<Node*>& nodes);
  void note(Node& node, const Tensor& tensor);
  std::vector<Tensor> answers_to(size_t sample);

  PlanOptions options_;
  const Samples& samples_;
  std::shared_ptr<Device> device_;
  const Log& log_;
  TimingCache no_cache_{"", {}};
  std::unique_ptr<runtime::Context> exact_;
  std::vector<size_t> usable_;
  std::map<const Node*, Histogram> histograms_;
  std::map<size_t, std::vector<Tensor>> answers_;  ///< Of a few samples.
  std::map<std::string, Variety> varieties_;
};

}  // namespace kiln
