#pragma once

// The walk behind both gathering windows into the rows of a matrix, and its adjoint, adding such rows back.

#include "core/function_ref.hpp"
#include "kernels/convolution/convolution.hpp"
#include "kernels/window_spans.hpp"

#include <array>
#include <span>

namespace gyre::kernels {

/// One tap of `count` consecutive windows, all of which fall inside the image there.
struct WindowRun {
    /// Counted from the first window that was asked for.
    int64_t window;
    int64_t count;
    int64_t tap;
    /// Where the first one falls, and the distance to the next, by the image's strides.
    int64_t offset;
    int64_t step;
};

/// Visits every tap of these windows, which are numbered in row-major order, that falls inside the image and within
/// `rows` on its first axis.
void forEachWindowRun(std::span<const WindowAxis> axes, std::span<const int64_t> strides, IndexRange windows,
                      IndexRange rows, engine::FunctionRef<void(const WindowRun&)> visit);

struct GridAxis {
    int64_t size;
    int64_t step;
};

/// Writes, for each of these positions of a row-major grid, the sum over the axes of its index times the step.
void gridOffsets(std::span<const GridAxis> grid, IndexRange positions, int64_t* offsets);

/// An axis of a convolution as `period` plain windows. The one for phase p gives the outputs p, p + period and so on.
/// A plain axis has one phase, and a transposed axis has one for each position within its stride.
struct PhasedAxis {
    /// The window's tap j is the kernel's tap firstTap + j * tapStep. A phase may have no taps.
    struct Phase {
        WindowAxis window;
        int64_t firstTap;
    };
    /// The inputs that an output reads, inputStep apart, with their taps, tapStep apart.
    struct Taps {
        int64_t input;
        int64_t tap;
        int64_t count;
    };

    PhasedAxis() = default;
    PhasedAxis(const WindowAxis& axis, bool transposed);

    Taps tapsOf(int64_t output) const;
    /// The outputs of a phase's window that are among these outputs of the axis.
    IndexRange outputsOf(int64_t phase, IndexRange outputs) const;
    /// From the first input that these outputs may read to the last. It may be empty, but is never reversed.
    IndexRange inputsOf(IndexRange outputs) const;

    WindowAxis whole{};
    int64_t period = 1;
    int64_t inputStep = 1;
    int64_t tapStep = 1;
    std::vector<Phase> phases{};
};

/// A transposed convolution, seen as the plain one whose adjoint it is: each input pixel is a window on the output.
class AdjointWindows {
public:
    explicit AdjointWindows(const ConvolutionShape& shape);

    const WindowAxis& firstAxis() const { return axes_[0]; }
    /// The elements in one row of the first axis of the channels-last output.
    int64_t rowStride() const { return outputStrides_[0]; }

    /// Where these pixels lie in an image of the input.
    void inputOffsets(IndexRange pixels, int64_t* offsets) const {
        gridOffsets({inputGrid_.data(), rank_}, pixels, offsets);
    }
    void forEachRun(IndexRange pixels, IndexRange rows, engine::FunctionRef<void(const WindowRun&)> visit) const {
        forEachWindowRun({axes_.data(), rank_}, {outputStrides_.data(), rank_}, pixels, rows, visit);
    }

private:
    size_t rank_;
    std::array<WindowAxis, Shape::kMaxRank> axes_{};
    std::array<int64_t, Shape::kMaxRank> outputStrides_{};
    std::array<GridAxis, Shape::kMaxRank> inputGrid_{};
};

}  // namespace gyre::kernels
