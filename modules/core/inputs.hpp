#pragma once

#include "core/settings.hpp"
#include "core/tensor_view.hpp"
#include "core/types.hpp"
#include "core/weight.hpp"

#include <array>
#include <span>
#include <string>
#include <string_view>
#include <vector>

namespace gyre::engine {

struct OperatorInfo;

/// A layer's inputs or outputs by position. A position past the end, or skipped by the model, is absent.
class TensorList {
public:
    TensorList() = default;
    explicit TensorList(std::span<const TensorView> views) : views_(views) {}

    size_t size() const { return views_.size(); }
    bool has(size_t index) const { return index < views_.size() && views_[index].present(); }
    const TensorView& operator[](size_t index) const { return index < views_.size() ? views_[index] : kAbsent; }
    auto begin() const { return views_.begin(); }
    auto end() const { return views_.end(); }

private:
    static const TensorView kAbsent;
    std::span<const TensorView> views_;
};

using Outputs = TensorList;

/// Thrown through getMemoryShapes by Inputs::value. The scheduler runs the graph so far, then asks again.
struct ValueNeeded {
    size_t input;
};

/// What a layer is told besides its tensors.
struct LayerContext {
    const OperatorInfo* info = nullptr;
    const Settings* settings = nullptr;
    /// How many outputs the node lists, and which of the first 64 nothing reads.
    size_t outputCount = 1;
    uint64_t unwantedOutputs = 0;
};

/// A layer's inputs, with the checks that getMemoryShapes makes. Messages use the names in the operator's signature.
class Inputs : public TensorList {
public:
    Inputs(std::span<const TensorView> views, const LayerContext& context) : TensorList(views), context_(&context) {}

    const Settings& settings() const { return *context_->settings; }
    std::string name(size_t index) const;

    size_t outputCount() const { return context_->outputCount; }
    /// A layer may leave an output that nothing reads absent, and skip the work for it.
    bool wantsOutput(size_t index) const {
        return index < outputCount() && (index >= 64 || (context_->unwantedOutputs >> index & 1) == 0);
    }

    /// The sizes of an input that must have N axes. `meaning` is like "[steps, batch, input]".
    template <size_t N>
    std::array<int64_t, N> dims(size_t index, std::string_view meaning = {}) const {
        expectRank(index, N, meaning);
        std::array<int64_t, N> sizes{};
        for (size_t axis = 0; axis < N; ++axis) sizes[axis] = (*this)[index].shape[axis];
        return sizes;
    }
    void expect(size_t index, const Shape& shape, std::string_view meaning) const;
    void expectRank(size_t index, size_t rank, std::string_view meaning = {}) const;
    void expectRankAtLeast(size_t index, size_t rank, std::string_view meaning = {}) const;
    /// These two pass an absent input.
    void expectType(size_t index, TypeSet types) const;
    void expectSameType(size_t index, size_t other) const;

    /// Whether the value is known while planning, at no cost.
    bool isKnown(size_t index) const { return (*this)[index].weight != nullptr; }

    /// An input's value, while planning. Where it isn't known yet, the plan is split here and its remainder is cached
    /// under this value: so ask only for small inputs that decide shapes, and ask in getMemoryShapes before finalize.
    Tensor value(size_t index) const;
    /// The value of an integer input of any shape, flattened.
    std::vector<int64_t> ints(size_t index) const;
    /// The value of an input of any type and shape, flattened.
    std::vector<double> numbers(size_t index) const;
    /// The value of an input with exactly one element.
    int64_t integer(size_t index) const;
    double number(size_t index) const;

private:
    void expectPresent(size_t index) const;
    void expectOneElement(size_t index) const;

    const LayerContext* context_;
};

}  // namespace gyre::engine
