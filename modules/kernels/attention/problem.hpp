#pragma once

// Y = softmax(mask(softcap(Q K' * scale))) V, for each of any number of heads.

#include "core/sizes.hpp"

#include <algorithm>
#include <optional>
#include <span>

namespace gyre::kernels {

/// A matrix for each head. The last two strides are those of its rows and columns, and any stride may be 0.
struct HeadMatrices {
    /// `head` has an index for each of the other axes.
    template <typename T>
    T* of(const Shape& head) const {
        int64_t offset = 0;
        for (size_t axis = 0; axis < head.size(); ++axis) offset += head[axis] * strides[axis];
        return static_cast<T*>(data) + offset;
    }
    int64_t rowStride() const { return strides[strides.size() - 2]; }
    int64_t columnStride() const { return strides[strides.size() - 1]; }

    void* data = nullptr;
    Shape strides{};
};

/// A mask is a list of terms, which change the scores in turn. Their operands are [queries, keys] for each head, so a
/// mask that compares a column of positions with a row of them takes no more memory than those two.
struct MaskTerm {
    enum class Kind : uint8_t {
        /// scores += left * number.
        Bias,
        /// Conditions for a query to see a key: on the bool `left`, and on the int64 `left` and `right`.
        IsSet,
        IsClear,
        IsLess,
        IsAtMost,
        /// Where one of the conditions just before it fails: scores += number, or scores = number.
        AddFill,
        SetFill,
    };
    static constexpr size_t kMostTerms = 32;

    size_t operandCount() const { return kind >= Kind::AddFill ? 0 : kind >= Kind::IsLess ? 2 : 1; }

    Kind kind = Kind::Bias;
    float number = 1;
    HeadMatrices left{};
    HeadMatrices right{};
};

/// What a query gives whose softmax is not a number.
enum class BlindQuery : uint8_t {
    /// Zeros if all its scores are minus infinity, and NaN if one is NaN or infinity.
    ZerosIfMasked,
    NaN,
    Zeros,
};

struct AttentionProblem {
    /// The indices of the head with this number, in row-major order.
    Shape headAt(int64_t number) const {
        Shape head = heads;
        for (size_t axis = head.size(); axis-- > 0; number /= heads[axis]) head[axis] = number % heads[axis];
        return head;
    }
    /// The head of K and V that serves a head of Q.
    Shape keyHeadOf(Shape head) const {
        if (groupSize > 1) head[head.size() - 1] /= groupSize;
        return head;
    }
    /// A query sees at most the keys before this one.
    int64_t keysSeenBy(const Shape& head, int64_t query) const {
        const int64_t count = keyCounts != nullptr ? keyCounts[head[0]] : keys;
        const int64_t earlier = keyCounts != nullptr ? count - queries : causalOffset.value_or(0);
        return std::clamp<int64_t>(causalOffset ? earlier + query + 1 : count, 0, std::min(count, keys));
    }

    /// The sizes of the axes before the matrices.
    Shape heads{};
    /// This many neighbours along the last of those axes share a K and a V.
    int64_t groupSize = 1;
    int64_t queries = 0;
    int64_t keys = 0;
    int64_t depth = 0;
    int64_t valueSize = 0;
    /// [queries, depth], [keys, depth], [keys, valueSize] and [queries, valueSize].
    HeadMatrices q{}, k{}, v{}, y{};

    double scale = 1;
    /// If positive, a score s becomes softcap * tanh(s / softcap).
    float softcap = 0;
    std::span<const MaskTerm> mask{};
    /// If set, query i sees no key after i + causalOffset.
    std::optional<int64_t> causalOffset{};
    /// Optional: how many keys count, for each index along the first axis. Under causalOffset the last query then
    /// stands at the last of them.
    const int64_t* keyCounts = nullptr;
    BlindQuery blind = BlindQuery::ZerosIfMasked;
};

}  // namespace gyre::kernels
