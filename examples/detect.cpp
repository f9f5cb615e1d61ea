// Finds the objects in an image with a YOLO as Darknet saved it.
//   detect yolov4.cfg yolov4.weights IMAGE
#define STB_IMAGE_IMPLEMENTATION
#include <stb/stb_image.h>

#include <cstdio>
#include <kiln/kiln.hpp>

int main(int argc, char** argv) try {
  if (argc != 4) throw std::invalid_argument("usage: detect MODEL.cfg MODEL.weights IMAGE");

  // The thresholds put NMS in the engine. A program that starts often saves the plan, and loads that instead.
  const kiln::Network network = kiln::Network::load(argv[1], {.weights = argv[2]});
  const kiln::Plan plan =
      kiln::build(network, {.precision = kiln::Precision::fp16, .score_threshold = 0.25, .nms_threshold = 0.45});
  kiln::Context context{kiln::Engine(plan)};

  int width = 0, height = 0;
  stbi_uc* pixels = stbi_load(argv[3], &width, &height, nullptr, 3);
  if (pixels == nullptr) throw std::runtime_error(std::string(argv[3]) + ": " + stbi_failure_reason());
  context.set_image("input", {pixels, width, height, 3 * width, kiln::PixelFormat::rgb8});
  context.run();
  stbi_image_free(pixels);

  // A box is a centre and a size in fractions of the input, which shows this region of the image.
  const kiln::Region shown = context.image_region("input");
  const auto boxes = context.output<float>("boxes");
  const auto scores = context.output<float>("scores");
  const auto classes = context.output<int32_t>("classes");
  const int32_t count = context.output<int32_t>("count")[0];
  for (int32_t i = 0; i < count; ++i) {
    const auto box = boxes.subspan(4 * i, 4);
    std::printf("class %d, score %.2f: left %.0f, top %.0f, width %.0f, height %.0f\n", classes[i], scores[i],
                shown.x(box[0] - box[2] / 2), shown.y(box[1] - box[3] / 2), box[2] * shown.width,
                box[3] * shown.height);
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
