#include "backend/cuda/libraries.h"

#include <gtest/gtest.h>

#include "backend/cuda/nvrtc.h"
#include "backend/devices.h"
#include "core/paths.h"
#include "core/text.h"
#include "driver/installation.h"
#include "support/failure.h"

namespace kiln::cuda {
namespace {

using testing::fails_with;
using Lines = std::vector<std::string>;

class Discovery : public ::testing::Test {
 protected:
  Discovery() {
    files.set("KILN_CUDA_PATH", "");
    files.set("KILN_CUDA_PATH_ONLY", "0");
  }

  /// Leaves out what this machine really has.
  Lines found(Component component) const {
    const std::string root = files.path("");
    Lines lines;
    for (const Copy& copy : find_copies(component)) {
      if (!copy.path.starts_with(root)) continue;
      lines.push_back(strf("{}, {}, CUDA {}", copy.path.substr(root.size()), copy.source, copy.cuda_major));
    }
    return lines;
  }

  testing::Installation files;
};

TEST_F(Discovery, LooksEverywhereInOrder) {
  for (const char* name :
       {"mine/libnvrtc.so.12", "loader/libnvrtc.so.13", "toolkit/lib64/libnvrtc.so.11.2", "conda/lib/libnvrtc.so.12",
        "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12", "python/bin/python3",
        "python/lib/python3.11/site-packages/nvidia/cu13/lib/libnvrtc.so.13",
        "home/.local/lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12"}) {
    files.add(name);
  }
  files.set("KILN_CUDA_PATH", "::/nowhere:" + files.path("mine"));
  files.set("LD_LIBRARY_PATH", files.path("loader"));
  files.set("CUDA_HOME", files.path("toolkit"));
  files.set("CONDA_PREFIX", files.path("conda"));
  files.set("VIRTUAL_ENV", files.path("venv"));
  files.set("PATH", files.path("python/bin"));
  files.set("HOME", files.path("home"));
  EXPECT_EQ(found(Component::nvrtc),
            (Lines{"mine/libnvrtc.so.12, KILN_CUDA_PATH, CUDA 12", "loader/libnvrtc.so.13, the loader's path, CUDA 13",
                   "toolkit/lib64/libnvrtc.so.11.2, CUDA_HOME, CUDA 11", "conda/lib/libnvrtc.so.12, conda, CUDA 12",
                   "venv/lib/python3.12/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12, pip, CUDA 12",
                   "python/lib/python3.11/site-packages/nvidia/cu13/lib/libnvrtc.so.13, pip, CUDA 13",
                   "home/.local/lib/python3.9/site-packages/nvidia/cuda_nvrtc/lib/libnvrtc.so.12, pip, CUDA 12"}));

  files.set("KILN_CUDA_PATH_ONLY", "1");
  EXPECT_EQ(find_copies(Component::nvrtc).size(), 1);
}

TEST_F(Discovery, CountsEachFileOnceAndTheNewestFirst) {
  files.add("lib/libcublasLt.so.12.4.5.8");
  files.add("lib/libcublasLt.so.13");
  files.link("lib/libcublasLt.so.12", "lib/libcublasLt.so.12.4.5.8");
  files.link("lib/libcublasLt.so.11", "gone");
  files.link("alias", "lib");
  files.set("KILN_CUDA_PATH", files.path("lib") + ":" + files.path("alias"));
  EXPECT_EQ(found(Component::cublaslt), (Lines{"lib/libcublasLt.so.13, KILN_CUDA_PATH, CUDA 13",
                                               "lib/libcublasLt.so.12, KILN_CUDA_PATH, CUDA 12"}));
}

TEST_F(Discovery, KnowsWhichCudaPipsCudnnIsFor) {
  files.add("lib/python3.12/site-packages/nvidia/cudnn/lib/libcudnn.so.9");
  files.add("lib/python3.12/site-packages/nvidia_cudnn_cu12-9.1.0.70.dist-info/RECORD");
  files.set("VIRTUAL_ENV", files.path("."));
  EXPECT_EQ(found(Component::cudnn),
            Lines{"./lib/python3.12/site-packages/nvidia/cudnn/lib/libcudnn.so.9, pip, CUDA 12"});
}

TEST_F(Discovery, ObjectsToWhatDoesNotFit) {
  files.add("libnvrtc.so.12");
  files.add("libnvrtc.so.13");
  files.add("libnvrtc-builtins.so.13.0");
  const Copy twelve{files.path("libnvrtc.so.12"), "", 12, 12};
  const Copy thirteen{files.path("libnvrtc.so.13"), "", 13, 13};
  EXPECT_EQ(objection_to(Component::nvrtc, thirteen, 13000), "");
  EXPECT_EQ(objection_to(Component::nvrtc, thirteen, 0), "");
  EXPECT_EQ(objection_to(Component::nvrtc, thirteen, 12080), "it is for CUDA 13, and the driver runs only 12.8");
  EXPECT_EQ(objection_to(Component::nvrtc, twelve, 13000), "its library nvrtc-builtins is not beside it");
  EXPECT_EQ(objection_to(Component::cublaslt, twelve, 13000), "");
  EXPECT_EQ(objection_to(Component::cublaslt, {"", "", 11, 11}, 13000), "it is for CUDA 11, and Kiln uses 12 to 13");
  EXPECT_EQ(objection_to(Component::cudnn, {"", "", 8, 12}, 13000), "Kiln uses cuDNN 9");
}

TEST_F(Discovery, PassesOverACopyThatDoesNotOpen) {
  files.add("a/libcublasLt.so.12");
  files.add("b/libcublasLt.so.12");
  files.set("KILN_CUDA_PATH", files.path("a") + ":" + files.path("b"));
  files.set("KILN_CUDA_PATH_ONLY", "1");
  const auto open = [](const Copy& copy) {
    void (*function)() = nullptr;
    SharedLibrary(copy.path).bind(function, "cublasLtCreate");
  };
  EXPECT_TRUE(fails_with([&] { open_first(Component::cublaslt, open); },
                         {"no suitable cuBLASLt", "pip install", "a/libcublasLt.so.12: ", "b/libcublasLt.so.12: "}));
}

TEST(Nvrtc, CompilesWithHeadersAndReportsErrors) {
  if (std::string why; !can_compile_cuda(&why)) GTEST_SKIP() << why;
  const std::vector<SourceFile> headers{{"twice.cuh", "inline float twice(float x) { return 2 * x; }"}};
  const std::string source =
      "#include \"twice.cuh\"\nextern \"C\" __global__ void doubler(float* x) { *x = twice(*x); }";
  const Blob cubin = compile_cubin(source, headers, "sm_90a");
  EXPECT_TRUE(cubin.view().starts_with("\177ELF"));
  EXPECT_NE(cubin.view().find("doubler"), std::string::npos);
  EXPECT_TRUE(fails_with([&] { compile_cubin(source, {}, "sm_86"); }, {"sm_86", "twice.cuh"}));
  EXPECT_TRUE(fails_with([&] { compile_cubin(source, headers, "sm_990"); }, {"does not know sm_990", "pip install"}));
}

TEST(CudaTarget, KeepsCodeOnlyInAFolderThatIsNamed) {
  if (std::string why; !can_compile_cuda(&why)) GTEST_SKIP() << why;
  testing::Installation files;
  for (const std::string& folder : {files.path("."), std::string()}) {
    files.set("KILN_CUDA_KEEP", folder);
    const Code code = cuda_target("sm_86")->compile_preprocessing();
    EXPECT_EQ(path_exists(strf("{}/{}.cubin", folder, code.begin()->first)), !folder.empty());
  }
}

TEST(CudaTarget, NamesTheArchitecturesItKnows) {
  EXPECT_EQ(cuda_target("sm_90")->architecture(), "sm_90a");
  EXPECT_TRUE(fails_with([] { cuda_target("sm_75"); }, {"sm_75", "sm_80, sm_86"}));
}

}  // namespace
}  // namespace kiln::cuda
