// Builds a classifier into a plan, loads it again, and names the class of an image.
//   classify MODEL.onnx PLAN IMAGE
#define STB_IMAGE_IMPLEMENTATION
#include <stb/stb_image.h>

#include <algorithm>
#include <cstdio>
#include <kiln/kiln.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: classify MODEL.onnx PLAN IMAGE");

  // Once, ahead of time. A model trained on ImageNet also needs .preprocessing = {.mean = {...}, .std = {...}}.
  const kiln::Network network = kiln::Network::load(argv[1]);
  kiln::build(network, {.precision = kiln::Precision::fp16}).save(argv[2]);

  const kiln::Engine engine(kiln::Plan::load(argv[2]));  // Shared between threads.
  kiln::Context context(engine);                         // One for each thread.

  int width = 0, height = 0;
  stbi_uc* pixels = stbi_load(argv[3], &width, &height, nullptr, 3);
  if (pixels == nullptr) throw std::runtime_error(std::string(argv[3]) + ": " + stbi_failure_reason());
  context.set_image(0, {pixels, width, height, 3 * width, kiln::PixelFormat::rgb8});
  stbi_image_free(pixels);

  context.run();
  const std::span<const float> scores = context.output<float>(0);
  std::printf("class %td, on %s\n", std::ranges::max_element(scores) - scores.begin(), engine.device().c_str());
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
