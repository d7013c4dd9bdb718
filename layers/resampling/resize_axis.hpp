#pragma once

// Resize along one axis: where each output lies in the input, and which inputs it takes.

#include "kernels/window_axis.hpp"
#include "layers/resampling/interpolation.hpp"

#include <vector>

namespace gyre::engine {

/// The enumerators are in the order of ONNX's names.
struct ResizeMethod {
    enum class Coordinates {
        HalfPixel,
        PyTorchHalfPixel,
        AlignCorners,
        Asymmetric,
        CropAndResize,
        HalfPixelForNearest,
        HalfPixelSymmetric,
    };
    enum class Rounding {
        HalfDown,
        HalfUp,
        Floor,
        Ceil,
        /// Before opset 11: down when enlarging, up when shrinking.
        ByScale,
    };

    Interpolation interpolation = Interpolation::Nearest;
    Coordinates coordinates = Coordinates::Asymmetric;
    Rounding rounding = Rounding::ByScale;
    float cubicParameter = -0.75F;
    bool excludeOutside = false;
    bool antialias = false;
};

struct ResizeAxis {
    bool changes() const { return output != input || scale != 1 || cropStart != 0 || cropEnd != 1; }

    int64_t input = 1;
    int64_t output = 1;
    double scale = 1;
    /// The output's size before it was made an integer.
    double exactOutput = 1;
    double cropStart = 0;
    double cropEnd = 1;
};

/// Output x takes the `taps` inputs from firsts[x] on, tap t by weights[t * outputs + x]. Nearest has no weights.
struct AxisFilter {
    AxisFilter(const ResizeAxis& axis, const ResizeMethod& method);

    static int64_t tapsFor(const ResizeAxis& axis, const ResizeMethod& method);

    int64_t taps;
    std::vector<int64_t> firsts;
    std::vector<double> weights;
    /// The outputs that a crop doesn't put outside the input.
    kernels::IndexRange inside;
};

}  // namespace gyre::engine
