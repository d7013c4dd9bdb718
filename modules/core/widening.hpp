#pragma once

#include "core/layer.hpp"

namespace gyre::engine {

/// Which outputs of a layer become float16 again, after its float16 inputs were widened to float32 for it.
class Widening {
public:
    /// Takes the inputs' types, in order, as they were before widening.
    void note(size_t input, DataType type) {
        if (firstFloat_ == DataType::Undefined && contains(kFloats, type)) firstFloat_ = type;
        if (type == DataType::Float16 && input < 64) halfInputs_ |= uint64_t{1} << input;
    }

    /// Bit k is for output k, if that is float32; the last bit is for all further ones too.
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
