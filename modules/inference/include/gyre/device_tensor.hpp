#pragma once

#include <gyre/data_type.hpp>
#include <gyre/shape.hpp>

#include <memory>

namespace gyre {

/// A contiguous row-major array in a GPU's memory.
struct DeviceTensor {
    DataType type = DataType::Undefined;
    Shape shape{};
    void* data = nullptr;
    /// Keeps `data` alive, if set.
    std::shared_ptr<void> owner{};
};

}  // namespace gyre
