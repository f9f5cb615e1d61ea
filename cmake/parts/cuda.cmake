# The host side of the CUDA back end. It opens NVIDIA's libraries at run time, so it needs no toolkit to build.
kiln_sources(backend/cuda backend/cuda/${system} backend/cuda/vendor)
