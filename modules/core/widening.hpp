#pragma once

#include "core/layer.hpp"

namespace gyre::engine {

/// Tells which float32 outputs of a layer are float16 in the model, given that its float16 inputs were widened.
class Widening {
public:
    /// Call this for each input in order, with the input's type in the model.
    void note(size_t input, DataType type) {
        if (firstFloat_ == DataType::Undefined && contains(kFloats, type)) firstFloat_ = type;
        if (type == DataType::Float16 && input < 64) halfInputs_ |= uint64_t{1} << input;
    }

    /// Bit k is set if output k, where it is float32, stands for float16. Bit 63 also covers all later outputs.
    uint64_t narrowedOutputs(const MemoryShapes& shapes) const {
        uint64_t narrowed = firstFloat_ == DataType::Float16 ? ~uint64_t{0} : 0;
        for (size_t k = 0; k < shapes.precisionSources.size(); ++k) {
            const size_t source = shapes.precisionSources[k];
            const uint64_t isHalf = source == MemoryShapes::kOwnPrecision ? 0 : halfInputs_ >> source & 1;
            narrowed = (narrowed & ~(uint64_t{1} << k)) | isHalf << k;
        }
        return narrowed;
    }

private:
    DataType firstFloat_ = DataType::Undefined;
    uint64_t halfInputs_ = 0;
};

}  // namespace gyre::engine
