#pragma once

#include "kernels/integer/panels.hpp"
#include "layers/quantized/operands.hpp"

#include <memory>

namespace gyre::engine {

/// The right-hand side of an 8-bit product, in panels: packed once where it and its zero points are known, and
/// otherwise on each call.
class ByteWeights {
public:
    /// Matrices that follow one another in the tensor. `matrix` gives the sizes and strides of each.
    struct Layout {
        kernels::ByteMatrix matrix{};
        int64_t count = 1;
        ParameterSteps zeroPoints{};
    };

    explicit ByteWeights(const Operand& operand) : operand_(operand) {}

    /// Appends its scratch memory to the internals, and sets its access.
    void plan(const Inputs& in, const Layout& layout, MemoryShapes& memory) const;
    void prepare(const Inputs& in, const Layout& layout);
    /// The first matrix.
    kernels::BytePanels panels(const Inputs& in, void* scratch) const;

    /// For profiles, as in "int8 fused".
    std::string kernelName() const;

private:
    struct Packed;

    bool isKnown(const Inputs& in) const;

    Operand operand_;
    Layout layout_;
    std::shared_ptr<const Packed> packed_;
};

}  // namespace gyre::engine
