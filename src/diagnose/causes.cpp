#include "diagnose/causes.h"

#include <algorithm>
#include <cmath>
#include <set>
#include <utility>

#include "core/distance.h"
#include "optimize/simplify.h"

namespace kiln::diagnose {
namespace {

constexpr std::string_view tie_remedy = "either choice is right; compare the values that were chosen, not their places";

/// The first of a layer's nodes whose result, in the reference, has such a magnitude.
template <class Test>
const SourceNode& first_with(const Origin& origin, const Truth& truth, Test test) {
  const auto found = std::ranges::find_if(origin, [&](const auto& node) {
    return truth.magnitudes.contains(node->position) && test(truth.magnitudes.at(node->position));
  });
  return found != origin.end() ? **found : *origin[0];
}

Suspicion& at_tensor(Suspicion& suspicion, const Graph& graph, const std::string& tensor) {
  suspicion.tensor = tensor;
  const Node* node = node_named(graph, tensor);
  return node != nullptr && !node->origin.empty() ? suspicion.at(*node->origin.back()) : suspicion;
}

std::set<std::string> names_in(const Tensors& tensors) {
  std::set<std::string> names;
  for (const auto& entry : tensors) names.insert(entry.first);
  return names;
}

int64_t differing_elements(const Tensor& a, const Tensor& b) {
  int64_t count = 0;
  for (int64_t i = 0; i < a.count(); ++i) count += a.real_at(i) != b.real_at(i) ? 1 : 0;
  return count;
}

std::optional<Suspicion> explain_as_tie(const std::string& name, const Tensor& expected, const Evidence& evidence) {
  const Tensor& right = evidence.truth.tensors.at(name);
  for (const Truth::Tie& tie : evidence.truth.ties) {
    const Node& chooser = evidence.graph.nodes()[tie.node];
    const auto is_chooser = [&](const Node& node) { return &node == &chooser; };
    const Node& node = *node_named(evidence.graph, name);
    if (!descendants(evidence.graph, is_chooser)[node.id] || chooser.origin.empty()) continue;
    if (node.origin == chooser.origin && differing_elements(expected, right) > tie.count) continue;
    Suspicion found{
        "tie",
        strf("it chooses among values that are equal or nearly so, and the expected \"{}\" follows from another choice",
             name),
        std::string(tie_remedy)};
    found.tensor = name;
    return found.at(*chooser.origin[0]);
  }
  return std::nullopt;
}

}  // namespace

Suspicion explain_layer(const Reading& reading, const Evidence& evidence) {
  Suspicion found{.cause = reading.verdict, .tensor = reading.tensor, .fused = reading.origin};
  const Origin origin = reading.origin.empty() ? Origin{std::make_shared<SourceNode>()} : reading.origin;
  found.at(*origin[0]);
  const std::string keep = "build with --calibrate SAMPLES, which keeps such tensors in FP32, or with --keep-fp32";
  if (found.cause == "fp16_overflow") {
    const SourceNode& node = first_with(origin, evidence.truth, [](double size) { return size > largest_f16; });
    const auto known = evidence.truth.magnitudes.find(node.position);
    found.at(node).remedy = keep;
    found.message =
        strf("its values reach {:.3g}, and FP16 ends at {}",
             std::max(reading.magnitude, known != evidence.truth.magnitudes.end() ? known->second : 0), largest_f16);
  } else if (found.cause == "fp16_underflow") {
    found.at(first_with(origin, evidence.truth, [](double size) { return size > 0 && size < least_normal_f16; }))
        .remedy = keep;
    found.message = strf("its values are at most {:.3g}; FP16 loses digits below 6.1e-05, and all of them below 3e-08",
                         reading.magnitude);
  } else if (found.cause == "ill_conditioned") {
    found.at(*most_sensitive(evidence.graph, evidence.inputs, origin));
    found.message = strf(
        "it magnifies rounding, so that an error of {:.2g} in what its layer reads becomes {:.2g}; the kernel is "
        "right, and any runtime would differ here",
        reading.operand_error, reading.error);
    found.remedy =
        "keep it and the nodes before it in FP32 with --keep-fp32, or let --tolerance choose; if it is in FP32 "
        "already, rewrite the step so that it does not subtract nearly equal numbers, divide by a small one, or round";
  } else if (found.cause == "tie") {
    found.message =
        strf("it chooses among values so close that an error of {:.2g} changes their order", reading.operand_error);
    found.remedy = tie_remedy;
  } else if (found.cause == "int8_rounding") {
    found.message = strf("bytes raise the error more here than anywhere else, from {:.2g} to {:.2g}{}",
                         reading.operand_error, reading.error,
                         reading.quantizes && reading.magnitude >= (reading.dtype == DType::u8 ? 255 : 127)
                             ? ", and its largest values saturate"
                             : "");
    found.remedy = "calibrate with samples like these inputs, or let --tolerance choose the layers that stay in floats";
  } else if (found.cause == "not_finite") {
    found.message = strf("its values reach {:.3g}, which {} cannot hold", reading.magnitude, name_of(reading.dtype));
    found.remedy = "check the scale of the inputs, and the weights";
  } else {
    found.message = strf(
        "the kernel {} is off by {:.2g} from an exact computation on its own operands, where rounding explains {:.2g}",
        reading.kernel, reading.made, reading.allowance);
    found.remedy =
        "this is a bug in Kiln: please report it with the model that --reduce writes; another --effort may choose "
        "another kernel";
  }
  return found;
}

std::optional<Suspicion> find_wrong_rewrite(const Evidence& evidence, const Rules& further_rules, const Log& log) {
  constexpr double least_gap = 1e-5;
  constexpr double margin = 16;
  const Tensors& right = evidence.truth.tensors;
  const std::set<std::string> names = names_in(right);
  RewriteStep step;
  const auto rewritten = [&](size_t steps, const std::string& last) {
    step = {};
    return find_truth(*simplify(evidence.graph, {}, steps, &step, further_rules), evidence.inputs, names, {}, last);
  };
  log.progress("checking rewrites", 0, 1);
  Truth wrong = rewritten(SIZE_MAX, "");
  const auto gap = [&](const Truth& truth, const std::string& name) {
    return truth.tensors.contains(name) && right.contains(name) ? distance(truth.tensors.at(name), right.at(name)) : 0;
  };
  if (std::ranges::none_of(wrong.order, [&](const std::string& name) { return gap(wrong, name) > least_gap; })) {
    return std::nullopt;
  }
  // Folding rounds the weights, and the model may magnify that.
  const Truth noisy = find_truth(evidence.graph, evidence.inputs, names, {.noise = 0x1p-22});
  const auto is_off = [&](const Truth& truth, const std::string& name) {
    return gap(truth, name) > least_gap + margin * gap(noisy, name);
  };
  const auto first = std::ranges::find_if(
      wrong.order, [&](const std::string& name) { return is_off(wrong, name) && is_floating(right.at(name).dtype()); });
  if (first == wrong.order.end()) return std::nullopt;

  const size_t total = step.number;
  RewriteStep culprit = step;
  for (size_t good = 0; culprit.number - good > 1;) {
    log.progress("checking rewrites", total - (culprit.number - good), total);
    const size_t middle = good + (culprit.number - good) / 2;
    if (is_off(rewritten(middle, *first), *first)) {
      culprit = step;
      culprit.number = middle;
    } else {
      good = middle;
    }
  }
  log.progress("checking rewrites", total, total);
  Suspicion found{
      "wrong_rewrite",
      strf("step {} of {}, by the rule \"{}\", changes this tensor by {:.2g} even in exact arithmetic", culprit.number,
           total, culprit.rule, gap(wrong, *first)),
      "this is a bug in Kiln: please report it with the model that --reduce writes; naming a tensor next to "
      "the node with --output may keep the rule away"};
  at_tensor(found, evidence.graph, *first).fused = culprit.origin;
  return culprit.origin.empty() ? found : found.at(*culprit.origin.back());
}

std::optional<Suspicion> explain_expected(const Tensors& expected, const Evidence& evidence, const Log& log) {
  const Truth& truth = evidence.truth;
  const auto first = std::ranges::find_if(truth.order, [&](const std::string& name) {
    return expected.contains(name) && distance(expected.at(name), truth.tensors.at(name)) > evidence.tolerance;
  });
  if (first == truth.order.end()) return std::nullopt;
  const Tensor& theirs = expected.at(*first);
  const Tensor& right = truth.tensors.at(*first);
  const double error = distance(theirs, right);
  Suspicion found{
      "expected_differs",
      strf("the expected tensor is {:.2g} away from what this file gives in exact arithmetic", error),
      "it comes from other inputs, other weights or other code; check the preprocessing with --image, and the "
      "export with kilnrt.diff(module, inputs, onnx=FILE)"};
  at_tensor(found, evidence.graph, *first);
  if (theirs.shape() != right.shape()) {
    found.message =
        strf("the expected tensor is {}, but the model gives {}", theirs.type().text(), right.type().text());
    return found;
  }
  if (std::optional<Suspicion> tie = explain_as_tie(*first, theirs, evidence)) return tie;

  constexpr double margin = 3;
  for (const auto& [bits, formats] : {std::pair(10, "TF32 or FP16"), std::pair(7, "BF16")}) {
    log.progress("trying lower precisions", bits == 10 ? 0 : 1, 2);
    const Truth coarse = find_truth(evidence.graph, evidence.inputs, {*first}, {.product_bits = bits}, *first);
    const double natural = distance(coarse.tensors.at(*first), right);
    if (error > margin * natural || !is_floating(right.dtype()) || !std::isfinite(natural)) continue;
    found.cause = "expected_low_precision";
    found.message += strf(", which is what computing products in {} does to it (about {:.2g})", formats, natural);
    found.remedy =
        "compute it again in full FP32: outside autocast, with torch.backends.cudnn.allow_tf32 and "
        "torch.backends.cuda.matmul.allow_tf32 False, or with NVIDIA_TF32_OVERRIDE=0";
    break;
  }
  log.progress("trying lower precisions", 2, 2);
  return found;
}

std::optional<Suspicion> find_not_finite(const Evidence& evidence) {
  const Truth& truth = evidence.truth;
  const auto output = std::ranges::find_if(evidence.graph.outputs, [&](const Output& each) {
    return truth.tensors.contains(each.name) && !is_finite(truth.tensors.at(each.name));
  });
  if (output == evidence.graph.outputs.end()) return std::nullopt;
  const bool has_nan = !truth.first_nan.empty();
  Suspicion found{
      "not_finite", strf("the model itself makes {} here, even in double precision", has_nan ? "a NaN" : "an infinity"),
      "check the inputs and the weights; look for a division by 0, or a logarithm or root of what is not positive"};
  found.tensor = output->name;
  found.alarm = has_nan;  // Models give infinities on purpose.
  const Origin& origin = has_nan ? truth.first_nan : truth.first_infinity;
  return origin.empty() ? found : found.at(*origin[0]);
}

}  // namespace kiln::diagnose
