// From a cfg's sections to a graph's inputs, nodes and outputs.
#include "import/darknet/translate.h"

#include <algorithm>
#include <memory>

#include "core/words.h"
#include "import/darknet/layer.h"
#include "import/inputs.h"
#include "import/select_boxes.h"

namespace kiln::darknet {
namespace {

constexpr std::string_view training_options_of_net =
    "B1 B2 adam adversarial_lr angle aspect attention augment_speed badlabels_rejection_percentage batch blur burn_in "
    "clip contrastive contrastive_color contrastive_jit_flip cutmix decay dynamic_minibatch ema_alpha eps "
    "equidistant_point exposure flip gamma gaussian_noise hue inputs label_smooth_eps learning_rate learning_rate_min "
    "loss_scale max_batches max_chart_loss max_crop max_ratio min_crop min_ratio mixup momentum mosaic mosaic_bound "
    "num_sigmas_reject_badlabels optimized_memory policy power random resize_step saturation scale scales seq_scales "
    "sequential_subdivisions sgdr_cycle sgdr_mult show_receptive_field step steps subdivisions time_steps track "
    "try_fix_nan unsupervised use_cuda_graph weights_reject_freq workspace_size_limit_MB";
constexpr std::string_view training_options_of_layers =
    "burnin_update clip dont_update dontsave learning_rate onlyforward smooth stopbackward stream train_only_bn "
    "wait_stream";
constexpr std::string_view refused_options_of_layers = "dontload dontloadscales";

/// The layers of Darknet that Kiln lacks.
constexpr std::string_view absent_layers =
    "Gaussian_yolo conv_lstm crnn deconv deconvolutional detection gru history implicit iseg l2norm local logistic lrn "
    "lstm normalization rnn";

std::vector<Section> sections_of(const ModelSource& source) {
  std::vector<Section> sections = read_cfg(source.bytes.view());
  if (!is_among(sections.at(0).type, "net network")) {
    fail("line {}: a Darknet cfg starts with [net], not [{}]; give the whole cfg", sections[0].line, sections[0].type);
  }
  if (sections.size() == 1) fail("the cfg has no layer after [net], so it may be cut short; give the whole cfg");
  return sections;
}

bool is_head(const Section& section) {
  const LayerKind* kind = layer_kind(section.type);
  return kind != nullptr && kind->is_head;
}

void expect_modest(Value x) {
  constexpr int64_t longest_side = 1 << 16;
  const Ints sizes = evaluate(sizes_between(x, 1, x.rank()));
  if (element_count(sizes) <= INT32_MAX && (x.rank() != 4 || std::max(sizes[1], sizes[2]) <= longest_side)) return;
  fail("{} is too large, with a side over {} or 2^31 elements for each image; check the sizes", x.type().text(),
       longest_side);
}

/// --shape may choose another height and width, as editing the cfg would.
Value add_image_input(Graph& graph, Section& net, const ImportOptions& options) {
  Ints sizes{net.integer("channels", {}), net.integer("height", {}), net.integer("width", {})};
  if (const auto given = options.shapes.find("input"); given != options.shapes.end()) {
    const Ints& shape = given->second;
    if (shape.size() != 4 || shape[1] != sizes[0] || shape[2] < 1 || shape[3] < 1) {
      fail("--shape gives input \"input\" the shape [{}], but it needs batch, {} channels, height and width",
           join(shape, ", "), sizes[0]);
    }
    sizes.assign(shape.begin() + 1, shape.end());
  }
  const std::vector<DeclaredAxis> axes{{-1, "batch"}, {sizes[0]}, {sizes[1]}, {sizes[2]}};
  const Value input = add_inputs(graph, {{"input", DType::f32, axes}}, options)[0];
  expect_modest(input);
  return input;
}

/// Goes on past the layers that fail, and keeps a remark of each.
class CfgTranslation {
 public:
  CfgTranslation(const ModelSource& source, const ImportOptions& options, bool needs_weights, const Log& log,
                 Graph& graph)
      : sections_(sections_of(source)), weights_(source, options, needs_weights, log), network_{graph, weights_} {
    read_net(options);
    for (size_t i = 1; i < sections_.size(); ++i) add_layer(sections_[i]);
    if (std::ranges::count(remarks, Severity::error, &Remark::severity) > 0) return;
    weights_.finish();
    graph.outputs = chosen(usual_outputs(options, log), options.outputs);
  }

  std::vector<Remark> remarks;

 private:
  void read_net(const ImportOptions& options) {
    Section& net = sections_[0];
    network_.input = add_image_input(network_.graph, net, options);
    net.flag("letter_box");
    net.ignore(training_options_of_net);
    for (const Section::Option& option : net.options) {
      if (option.read) continue;
      net.warnings.push_back(
          strf("{} is unknown, and taken for an option of training; remove it if it is one", Section::quote(option)));
    }
    for (const std::string& warning : net.warnings) remarks.push_back({Severity::warning, "input", net.type, warning});
  }

  void add_layer(Section& section) {
    const Layer layer{section, network_};
    const std::string name = strf("layer_{}", layer.index());
    const auto refuse = [&](const std::string& why) { remarks.push_back({Severity::error, name, section.type, why}); };
    network_.graph.stamp = {std::make_shared<const SourceNode>(SourceNode{name, section.type, layer.index()})};
    const LayerKind* kind = layer_kind(section.type);
    if (kind == nullptr) {
      refuse(strf("line {}: {}", section.line,
                  is_among(section.type, absent_layers)
                      ? "Kiln does not run this kind of layer; convert the model to ONNX"
                      : "there is no such layer in Darknet; check its spelling, or convert the model to ONNX"));
      network_.results.emplace_back();
      return;
    }
    section.ignore(training_options_of_layers);
    section.ignore(kind->ignored);
    for (Section::Option& option : section.options) {
      if (!is_among(option.key, kind->refused) && !is_among(option.key, refused_options_of_layers)) continue;
      option.read = true;
      if (option.value != "0")
        refuse(strf("{}: Kiln does not follow this option, which changes the result; give a model without it",
                    Section::quote(option)));
    }
    Network::Result result{.is_head = kind->is_head};
    try {
      const Value value = kind->import(layer);
      expect_modest(value);
      if (kind->is_head) add_head(section, value);
      result.value = value;
      value.node().names.push_back(name);
      for (const Section::Option& option : section.options) {
        if (option.read) continue;
        refuse(strf("{}: this option is unknown, and may change the result; remove it if it only serves training",
                    Section::quote(option)));
      }
    } catch (const Failure& failure) {
      if (failure.fault() != Fault::input) throw;
      const std::string why = failure.what();
      refuse(why.starts_with("line ") ? why : strf("line {}: {}", section.line, why));
    } catch (const AfterFailure&) {  // NOLINT(bugprone-empty-catch): the cause has its remark.
    }
    for (const std::string& warning : section.warnings)
      remarks.push_back({Severity::warning, name, section.type, warning});
    network_.results.push_back(result);
  }

  void add_head(Section& section, Value rows) {
    if (!heads_.empty() && rows.dim(2) != heads_[0].dim(2)) {
      section.refuse("classes",
                     strf("the first head has {} classes; give every head the same", (heads_[0].dim(2) - 5).text()));
    }
    heads_.push_back(rows);
    origin_of_heads_ = merged(origin_of_heads_, network_.graph.stamp);
  }

  std::vector<Output> usual_outputs(const ImportOptions& options, const Log& log) {
    if (heads_.empty()) {
      if (options.selection)
        fail("it has no [yolo] or [region], so there are no boxes to threshold; leave out those options");
      return {{"output", network_.results.back().value}};
    }
    network_.graph.stamp = origin_of_heads_;
    const Value detections = heads_.size() == 1 ? heads_[0] : concat(heads_, 1);
    if (!options.selection) return {{"detections", detections}};
    const Section::Option* rule = std::ranges::find_if(sections_.rbegin(), sections_.rend(), is_head)->find("nms_kind");
    if (rule != nullptr && rule->value != "default") {
      log.info(strf("NMS compares plain overlaps; with nms_kind={}, Darknet may keep a few more boxes", rule->value));
    }
    named_.push_back({"detections", detections});
    return select_boxes(detections, *options.selection);
  }

  std::vector<Output> chosen(std::vector<Output> usual, const std::vector<std::string>& wanted) {
    named_.insert(named_.end(), usual.begin(), usual.end());
    std::vector<std::string> names;
    for (const Output& output : named_) {
      output.value.node().names.push_back(output.name);
      names.push_back(output.name);
    }
    if (wanted.empty()) return usual;
    for (size_t i = 0; i < network_.results.size(); ++i)
      named_.push_back({strf("layer_{}", i), network_.results[i].value});
    std::vector<Output> outputs;
    for (const std::string& name : wanted) {
      const auto found = std::ranges::find(named_, name, &Output::name);
      if (found == named_.end()) {
        fail("--output names \"{}\", but the model has no such tensor; it has {}, and \"layer_0\" to \"{}\"", name,
             list_names(names), named_.back().name);
      }
      if (std::ranges::count(outputs, name, &Output::name) == 0) outputs.push_back(*found);
    }
    return outputs;
  }

  std::vector<Section> sections_;
  Weights weights_;
  Network network_;
  std::vector<Value> heads_;
  Origin origin_of_heads_;
  std::vector<Output> named_;
};

std::vector<Remark> translate_cfg(const ModelSource& source, const ImportOptions& options, const Log& log,
                                  Graph& graph) {
  std::vector<Remark> remarks = CfgTranslation(source, options, !options.only_structure, log, graph).remarks;
  const auto error = std::ranges::find(remarks, Severity::error, &Remark::severity);
  if (error == remarks.end()) return remarks;
  const auto others = std::ranges::count(remarks, Severity::error, &Remark::severity) - 1;
  fail("{}{}", error->text(), others == 0 ? "" : strf("\n  `kiln check` lists {} more", others));
}

std::vector<Remark> survey_cfg(const ModelSource& source, const ImportOptions& options, const Log& log) {
  Graph graph;
  return CfgTranslation(source, options, false, log, graph).remarks;
}

Metadata cfg_metadata(const ModelSource& source, const ImportOptions& options) {
  std::vector<Section> sections = sections_of(source);
  // Darknet resizes without antialiasing, and fills a letterbox with 0.5.
  Metadata metadata{{"image.filter", "opencv-bilinear"}, {"image.fill", "128"}};
  if (sections[0].flag("letter_box")) metadata["image.resize"] = "letterbox";
  if (options.outputs.empty() && std::ranges::any_of(sections, is_head)) metadata["detector"] = "darknet";
  return metadata;
}

}  // namespace

const Format format{.name = "Darknet",
                    .recognises = [](const ModelSource& source) { return looks_like_cfg(source.bytes.view()); },
                    .translate = translate_cfg,
                    .survey = survey_cfg,
                    .metadata = cfg_metadata,
                    .takes_weights = true,
                    .selects_boxes = true};

}  // namespace kiln::darknet
