// The families of rewrite rules, one file each.
#pragma once

#include "optimize/rewrite.h"

namespace kiln::rules {

/// Finds the products of a quantised model. It needs the graph as it was imported, before its weights become floats.
Rules dequantized_products();
/// Computes what does not depend on the inputs.
Rules constants();
/// Lays out the constants that `constants` left as views, unless a product reads them.
Rules dense_constants();
/// Composes and removes views, Concats and Gathers.
Rules movement();
/// Splits Maps into single functions, and removes those that do nothing.
Rules algebra();

// These need the Maps split.
Rules activations();
Rules norms();
Rules attention();
/// Padding and pooling.
Rules windows();
/// Moves per-channel scales and shifts into the weights of products.
Rules affine();

Rules map_merging();
/// One product for all that share an input. It needs the Maps merged, and a pass of its own.
Rules sibling_products();

}  // namespace kiln::rules
