// Plugins that pass each call on. python/kilnrt/_providers/worker.py describes the messages.
#include "../providers.h"

#include <algorithm>
#include <cstdlib>
#include <cstring>
#include <iterator>
#include <memory>
#include <mutex>
#include <optional>
#include <span>
#include <string>
#include <vector>

#include "api/steps.h"
#include "plugin/provider.h"
#include "plugin/registry.h"
#include "worker.h"

namespace kiln::cli {
namespace {

constexpr const char* python_variable = "KILN_PROVIDER_PYTHON";

using Request = std::vector<std::string_view>;

/// The fields of the answer, after the one for an error.
std::vector<std::string> ask_python(const Request& request) {
  static std::mutex mutex;
  static std::optional<Worker> worker;
  const std::scoped_lock lock(mutex);
  if (!worker)
    worker.emplace(std::vector<std::string>{std::getenv(python_variable), "-Pm", "kilnrt._providers.worker"});
  std::vector<std::string> answer = worker->ask(request);
  if (!answer.at(0).empty()) fail("{}", answer[0]);
  answer.erase(answer.begin());
  return answer;
}

template <class Work>
const char* as_plugin_function(Work work) {
  thread_local std::string error;
  try {
    work();
    return nullptr;
  } catch (...) {
    error = api::current_failure().what();
    return error.c_str();
  }
}

std::string_view field_of(const Ints& numbers) {
  return {reinterpret_cast<const char*>(numbers.data()), numbers.size() * sizeof(int64_t)};
}

Ints numbers_in(const std::string& field) {
  Ints numbers(field.size() / sizeof(int64_t));
  if (!numbers.empty()) std::memcpy(numbers.data(), field.data(), field_of(numbers).size());
  return numbers;
}

Request request_about(std::string_view verb, const void* provider, const kiln_plugin_node& node) {
  Request request{verb, static_cast<const Provider*>(provider)->name};
  for (const std::string_view name : {"model", "outputs"}) {
    for (const kiln_attribute& attribute : std::span(node.attributes, node.attribute_count)) {
      if (attribute.name == name) request.emplace_back(static_cast<const char*>(attribute.data), attribute.bytes);
    }
  }
  return request;
}

/// The sizes of a rule as numbers: open ones count down from -1.
class SizeCodes {
 public:
  int64_t code_of(kiln_dim size) {
    if (size.formula == 0) return size.number;
    const auto place = std::ranges::find(open_, size.formula, &kiln_dim::formula) - open_.begin();
    if (place == std::ssize(open_)) open_.push_back(size);
    return -1 - place;
  }
  kiln_dim size_of(int64_t code) const { return code >= 0 ? kiln_dim{code, 0} : open_.at(-1 - code); }

 private:
  std::vector<kiln_dim> open_;
};

void infer_remotely(const void* provider, kiln_plugin_rule& rule) {
  SizeCodes codes;
  std::vector<Ints> types;
  for (const kiln_plugin_type& input : std::span(rule.inputs, rule.node->input_count)) {
    Ints& type = types.emplace_back(Ints{input.dtype});
    for (const kiln_dim size : std::span(input.shape, input.rank)) type.push_back(codes.code_of(size));
  }
  Request request = request_about("infer", provider, *rule.node);
  std::ranges::transform(types, std::back_inserter(request), field_of);

  const std::vector<std::string> answer = ask_python(request);
  for (size_t output = 0; output < answer.size(); ++output) {
    const Ints numbers = numbers_in(answer[output]);
    if (numbers.empty()) continue;
    std::vector<kiln_dim> shape;
    for (size_t i = 1; i + 1 < numbers.size(); i += 2) {
      const kiln_dim size = codes.size_of(numbers[i]);
      shape.push_back(numbers[i + 1] != 0 ? rule.from_data(&rule, size) : size);
    }
    const kiln_plugin_type type{static_cast<kiln_dtype>(numbers[0]), static_cast<int32_t>(shape.size()), shape.data()};
    rule.set_output(&rule, output, &type);
  }
}

size_t tensor_bytes(const kiln_plugin_tensor& tensor) {
  return element_count(Ints(tensor.shape, tensor.shape + tensor.rank)) * size_of(static_cast<DType>(tensor.dtype));
}

void run_remotely(kiln_plugin_call& call) {
  Request request{"run", *static_cast<const std::string*>(call.state)};
  std::vector<Ints> types(call.node->input_count);
  for (size_t i = 0; i < types.size(); ++i) {
    const kiln_plugin_tensor& input = call.inputs[i];
    types[i] = {input.dtype};
    types[i].insert(types[i].end(), input.shape, input.shape + input.rank);
    request.push_back(field_of(types[i]));
    request.emplace_back(static_cast<const char*>(input.data), tensor_bytes(input));
  }
  const std::vector<std::string> answer = ask_python(request);
  for (size_t i = 0; i < call.node->output_count; ++i) {
    const Ints type = numbers_in(answer.at(2 * i));
    const std::string& elements = answer.at(2 * i + 1);
    if (type.at(0) != call.outputs[i].dtype) fail("output {} has another type than when it was built", i);
    const kiln_plugin_tensor* output = call.allocate(&call, i, type.data() + 1, type.size() - 1);
    if (output == nullptr) return;
    elements.copy(static_cast<char*>(output->data), tensor_bytes(*output));
  }
}

kiln_plugin remote_plugin(const Provider& provider) {
  return {
      .size = sizeof(kiln_plugin),
      .abi = KILN_PLUGIN_ABI,
      .name = provider.name.data(),
      .domain = Provider::domain.data(),
      .user = const_cast<Provider*>(&provider),
      .infer = [](void* user,
                  kiln_plugin_rule* rule) { return as_plugin_function([&] { infer_remotely(user, *rule); }); },
      .create =
          [](void* user, const kiln_plugin_node* node, int32_t /*device*/, void** state) {
            return as_plugin_function(
                [&] { *state = new std::string(ask_python(request_about("load", user, *node)).at(0)); });
          },
      .destroy = [](void* /*user*/, void* state) { delete static_cast<std::string*>(state); },
      .run_cpu = [](void* /*user*/,
                    kiln_plugin_call* call) { return as_plugin_function([&] { run_remotely(*call); }); },
  };
}

}  // namespace

void register_providers() {
  const char* installed = std::getenv("KILN_PROVIDERS");
  if (std::getenv(python_variable) == nullptr || installed == nullptr) return;
  for (const Provider* provider : all_providers) {
    if (std::string_view(installed).find(provider->name) == std::string_view::npos) continue;
    plugin::register_plugin(std::make_shared<const PluginDefinition>(remote_plugin(*provider)));
  }
}

}  // namespace kiln::cli
