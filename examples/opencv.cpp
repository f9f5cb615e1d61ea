// Classifies an image that OpenCV has read, and then its left half, with no copy of either.
//   opencv MODEL IMAGE
//   g++ -std=c++20 opencv.cpp -I/usr/include/opencv4 -lkiln -lopencv_imgcodecs -lopencv_core -o opencv
#include <algorithm>
#include <cstdio>
#include <kiln/kiln.hpp>
#include <opencv2/imgcodecs.hpp>

int main(int argc, char** argv) try {
  if (argc != 3) throw std::invalid_argument("usage: opencv MODEL IMAGE");
  const cv::Mat frame = cv::imread(argv[2]);
  if (frame.empty()) throw std::runtime_error(std::string(argv[2]) + ": OpenCV cannot read it");

  // What blobFromImage(frame, 1 / 255.0, size, {}, /*swapRB=*/true) does, said once and kept in the plan.
  const kiln::Preprocessing how{
      .channels = kiln::Channels::rgb, .scale = 1 / 255.0, .filter = kiln::Filter::opencv_bilinear};
  const kiln::Engine engine(kiln::build(kiln::Network::load(argv[1]), {.preprocessing = how}));
  kiln::Context context(engine);

  // A region keeps the step of the whole. A cv::cuda::GpuMat goes in the same way.
  for (const cv::Mat& part : {frame, frame.colRange(0, (frame.cols + 1) / 2)}) {
    context.set_image(0, {part.data, part.cols, part.rows, part.step[0], kiln::PixelFormat::bgr8});
    context.run();
    const std::span<const float> scores = context.output<float>(0);
    std::printf("%dx%d: class %td\n", part.cols, part.rows, std::ranges::max_element(scores) - scores.begin());
  }
} catch (const std::exception& error) {
  std::fprintf(stderr, "%s\n", error.what());
  return 1;
}
