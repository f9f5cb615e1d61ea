// The providers are written in Python. The command that comes with the package runs them in a process beside it.
#pragma once

namespace kiln::cli {

/// Those that KILN_PROVIDERS lists, if KILN_PROVIDER_PYTHON names a Python that has kilnrt. That starts only once a
/// provider is needed.
void register_providers();

}  // namespace kiln::cli
