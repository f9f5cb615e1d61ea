#include "drawing.h"

#include <stb/stb_easy_font.h>
#include <stb/stb_image_write.h>

#include <algorithm>
#include <array>
#include <cmath>
#include <cstring>
#include <numbers>

#include "core/files.h"

namespace kiln::cli {
namespace {

using Paint = std::array<uint8_t, 3>;

/// Light, for black text. Neighbouring classes are a golden angle apart in hue.
Paint paint_of(int64_t index) {
  const auto level = [&](int channel) {
    const double turns = static_cast<double>(index) * std::numbers::phi + channel / 3.0;
    return static_cast<uint8_t>(170 + 85 * std::cos(2 * std::numbers::pi * turns));
  };
  return {level(0), level(1), level(2)};
}

void paint_rectangle(const Picture& picture, int64_t left, int64_t top, int64_t right, int64_t bottom, Paint paint) {
  for (int64_t y = std::max<int64_t>(top, 0); y < std::min(bottom, picture.height); ++y) {
    for (int64_t x = std::max<int64_t>(left, 0); x < std::min(right, picture.width); ++x) {
      std::ranges::copy(paint, picture.at(x, y));
    }
  }
}

/// The font has only ASCII, so a class with another label goes by its number.
std::string caption_of(const Detection& box) {
  const bool legible =
      !box.label.empty() && std::ranges::all_of(box.label, [](char c) { return c >= ' ' && c <= '~'; });
  return strf("{:.40} {:.0f}%", legible ? box.label : strf("class {}", box.index), 100 * box.score);
}

/// Above the corner where there is room. The font's strokes are rectangles on a grid of `unit` pixels.
void paint_caption(const Picture& picture, std::string text, int64_t left, int64_t top, int64_t unit, Paint paint) {
  struct Corner {
    float x, y, z;
    uint32_t colour;
  };
  constexpr size_t most_strokes_per_letter = 16;
  std::vector<std::array<Corner, 4>> strokes(most_strokes_per_letter * text.size());
  const auto bytes = static_cast<int>(strokes.size() * sizeof strokes[0]);
  strokes.resize(stb_easy_font_print(2, 2, text.data(), nullptr, strokes.data(), bytes));
  const int64_t width = (stb_easy_font_width(text.data()) + 3) * unit, height = 12 * unit;
  left = std::max<int64_t>(std::min(left, picture.width - width), 0);
  if (top >= height) top -= height;
  paint_rectangle(picture, left, top, left + width, top + height, paint);
  for (const std::array<Corner, 4>& stroke : strokes) {
    paint_rectangle(picture, left + std::lround(stroke[0].x) * unit, top + std::lround(stroke[0].y) * unit,
                    left + std::lround(stroke[2].x) * unit, top + std::lround(stroke[2].y) * unit, {0, 0, 0});
  }
}

void paint_detection(const Picture& picture, const Detection& box) {
  const int64_t unit = 1 + std::min(picture.width, picture.height) / 600, line = 2 * unit;
  const int64_t left = std::lround(box.left), top = std::lround(box.top);
  const int64_t right = std::lround(box.right), bottom = std::lround(box.bottom);
  const Paint paint = paint_of(box.index);
  paint_rectangle(picture, left, top, right, top + line, paint);
  paint_rectangle(picture, left, bottom - line, right, bottom, paint);
  paint_rectangle(picture, left, top, left + line, bottom, paint);
  paint_rectangle(picture, right - line, top, right, bottom, paint);
  paint_caption(picture, caption_of(box), left, top, unit, paint);
}

std::string encoded_picture(const Picture& picture, const std::string& extension) {
  constexpr int quality = 95;
  std::string bytes;
  const auto append = [](void* to, void* data, int size) {
    static_cast<std::string*>(to)->append(static_cast<const char*>(data), size);
  };
  const auto encode = [&](auto write, auto... settings) {
    const auto width = static_cast<int>(picture.width), height = static_cast<int>(picture.height);
    if (write(append, &bytes, width, height, 3, picture.samples.get(), settings...) == 0) throw std::bad_alloc();
  };
  if (extension.starts_with(".j")) {
    encode(stbi_write_jpg_to_func, quality);
  } else if (extension == ".bmp") {
    encode(stbi_write_bmp_to_func);
  } else {
    encode(stbi_write_png_to_func, 0);
  }
  return bytes;
}

}  // namespace

void write_drawing(const std::string& path, const Picture& picture, const std::vector<Detection>& detections) {
  const Picture copy = Picture::blank(picture.width, picture.height);
  std::memcpy(copy.samples.get(), picture.samples.get(), 3 * picture.width * picture.height);
  for (size_t i = detections.size(); i-- > 0;) paint_detection(copy, detections[i]);  // The best comes out on top.
  write_whole_file(path, encoded_picture(copy, extension_of(path)));
}

}  // namespace kiln::cli
