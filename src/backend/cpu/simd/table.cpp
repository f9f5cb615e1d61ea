#include "backend/cpu/simd/vector.h"

namespace kiln::cpu::KILN_ISA {

Simd make_simd() {
  Simd simd;
  simd.name = HWY_STR(KILN_ISA);
  simd.lanes = lanes;
  install_bytes(simd);
  install_elementwise(simd);
  install_pixels(simd);
  install_products(simd);
  install_whole_winograd(simd);
  install_windows(simd);
  install_winograd(simd);
  return simd;
}

}  // namespace kiln::cpu::KILN_ISA
