// All that a build without CUDA has of the back end.

#include "core/device.hpp"

namespace gyre::engine {

Device& openCudaDevice(int /*number*/) {
    failUnsupported("the CUDA back end can't be used: this build of gyre has none");
}

}  // namespace gyre::engine
