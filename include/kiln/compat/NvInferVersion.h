// Kiln's stand-ins for TensorRT's headers. See docs/tensorrt.md.
#pragma once

// The calls of both generations are always there. With 8, sizes are 32 bits wide, as are a model's 64-bit indices.
#ifndef KILN_TENSORRT_MAJOR
#define KILN_TENSORRT_MAJOR 10
#endif

#define NV_TENSORRT_MAJOR KILN_TENSORRT_MAJOR
#define NV_TENSORRT_MINOR (KILN_TENSORRT_MAJOR < 10 ? 6 : 0)
#define NV_TENSORRT_PATCH 0
#define NV_TENSORRT_BUILD 0
#define NV_TENSORRT_VERSION (NV_TENSORRT_MAJOR * (KILN_TENSORRT_MAJOR < 10 ? 1000 : 10000) + NV_TENSORRT_MINOR * 100)
