#pragma once

#include "core/tensor_view.hpp"
#include "core/thread_pool.hpp"

#include <array>
#include <bitset>
#include <vector>

namespace gyre::kernels {

using AxisSet = std::bitset<Shape::kMaxRank>;

/// Axes [first, last).
AxisSet axisRange(size_t first, size_t last);

/// A compact tensor seen as the dense [outer, size, inner], around one of its axes.
struct AxisSplit {
    static AxisSplit around(const engine::TensorSpec& compact, size_t axis);

    /// A line is the `size` elements, `inner` apart, that share their other indices.
    int64_t lines() const { return outer * inner; }
    int64_t startOf(int64_t line) const {
        return inner == 1 ? line * size : line / inner * size * inner + line % inner;
    }

    int64_t outer = 1;
    int64_t size = 1;
    int64_t inner = 1;
};

/// What is left of a compact tensor without those axes, or with them as 1. The others keep their order in memory.
engine::TensorSpec reducedSpec(const engine::TensorSpec& compact, AxisSet axes, bool keepAxes);

/// Max and Min keep NaN.
enum class Reducer : uint8_t { Sum, AbsSum, SquareSum, Max, Min, Product, LogSumExp, PowerSum };

struct ReduceRule {
    enum class Finish : uint8_t { None, Mean, Root, Log };

    Reducer reducer = Reducer::Sum;
    Finish finish = Finish::None;
    /// Of each |x| in a PowerSum, and of the Root.
    double power = 2;
};

/// Reduces any axes of a compact tensor of any type, in passes that each fold one run of neighbouring axes. A long run
/// is folded in chunks first, which bounds the rounding error and gives threads their shares. The result doesn't
/// depend on their number.
class Reduction {
public:
    /// Folds each of `outer` matrices [size, columns], whose rows lie `inner` apart, into one row.
    struct Slabs {
        int64_t outer;
        int64_t size;
        int64_t inner;
        int64_t columns;
        /// For the kernels that work in a wider type than the tensor's. They convert a block at a time.
        DataType sourceType = DataType::Float32;
        DataType targetType = DataType::Float32;
        /// If not 0, such a kernel also applies the rule's finish, to totals of so many terms.
        int64_t finishedTerms = 0;
    };
    using Kernel = void (*)(const ReduceRule& rule, const Slabs& slabs, const void* source, void* target);

    Reduction() = default;
    Reduction(const engine::TensorSpec& compact, AxisSet axes, const ReduceRule& rule);

    size_t scratchBytes() const { return partialBytes_[0] + partialBytes_[1]; }
    /// The output has the input's type, and the layout of reducedSpec.
    void run(const void* input, void* output, void* scratch, engine::ThreadPool& pool) const;

private:
    /// [outer, size, inner] becomes [outer, chunks, inner].
    struct Pass : AxisSplit {
        int64_t chunkSize;
        int64_t chunks;
    };

    void planPasses(const engine::TensorSpec& compact, AxisSet axes);
    void runPass(size_t index, const ReduceRule& rule, const void* source, void* target,
                 engine::ThreadPool& pool) const;
    void fillWithIdentity(void* output) const;

    ReduceRule rule_;
    DataType type_ = DataType::Undefined;
    /// The type that the passes work in.
    DataType wide_ = DataType::Undefined;
    Kernel kernel_ = nullptr;
    std::vector<Pass> passes_;
    int64_t inputTotal_ = 0;
    int64_t outputTotal_ = 1;
    /// The passes before the last write to two buffers in turn.
    std::array<size_t, 2> partialBytes_{};
};

/// The vector kernel for float32, which serves every reducer but PowerSum.
Reduction::Kernel floatReductionKernel();

}  // namespace gyre::kernels
