// How far a right kernel's result may lie from another's.
#pragma once

#include <optional>

#include "backend/schedule.h"

namespace kiln {

/// The error of a main operator's result r is at most `absolute + relative * |r|`.
struct ErrorModel {
  double absolute = 0, relative = 0;

  void operator+=(const ErrorModel& more) {
    absolute += more.absolute;
    relative += more.relative;
  }
};

/// The group with an FP32 output and an epilogue that gives, for each element, the most that the true epilogue's
/// result can be off. Nothing if it must be exact.
std::optional<Group> bounding_group(const Group& group, const ErrorModel& error);

}  // namespace kiln
