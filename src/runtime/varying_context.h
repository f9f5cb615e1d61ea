#pragma once

#include <list>
#include <memory>
#include <optional>
#include <utility>
#include <vector>

#include "runtime/variants.h"

namespace kiln::runtime {

/// What a Context is if its engine has variants; see there for the functions. It holds the inputs, and binds them to a
/// context of each variant that a run passes through.
class VaryingContext {
 public:
  VaryingContext(std::shared_ptr<const Engine> engine, const Variants& variants);

  const Engine& engine() const { return *engine_; }
  void set_shape(size_t input, const Ints& shape) { first_.set_shape(input, shape); }
  Ints input_shape(size_t input) const { return first_.input_shape(input); }
  Ints output_shape(size_t output) const { return with_value(output).output_shape(output); }

  void set_input(size_t input, DType dtype, const void* data, size_t bytes);
  std::span<const std::byte> set_images(size_t input, std::span<const image::Pixels> images,
                                        const image::Preprocessing& how);
  ImageRegion image_region(size_t input, size_t image) const { return first_.image_region(input, image); }
  void bind_input(size_t input, const void* data, size_t bytes);
  void bind_output(size_t output, void* data, size_t bytes);

  void enqueue(std::optional<void*> stream);
  void wait();
  Tensor output(size_t output) { return with_value(output).output(output); }
  Blob take_output(size_t output) { return with_value(output).take_output(output); }

  void observe(Observer observer) { observer_ = std::move(observer); }
  double seconds_per_run(int runs);
  std::vector<LayerProfile> profile();
  MemoryUse memory();

 private:
  struct GivenInput {
    const void* data = nullptr;
    size_t bytes = 0;
    Memory own;  ///< Holds what was set.
    size_t capacity = 0;

    bool was_set() const { return data != nullptr && data == own.get(); }
  };
  struct BoundOutput {
    void* data = nullptr;
    size_t bytes = 0;
  };
  struct Visited {
    std::weak_ptr<const Variant> variant;  ///< Expires once the engine has let it go.
    std::unique_ptr<Context> context;
  };

  const Port& output_port(size_t output) const;
  Context& with_value(size_t output) const;
  void check_set_inputs() const;
  Context& visit(const std::shared_ptr<const Variant>& variant);
  void pass_outputs(Context& context) const;

  std::shared_ptr<const Engine> engine_;
  const Variants& variants_;
  // Before the contexts, which wait for the work that reads this memory as they go.
  std::vector<GivenInput> inputs_;
  std::vector<BoundOutput> outputs_;
  std::unique_ptr<Queue> queue_;
  Observer observer_;
  Context first_;               ///< Also keeps the shapes, and checks what is given.
  std::list<Visited> visited_;  ///< The one used last is first.
  std::vector<Context*> path_;  ///< Of the last run, ending in the one that has the outputs. Empty if there are none.
};

}  // namespace kiln::runtime
