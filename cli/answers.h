// What `kiln run` says of outputs, as text and as JSON.
#pragma once

#include <string>
#include <vector>

#include "detections.h"
#include "json.h"

namespace kiln::cli {

using Labels = std::vector<std::string>;

Json element_json(const Tensor& tensor, int64_t index);

/// Fails unless an output has a class for each label.
void check_labels(const std::string& file, size_t count, const std::vector<Port>& outputs);

void print_output(const std::string& name, const Tensor& tensor, const Labels& labels);
/// `with_values` adds the elements, unless they are labelled or too many.
Json output_json(const std::string& name, const Tensor& tensor, const Labels& labels, bool with_values);

void print_detections(const Picture& picture, const std::vector<Detection>& detections);
Json detection_json(const Detection& detection);

/// The picture's file and size, and then `answer`.
Json picture_json(const Picture& picture, const Json::Members::value_type& answer);

}  // namespace kiln::cli
