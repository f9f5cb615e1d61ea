#include "compile/range_file.h"

#include <algorithm>
#include <cmath>
#include <locale>
#include <map>
#include <sstream>

#include "compile/int8_choices.h"
#include "compile/numerics.h"
#include "core/files.h"
#include "core/paths.h"
#include "core/words.h"
#include "optimize/rules/values.h"

namespace kiln {
namespace {

constexpr std::string_view title = "kiln ranges";
constexpr int range_format = 1;

/// The user's names where there are any, since those outlast changes to the rewrites. The first is written.
std::map<const Node*, std::vector<std::string>> keys_of(const std::vector<Node*>& nodes) {
  std::map<const Node*, std::vector<std::string>> keys;
  std::map<std::string, int> uses;
  for (const Node* node : nodes) {
    std::vector<std::string>& own = keys[node] = {node->names.rbegin(), node->names.rend()};
    if (own.empty()) own = {strf("{} in {}", name_of(node->op), node->origin.empty() ? "" : node->origin[0]->name)};
    for (std::string& key : own) {
      std::ranges::replace_if(key, [](char letter) { return letter == '\n' || letter == '\r'; }, ' ');
      key = strf("\"{}\"", key);
      if (const int earlier = uses[key]++; earlier > 0) key += strf(" {}", earlier + 1);
    }
  }
  return keys;
}

/// A name in quotes, and perhaps a number.
bool is_key(std::string_view text) {
  const size_t end = text.find_last_not_of(" 0123456789");
  return text.starts_with('"') && end > 0 && text[end] == '"';
}

struct RangeLine {
  float least = 0, greatest = 0, limit = 0;
  std::string verdict;
};

std::map<std::string, RangeLine> read_range_lines(std::string_view text) {
  std::istringstream lines{std::string(text)};
  std::map<std::string, RangeLine> entries;
  size_t number = 0;
  for (std::string line; std::getline(lines, line);) {
    line.erase(line.find_last_not_of(" \t\r") + 1);
    if (++number == 1 && line != strf("{} {}", title, range_format)) {
      if (line.starts_with(title)) fail("it is of a later format, \"{}\"; use a newer Kiln, or calibrate again", line);
      fail("it is no file of ranges; write one with --calibrate and --save-ranges");
    }
    if (line == "end") return entries;
    if (number == 1 || line.empty() || line.starts_with('#')) continue;
    std::istringstream words(line);
    words.imbue(std::locale::classic());
    RangeLine entry;
    std::string key;
    if (!(words >> entry.least >> entry.greatest >> entry.limit >> entry.verdict) ||
        !std::getline(words >> std::ws, key) || !is_key(key) || entry.least > entry.greatest || entry.limit < 0) {
      fail("line {} is not of the form LEAST GREATEST LIMIT VERDICT \"NAME\"", number);
    }
    entries[key] = entry;
  }
  fail("it is cut short, since its last line is not \"end\"; save the ranges again");
}

/// Calibration measures no other type, but a node that gives one, such as ArgMax, may still have to compute in FP32.
bool takes_range(const Node& node) { return computed_as(node.type.dtype) == DType::f32; }

std::string_view verdict_of(const Numerics& numerics) {
  if (numerics.keep == Numerics::Keep::tolerance) return "fp32";
  return numerics.int8 == Numerics::Int8::outliers || numerics.int8 == Numerics::Int8::tolerance
             ? name_of(numerics.int8)
             : "-";
}

/// False if it is about a product, and the node neither is nor finishes one.
bool follow_verdict(const std::string& verdict, Node& node) {
  if (verdict == "fp32") node.numerics.keep = std::max(node.numerics.keep, Numerics::Keep::tolerance);
  for (const Numerics::Int8 reason : {Numerics::Int8::outliers, Numerics::Int8::tolerance}) {
    if (verdict != name_of(reason)) continue;
    const std::vector<Value> hosts = hosts_of(Value(&node));
    for (const Value host : hosts) {
      if (host.node().numerics.int8 == Numerics::Int8::chosen) host.node().numerics.int8 = reason;
    }
    return std::ranges::any_of(hosts, rules::is_product);
  }
  if (verdict != "-" && verdict != "fp32") fail("\"{}\" is no verdict; give -, outliers, tolerance or fp32", verdict);
  return true;
}

}  // namespace

void check_range_destination(const std::string& path) {
  if (!is_pipe(path)) const FileWriter trial(path);
  if (!is_plain_file(path)) return;
  const Blob file = map_file(path);
  if (file.size > 0 && !without_byte_order_mark(file.view()).starts_with(title))
    fail("{}: is no file of ranges; save them under another name", path);
}

void save_ranges(const std::string& path, const Graph& graph, const Quantization& how) {
  const std::vector<Node*> nodes = all_nodes(graph);
  const auto keys = keys_of(nodes);
  FileWriter file(path);
  file.write(strf("{} {}\n# least greatest limit verdict tensor\n", title, range_format));
  for (const Node* node : nodes) {
    const Numerics& numerics = node->numerics;
    if (!takes_range(*node) && numerics.keep == Numerics::Keep::tolerance) {
      file.write(strf("0 0 0 {} {}\n", verdict_of(numerics), keys.at(node)[0]));
    }
    if (!numerics.measured()) continue;
    const float limit = node->graph == &graph && !how.limits.empty() ? how.limits[node->id] : 0;
    file.write(
        strf("{} {} {} {} {}\n", numerics.least, numerics.greatest, limit, verdict_of(numerics), keys.at(node)[0]));
  }
  file.write("end\n");
  file.commit();
}

void load_ranges(const std::string& path, Graph& graph, Quantization& how, const Log& log) {
  const Blob file = map_file(path);
  try {
    const std::map<std::string, RangeLine> entries = read_range_lines(without_byte_order_mark(file.view()));
    const std::vector<Node*> nodes = all_nodes(graph);
    const auto keys = keys_of(nodes);
    how.limits.assign(graph.nodes().size(), 0);
    size_t matched = 0;
    for (Node* node : nodes) {
      const std::vector<std::string>& own = keys.at(node);
      const auto key = std::ranges::find_if(own, [&](const std::string& each) { return entries.contains(each); });
      if (key == own.end()) continue;
      const RangeLine& entry = entries.at(*key);
      if (takes_range(*node)) {
        node->numerics.least = entry.least;
        node->numerics.greatest = entry.greatest;
      }
      if (!follow_verdict(entry.verdict, *node))
        log.warning(strf("{}: {} is no product's result, so its verdict changes nothing", path, *key));
      if (node->graph == &graph) how.limits[node->id] = entry.limit;
      ++matched;
    }
    if (matched * 3 < entries.size() * 2 || matched == 0) {
      fail("it is for another model: this one has {} of its {} tensors; calibrate again", matched, entries.size());
    }
    spread_keeping(nodes);
  } catch (const Failure& failure) {
    throw failure.within(path);
  }
}

}  // namespace kiln
