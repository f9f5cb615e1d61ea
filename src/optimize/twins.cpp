#include "optimize/twins.h"

#include <algorithm>
#include <string_view>
#include <type_traits>
#include <utility>

namespace kiln {
namespace {

class NodeHash {
 public:
  NodeHash(const Op& op, const std::vector<Value>& inputs) : value_(op.index()) {
    for (const Value input : inputs) add(input.id());
    std::visit([&]<class T>(const T& each) { T::fields(each, [&](auto /*name*/, const auto& field) { add(field); }); },
               op);
  }
  size_t value() const { return value_; }

 private:
  template <class T>
    requires std::is_scalar_v<T>
  void add(T number) {
    value_ = value_ * 0x100000001b3 + std::hash<T>()(number);
  }
  template <class T>
  void add(const std::vector<T>& items) {
    for (const T& item : items) add(item);
  }
  void add(std::string_view text) { add(std::hash<std::string_view>()(text)); }
  void add(const Dim& size) { add(size.constant_term()), add(size.known_factor()); }
  void add(const Body& body) { add(body.graph.get()); }
  void add(const std::shared_ptr<const PluginUse>& use) { add(use.get()); }
  void add(const Type& type) { add(type.shape); }
  void add(const Expr& expr) { add(expr.steps()); }
  void add(const Expr::Step& step) { add(step.fn), add(step.real), add(step.integer); }
  /// Only the ends, so that weights can stay on disk.
  void add(const Tensor& tensor) {
    const std::string_view bytes = tensor.bytes().view();
    const size_t end = std::min<size_t>(bytes.size(), 512);
    add(tensor.shape()), add(bytes.substr(0, end)), add(bytes.substr(bytes.size() - end));
  }

  size_t value_;
};

}  // namespace

Twins::Twins(size_t expected, std::function<bool(Value)> is_current)
    : is_current_(std::move(is_current)), buckets_(2 * expected + 1, -1) {
  links_.reserve(expected);
}

size_t Twins::hash_of(const Op& op, const std::vector<Value>& inputs) { return NodeHash(op, inputs).value(); }

std::optional<Twins::Entry> Twins::find(size_t hash, const Op& op, const std::vector<Value>& inputs) {
  for (int* at = &buckets_[hash % buckets_.size()]; *at >= 0;) {
    Link& link = links_[*at];
    if (link.hash == hash && !is_current_(link.entry.result)) {
      *at = link.next;
      continue;
    }
    const Node& node = link.entry.node.node();
    if (link.hash == hash && node.inputs == inputs && node.op == op) return link.entry;
    at = &link.next;
  }
  return std::nullopt;
}

void Twins::add(size_t hash, Entry entry) {
  int& first = buckets_[hash % buckets_.size()];
  links_.push_back({hash, entry, std::exchange(first, static_cast<int>(links_.size()))});
}

}  // namespace kiln
