#pragma once

#include "kernels/elementwise.hpp"
#include "kernels/reduce.hpp"

namespace gyre::engine {

/// y = (x - mean) / spread * scale + bias, with the mean and the spread taken over any axes of a compact float32 or
/// float64 tensor. The spread is taken after the mean is gone, so a large mean costs no precision.
class Normalizer {
public:
    enum class Spread {
        Deviation,             ///< sqrt(mean of squares + epsilon)
        DeviationPlusEpsilon,  ///< sqrt(mean of squares) + epsilon
        L1Norm,                ///< for both norms, 0 / 0 is 0
        L2Norm,
    };

    struct Form {
        TensorSpec x;
        kernels::AxisSet axes{};
        bool centered = true;
        Spread spread = Spread::Deviation;
        double epsilon = 0;
        /// Optional, of the type of x, to which they broadcast.
        TensorSpec scale{};
        TensorSpec bias{};
    };

    /// In the scratch memory, of the type of x and the layout of kernels::reducedSpec.
    struct Statistics {
        void* mean;
        /// The mean of squares, or the norm.
        void* variance;
        void* inverseSpread;
    };

    Normalizer() = default;
    explicit Normalizer(const Form& form);

    size_t scratchBytes() const;
    /// y has the layout of x, and may be x.
    Statistics run(const void* x, const void* scale, const void* bias, void* y, void* scratch, ThreadPool& pool) const;

private:
    template <typename T>
    void invert(const T* variance, T* inverseSpread) const;

    Form form_;
    int64_t groups_ = 0;
    size_t statisticBytes_ = 0;
    kernels::Reduction mean_;
    kernels::Reduction variance_;
    kernels::ElementwiseChain center_;
    kernels::ElementwiseChain rescale_;
};

}  // namespace gyre::engine
