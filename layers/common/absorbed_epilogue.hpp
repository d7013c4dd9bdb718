#pragma once

#include "core/layer.hpp"
#include "core/work/products.hpp"
#include "kernels/epilogue.hpp"

#include <optional>
#include <vector>

namespace gyre::engine {

/// The epilogue of a float32 product or convolution: the layer's own scale and bias, and the followers that it absorbs.
class AbsorbedEpilogue {
public:
    /// For MemoryShapes::inPlaceInputs: a residual that directly follows the layer may become its output.
    static uint32_t inPlaceInputs(const Inputs& in) { return uint32_t{1} << in.size(); }

    /// Each of these inputs is one value for each column, without gaps.
    void scaleBy(size_t input) { scale_.input = input; }
    void addBias(size_t input) { bias_.input = input; }

    /// For Layer::absorb. The epilogue's columns are that axis of `out`; without one there is a single column.
    bool absorb(const Inputs& in, const TensorSpec& out, std::optional<size_t> columnAxis, const Follower& follower);

    bool hasResidual() const { return residual_.has_value(); }
    /// Renumbers the inputs, for a layer that is itself absorbed.
    void shiftInputs(size_t distance);

    /// In forward. The residual is laid out like the output, whose rows lie `rowStride` apart.
    kernels::Epilogue bind(const Inputs& in, int64_t rowStride) const;
    /// For a node on a device.
    work::Epilogue describe(const Inputs& in, int64_t columns) const;

private:
    /// One value for each column: an input of the layer, numbers worked out from constants, or nothing.
    struct Columnwise {
        bool present() const { return input || !numbers.empty(); }
        const float* data(const Inputs& in) const;
        bool isKnown(const Inputs& in) const { return !input || in.isKnown(*input); }
        /// Turns it into numbers, which are `neutral` if it was nothing.
        std::vector<float>& own(const Inputs& in, int64_t columns, float neutral);

        std::optional<size_t> input;
        std::vector<float> numbers;
    };

    enum class Phase { Start, AfterResidual, AfterActivation };

    bool absorbActivation(const Inputs& in, int64_t columns, const Activation& activation);
    /// `factors` and `terms` hold one value, or one for each column.
    bool multiply(const Inputs& in, int64_t columns, const std::vector<float>& factors);
    bool add(const Inputs& in, int64_t columns, const std::vector<float>& terms);

    Phase phase_ = Phase::Start;
    Columnwise scale_;
    Columnwise bias_;
    std::optional<size_t> residual_;
    Activation activation_;
    Columnwise lateScale_;
    Columnwise lateBias_;
};

}  // namespace gyre::engine
