#pragma once

// What an operator says about its own axes and state. Streams and batches are proven from these descriptions alone, so
// an operator that gives one needs no entry anywhere else.

#include "core/attributes.hpp"
#include "core/inputs.hpp"

#include <optional>
#include <string>
#include <utility>
#include <variant>
#include <vector>

namespace gyre::engine {

/// Stands for an axis, an input or an output that isn't there.
inline constexpr size_t kNoPosition = ~size_t{0};

/// A label for each axis of a tensor, as in Einsum. Axes with the same label run in step: index i of the output is
/// computed from index i of the inputs alone, and in the same way for every i. An input of size 1 there is broadcast.
/// A label that several inputs have and no output has is summed over, as the depth of a product is.
using Labels = Shape;
/// The label of an axis that runs in step with no other.
inline constexpr int64_t kMixed = -1;

/// first, first + 1 ...
Labels countedLabels(size_t rank, int64_t first = 0);
/// 0, 1 ... with kMixed at one axis, or at every axis from `first` on.
Labels mixedAt(size_t rank, size_t axis);
Labels mixedFrom(size_t rank, size_t first);
/// The labels of an input that is broadcast against an output whose labels are 0, 1 ...
Labels broadcastLabels(size_t inputRank, size_t outputRank);
/// kNoPosition if no axis has the label.
size_t axisLabelled(const Labels& labels, int64_t label);

/// Attributes and constant inputs to set on a copy of a node.
struct NodeEdit {
    Attributes attributes{};
    std::vector<std::pair<size_t, Tensor>> inputs{};
};

enum class Border { Constant, Reflect, Edge, Wrap };

/// A window that slides along an axis of input 0. The axis is padded, each placement of the window gives `upsampling`
/// positions of the same axis of output 0, and those are cropped.
struct SlidingWindow {
    /// Whether each input position gives outputs of its own, with nothing added or taken at the ends.
    bool isPointwise() const {
        return span == 1 && stride == 1 && padBefore == 0 && padAfter == 0 && cropBefore == 0 && cropAfter == 0;
    }

    size_t axis = 0;
    /// From the first position that a placement reads to the last, both included.
    int64_t span = 1;
    int64_t stride = 1;
    /// A negative amount crops the input.
    int64_t padBefore = 0;
    int64_t padAfter = 0;
    Border border = Border::Constant;
    /// The one element that a constant border repeats. Tensor() stands for 0.
    Tensor fill{};
    int64_t upsampling = 1;
    int64_t cropBefore = 0;
    int64_t cropAfter = 0;

    /// For a mean whose divisor leaves out the padding, apart from this much at each end.
    struct Divisor {
        int64_t dilation;
        int64_t countedBefore;
        int64_t countedAfter;
    };
    std::optional<Divisor> divisor{};
    /// The input and the element of it that give padAfter, which may then be computed from the axis's length.
    std::pair<size_t, size_t> padAfterSource{kNoPosition, 0};
    /// Makes the node that neither pads nor crops this axis, for an input that is padded already.
    NodeEdit unpadded{};
};

/// The elements keep their row-major order under another shape, as in Reshape.
struct Regrouping {
    /// For each axis of input 0: the axis of the output that grows with it while the other inputs stay the same, or
    /// kMixed.
    Labels growsInto{};
};

/// Input 0 is cut to ranges, whose bounds are as ONNX's Slice takes them.
struct Slicing {
    struct Range {
        size_t axis;
        int64_t start;
        int64_t end;
        int64_t step;
    };
    std::vector<Range> ranges{};
    /// The inputs, if any, that hold a start and an end for each range.
    size_t startsInput = kNoPosition;
    size_t endsInput = kNoPosition;
};

/// Input 1 holds positions in input 0: along one axis as in Gather, or as tuples along its own last axis that address
/// several axes, as in GatherND.
struct Indexing {
    size_t firstAxis = 0;
    /// 0 where the positions are not tuples.
    size_t tupleSize = 0;
};

/// The inputs are laid end to end along an axis.
struct Joining {
    size_t axis = 0;
};

/// The output counts from input 0 up to input 1, in steps of input 2, as in Range.
struct Counting {};

/// The output holds the sizes of the axes of input 0 from `firstAxis` on, or else their product.
struct Measuring {
    size_t firstAxis = 0;
    bool isProduct = false;
};

/// A running sum or product from the start of an axis.
struct Accumulation {
    size_t axis = 0;
    bool multiplies = false;
    bool isExclusive = false;
};

/// A softmax along an axis: a position whose input is far below the others' has no effect on them.
struct Weighting {
    size_t axis = 0;
};

/// Elements on one side of a diagonal of the last two axes become 0. The labels ignore that.
struct Triangle {
    bool keepsUpper = true;
    int64_t diagonal = 0;
};

/// softmax(Q K' + mask) V in one node, where Q is input 0. The label of the keys is in no output.
struct FusedAttention {
    size_t maskInput = kNoPosition;
    /// Set if the node hides later keys by itself. It makes the node that leaves that to a boolean mask.
    std::optional<NodeEdit> withoutCausality{};
};

/// The node draws random numbers on this run.
struct Randomness {};

/// The node quantises input 0 by the range of all its elements. The labels, the windows and the recurrence ignore that,
/// so they hold only to the error of quantisation.
struct RangeFitting {};

/// What an operator does to integers, for following the arithmetic that exporters do on shapes.
enum class Arithmetic {
    None,
    Convert,
    Negate,
    Magnitude,
    Add,
    Subtract,
    Multiply,
    Divide,
    Modulo,
    Min,
    Max,
    Compare,
    Product
};

/// A layer's answer to Layer::describeAxes. A default AxisMap mixes every axis.
struct AxisMap {
    /// Inputs, outputs and axes past the end of these lists are mixed.
    std::vector<Labels> inputs{};
    std::vector<Labels> outputs{};
    /// What the operator does along axes of input 0 that it would otherwise have to label as mixed.
    std::vector<SlidingWindow> windows{};
    std::variant<std::monostate, Regrouping, Slicing, Indexing, Joining, Counting, Measuring, Accumulation, Weighting,
                 Triangle, FusedAttention, Randomness, RangeFitting>
        kind{};

    /// An input whose elements are the sizes of these axes of output 0, or with `areRepeats` the factors by which they
    /// grow. An element of 1 or less leaves its axis to the other inputs.
    struct Sizes {
        size_t input = kNoPosition;
        Labels axes{};
        bool areRepeats = false;
    };
    Sizes sizes{};

    /// Bit k is set if the elements of input k are copied to the outputs unchanged. The last bit also stands for all
    /// later inputs.
    uint32_t movedInputs = 0;
    /// For a layer with caches: each is an input, and the output that is a copy of it with the new steps.
    std::vector<std::pair<size_t, size_t>> caches{};
    /// Bit k is set if only the type of input k matters, so that a scalar of that type would do.
    uint32_t unreadInputs = 0;
    Arithmetic arithmetic = Arithmetic::None;
    /// Every axis of size 1 is dropped, so the rank of the output depends on the sizes.
    bool dropsUnitAxes = false;

    bool moves(size_t input) const { return (movedInputs >> std::min<size_t>(input, 31) & 1) != 0; }
    bool reads(size_t input) const { return input >= 32 || (unreadInputs >> input & 1) == 0; }
    int64_t inputLabel(size_t input, size_t axis) const {
        return input < inputs.size() && axis < inputs[input].size() ? inputs[input][axis] : kMixed;
    }
    /// The axis of an output that has a label, or kNoPosition.
    size_t outputAxis(size_t output, int64_t label) const {
        return output < outputs.size() ? axisLabelled(outputs[output], label) : kNoPosition;
    }
    /// Null if the axis of input 0 has no window.
    const SlidingWindow* windowAlong(size_t axis) const;
    template <typename Kind>
    const Kind* as() const {
        return std::get_if<Kind>(&kind);
    }
};

/// For a layer whose inputs all broadcast to its outputs.
AxisMap elementwiseAxes(const Inputs& in, const Outputs& out);
/// For a layer whose outputs all have the labels of input 0.
AxisMap keptAxes(const Labels& labels, const Outputs& out);
/// For a layer that reduces the axes of input 0 that are labelled as mixed, and keeps or drops them.
AxisMap reductionAxes(const Labels& labels, const Outputs& out);
/// The labels of the two operands of a MatMul, for an output whose labels are 0, 1 ...
std::pair<Labels, Labels> matMulLabels(size_t leftRank, size_t rightRank, size_t outputRank);

/// A layer's answer to Layer::recurrence.
struct Recurrence {
    /// An input or an output that has an entry for each step. A negative axis counts from the end.
    struct Sequence {
        size_t position;
        int64_t stepAxis;
    };
    struct State {
        /// Such as "h" or "c". Saved streams know a state by it.
        std::string name;
        size_t initialInput;
        size_t finalOutput;
    };

    std::vector<Sequence> inputs{};
    std::vector<Sequence> outputs{};
    /// An absent initial state is zeros.
    std::vector<State> states{};
    bool isForward = true;
    /// The input that says how many steps each sample takes.
    size_t lengthsInput = kNoPosition;
    /// If the layer knows it, the shape of a state: -1 for the axis of samples, and 1 for the others.
    std::optional<Shape> stateShape{};
    /// The input whose type the states have.
    size_t typeInput = kNoPosition;
};

}  // namespace gyre::engine
