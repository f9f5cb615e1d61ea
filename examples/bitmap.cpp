// For Windows: gives a network a bottom-up bitmap as it lies, and prints its first output. It is C++11, over the C ABI.
//   bitmap MODEL IMAGE.bmp
#include <kiln/kiln.h>
#include <windows.h>

#include <cstdio>
#include <cstdlib>
#include <string>

static void check(kiln_status status) {
  if (status == KILN_OK) return;
  std::fprintf(stderr, "%s\n", kiln_last_error());
  std::exit(status);
}

/// Kiln's paths are UTF-8.
static std::string utf8(const wchar_t* text) {
  std::string bytes(WideCharToMultiByte(CP_UTF8, 0, text, -1, nullptr, 0, nullptr, nullptr), '\0');
  WideCharToMultiByte(CP_UTF8, 0, text, -1, &bytes[0], static_cast<int>(bytes.size()), nullptr, nullptr);
  return bytes;
}

/// A DIB section of 24 bits, as CImage::Create makes one, with the file drawn on it.
static HBITMAP load_section(const wchar_t* path) {
  HBITMAP file =
      static_cast<HBITMAP>(LoadImageW(nullptr, path, IMAGE_BITMAP, 0, 0, LR_LOADFROMFILE | LR_CREATEDIBSECTION));
  BITMAP size;
  if (file == nullptr || GetObjectW(file, sizeof size, &size) == 0) return nullptr;
  BITMAPINFO info = {{sizeof(BITMAPINFOHEADER), size.bmWidth, size.bmHeight, 1, 24, BI_RGB}};
  void* bits = nullptr;
  HBITMAP section = CreateDIBSection(nullptr, &info, DIB_RGB_COLORS, &bits, nullptr, 0);
  HDC from = CreateCompatibleDC(nullptr), to = CreateCompatibleDC(nullptr);
  SelectObject(from, file);
  SelectObject(to, section);
  BitBlt(to, 0, 0, size.bmWidth, size.bmHeight, from, 0, 0, SRCCOPY);
  GdiFlush();
  DeleteDC(from);
  DeleteDC(to);
  DeleteObject(file);
  return section;
}

/// With a CImage, `pixels` is GetBits() and `pitch` is GetPitch().
static kiln_image image_of(HBITMAP section) {
  BITMAP bitmap;
  GetObjectW(section, sizeof bitmap, &bitmap);
  const int row_bytes = (3 * bitmap.bmWidth + 3) / 4 * 4;
  kiln_image image = {sizeof image};
  image.pixels = static_cast<const char*>(bitmap.bmBits) + static_cast<ptrdiff_t>(bitmap.bmHeight - 1) * row_bytes;
  image.width = bitmap.bmWidth;
  image.height = bitmap.bmHeight;
  image.pitch = -row_bytes;
  image.format = KILN_BGR8;
  return image;
}

int wmain(int argc, wchar_t** argv) {
  HBITMAP section = argc == 3 ? load_section(argv[2]) : nullptr;
  if (section == nullptr) {
    std::fputs(argc == 3 ? "the image cannot be read as a BMP\n" : "usage: bitmap MODEL IMAGE.bmp\n", stderr);
    return 2;
  }
  kiln_network* network = nullptr;
  kiln_plan* plan = nullptr;
  kiln_engine* engine = nullptr;
  kiln_context* context = nullptr;
  check(kiln_network_load(utf8(argv[1]).c_str(), nullptr, nullptr, &network));
  check(kiln_build(network, nullptr, nullptr, &plan));
  check(kiln_engine_create(plan, nullptr, nullptr, &engine));
  check(kiln_context_create(engine, &context));

  const kiln_image image = image_of(section);
  check(kiln_context_set_images(context, 0, &image, 1));
  check(kiln_context_run(context));
  const void* scores = nullptr;
  size_t bytes = 0;
  check(kiln_context_output(context, 0, KILN_F32, &scores, &bytes));
  for (size_t i = 0; i < bytes / sizeof(float); ++i) std::printf("%.9g\n", static_cast<const float*>(scores)[i]);

  kiln_context_destroy(context);
  kiln_engine_destroy(engine);
  kiln_plan_destroy(plan);
  kiln_network_destroy(network);
  DeleteObject(section);
  return 0;
}
