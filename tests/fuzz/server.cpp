// Builds and runs the fuzzer's models, many in one process. A request and its reply are each a list of byte strings:
// their count, then each one's length and bytes. A tensor is a name, a type, the i64 sizes and the elements.
//
//   model BYTES [OPTION VALUE]...      ->
//   build direct|reloaded              ->
//   run TENSORS                        -> TENSORS
//   reference TENSORS                  -> TENSORS
//   shaken PRECISION SEED TENSORS      -> TENSORS
//
// A reply starts with "ok", or is "error" and a message.
#include <algorithm>
#include <cstdio>
#include <cstring>
#include <map>
#include <memory>
#include <span>
#include <string>
#include <vector>

#include "api/steps.h"
#include "compile/load.h"
#include "shake.h"

namespace kiln::fuzz {
namespace {

using Fields = std::vector<std::string>;
using Arguments = std::span<const std::string>;
using Feed = std::map<std::string, Tensor>;

/// Empty at the end of the input.
Fields receive() {
  const auto number = [] {
    uint64_t value = 0;
    return std::fread(&value, sizeof(value), 1, stdin) == 1 ? value : 0;
  };
  Fields fields(number());
  for (std::string& field : fields) {
    field.resize(number());
    if (std::fread(field.data(), 1, field.size(), stdin) != field.size()) return {};
  }
  return fields;
}

void send(const Fields& fields) {
  const auto number = [](uint64_t value) { std::fwrite(&value, sizeof(value), 1, stdout); };
  number(fields.size());
  for (const std::string& field : fields) {
    number(field.size());
    std::fwrite(field.data(), 1, field.size(), stdout);
  }
  std::fflush(stdout);
}

Feed feed_in(Arguments fields) {
  Feed feed;
  for (size_t at = 0; at + 3 < fields.size(); at += 4) {
    Ints shape(fields[at + 2].size() / sizeof(int64_t));
    std::ranges::copy(fields[at + 2], reinterpret_cast<char*>(shape.data()));
    feed[fields[at]] = Tensor(dtype_named(fields[at + 1]).value(), shape, Blob::copy_of(fields[at + 3]));
  }
  return feed;
}

void append(Fields& fields, const std::string& name, const Tensor& tensor) {
  fields.push_back(name);
  fields.emplace_back(name_of(tensor.dtype()));
  fields.emplace_back(reinterpret_cast<const char*>(tensor.shape().data()), tensor.shape().size() * sizeof(int64_t));
  fields.emplace_back(tensor.bytes().view());
}

Precision precision_named(const std::string& name) {
  for (const Precision precision : {Precision::tf32, Precision::fp16, Precision::bf16}) {
    if (name_of(precision) == name) return precision;
  }
  return Precision::fp32;
}

class Server {
 public:
  Fields answer(const std::string& command, Arguments arguments) {
    if (command == "run") return run(feed_in(arguments));
    if (command == "reference") return interpret(feed_in(arguments), {});
    if (command == "shaken") {
      return interpret(feed_in(arguments.subspan(2)),
                       shaking(precision_named(arguments[0]), std::stoull(arguments[1])));
    }
    if (command == "model") {
      take_model(arguments);
    } else {
      build(arguments[0] == "reloaded");
    }
    return {};
  }

 private:
  void take_model(Arguments arguments) {
    context_.reset();
    source_ = {Blob::copy_of(arguments[0]), "case"};
    request_ = {.settings = {.timing_cache = "", .strict = true}};
    for (size_t at = 1; at + 1 < arguments.size(); at += 2) {
      const auto option = std::ranges::find(api::all_options(), arguments[at], &api::Option::name);
      if (option == api::all_options().end()) fail("there is no option \"{}\"", arguments[at]);
      option->read(*option, arguments[at + 1], request_);
    }
    graph_ = import_model(source_, request_.import, {});
  }

  void build(bool reload) {
    device_ = open_device(request_.settings.device, {});
    PlanData plan = api::build_network(*graph_, source_, request_, {});
    if (reload) {
      std::string bytes;
      write_plan(plan, [&](std::string_view piece) { bytes += piece; });
      plan = read_plan(Blob::copy_of(bytes), "plan");
    }
    // A plan that has to be tuned again where it was built is a fault too.
    const Log log{[](Severity severity, const std::string& message) {
      if (severity <= Severity::warning) fail("loading warns: {}", message);
    }};
    context_ = std::make_unique<runtime::Context>(load_engine_on(plan, device_, "", log));
  }

  Fields run(const Feed& feed) {
    const runtime::Engine& engine = context_->engine();
    for (size_t i = 0; i < engine.inputs().size(); ++i) api::set_tensor(*context_, i, feed.at(engine.inputs()[i].name));
    context_->enqueue();
    Fields fields;
    for (size_t i = 0; i < engine.outputs().size(); ++i) append(fields, engine.outputs()[i].name, context_->output(i));
    return fields;
  }

  Fields interpret(const Feed& feed, const reference::Interceptor& interceptor) const {
    ImportOptions options = request_.import;
    std::shared_ptr<const Graph> graph = graph_;
    while (graph->question) {
      options.answers.push_back(reference::run(*graph, feed, interceptor)[0]);
      graph = import_model(source_, options, {});
    }
    const std::vector<Tensor> outputs = reference::run(*graph, feed, interceptor);
    Fields fields;
    for (size_t i = 0; i < outputs.size(); ++i) append(fields, graph->outputs[i].name, outputs[i]);
    return fields;
  }

  ModelSource source_;
  api::BuildRequest request_;
  std::shared_ptr<const Graph> graph_;
  std::shared_ptr<Device> device_;  ///< Outlives each model, so that a GPU is set up once.
  std::unique_ptr<runtime::Context> context_;
};

}  // namespace
}  // namespace kiln::fuzz

int main() {
  using namespace kiln::fuzz;
  Server server;
  for (Fields request = receive(); !request.empty(); request = receive()) {
    try {
      Fields reply = server.answer(request[0], Arguments(request).subspan(1));
      reply.insert(reply.begin(), "ok");
      send(reply);
    } catch (...) {
      send({"error", kiln::api::current_failure().what()});
    }
  }
}
