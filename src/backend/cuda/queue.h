#pragma once

#include <memory>

#include "backend/backend.h"

namespace kiln::cuda {

bool is_device_memory(const void* address);

/// A queue in that context, whose programs are CUDA graphs of StreamLaunches.
std::unique_ptr<Queue> make_stream_queue(void* context);

/// Where the work of such a queue goes now.
void* stream_of(Queue& queue);

}  // namespace kiln::cuda
