#pragma once

namespace kiln {

/// Gives the system the pages that freed blocks have left empty. Large blocks get pages of their own, so these would
/// otherwise add to the peak.
void release_free_memory();

}  // namespace kiln
