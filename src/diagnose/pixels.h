// What somebody's own preprocessing did to an image.
#pragma once

#include <span>
#include <vector>

#include "diagnose/diff.h"
#include "image/preprocess.h"

namespace kiln::diagnose {

/// What `set_image` would make of the images.
Tensor preprocessed(std::span<const image::Pixels> images, const Type& input, const image::Preprocessing& how);

/// The ways in which the first sample of `tensor` departs from the image as the settings would prepare it. Unless they
/// give a scale, a mean or a deviation, any normalisation passes that brings the levels near 1.
std::vector<Suspicion> examine_pixels(const image::Pixels& image, const Tensor& tensor, const image::Settings& settings,
                                      bool channels_last);

}  // namespace kiln::diagnose
