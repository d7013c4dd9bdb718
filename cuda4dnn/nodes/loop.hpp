#pragma once

// From shapes and strides to the arguments of kernels.

#include "core/tensor_view.hpp"
#include "cuda4dnn/kernels/addressing.hpp"

#include <bitset>
#include <span>
#include <string>
#include <vector>

namespace gyre::cuda4dnn {

using engine::Strides;
using engine::TensorSpec;

/// Thrown while a node is made, to leave its layer on the CPU.
struct Declined {
    std::string reason;
};

/// Counts and offsets stay below this, which leaves kernels room to step past an end without overflow.
inline constexpr int64_t kMostElements = int64_t{1} << 30;

/// These decline what kernels can't take.
void expectWithinReach(const TensorSpec& tensor);
void expectFloats(const TensorSpec& tensor);

inline bool isFloat32Or16(DataType type) { return type == DataType::Float32 || type == DataType::Float16; }

/// A tensor's first element on the device, and the type in which it is stored on this run.
struct Address {
    Address() = default;
    Address(const void* first, DataType elementType) : data(const_cast<void*>(first)), type(elementType) {}
    Address(const engine::TensorView& view) : Address(view.data, view.type) {}

    Address operator+(int64_t elements) const {
        return {static_cast<std::byte*>(data) + elements * static_cast<int64_t>(sizeOf(type)), type};
    }
    bool isAligned(size_t bytes) const { return reinterpret_cast<uintptr_t>(data) % bytes == 0; }

    /// For threads whose kWide elements lie `laneStride` apart, and start at multiples of kWide if `keepsAlignment`.
    Elements elements(int laneStride = 1, bool keepsAlignment = true) const {
        return {data, type, data != nullptr && laneStride == 1 && keepsAlignment && isAligned(kWide * sizeOf(type)),
                laneStride};
    }

    void* data = nullptr;
    DataType type = DataType::Float32;
};

/// The strides under which a tensor is broadcast to `rank` axes. Leading axes of size 1 may be dropped.
Strides broadcastStrides(const TensorSpec& tensor, size_t rank);

/// A loop over a shape that isn't empty, for tensors with any strides. It follows the first of them through memory.
class Loop {
public:
    struct Options {
        /// Takes kWide elements at a time where the innermost axis divides so.
        bool mayBeWide = false;
        /// Axes that are neither merged nor dropped.
        std::bitset<Shape::kMaxRank> keptApart{};
    };

    Loop() = default;
    Loop(const Shape& shape, std::span<const Strides> tensors, const Options& options);

    const Walk& walk() const { return walk_; }
    bool isWide() const { return isWide_; }
    /// Which axis of the shape an axis of the walk is; for merged ones, the innermost.
    size_t axisAt(int place) const { return axes_[place]; }
    const Steps& steps(size_t tensor) const { return tensors_[tensor].steps; }

    StridedElements bind(size_t tensor, const Address& address) const {
        const Layout& layout = tensors_[tensor];
        return {address.elements(layout.laneStride, layout.keepsAlignment), layout.steps};
    }

private:
    struct Layout {
        Steps steps;
        int laneStride = 0;
        bool keepsAlignment = true;
    };

    Walk walk_;
    bool isWide_ = false;
    std::vector<size_t> axes_;
    std::vector<Layout> tensors_;
};

}  // namespace gyre::cuda4dnn
