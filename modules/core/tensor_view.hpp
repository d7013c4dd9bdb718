#pragma once

#include <gyre/tensor.hpp>

#include "core/fail.hpp"
#include "core/sizes.hpp"

#include <string>

namespace gyre::engine {

class Device;
class Weight;

/// The distance in elements between neighbours along each axis. A stride may be 0 (broadcast) or negative (reversed),
/// and that of an axis of size 1 means nothing.
using Strides = Shape;

/// Row-major, without gaps.
Strides denseStrides(const Shape& shape);

/// For a shape [N, C, spatial...], the strides that store it as [N, spatial..., C] without gaps.
Strides channelsLastStrides(const Shape& shape);

/// A tensor's type, shape and layout. The shape is always the logical one, as in the model: only the strides differ
/// between layouts. A default TensorSpec is an absent input or output.
struct TensorSpec {
    TensorSpec() = default;
    /// Dense. Both constructors refuse a shape that is negative or too large.
    TensorSpec(DataType elementType, const Shape& sizes);
    TensorSpec(DataType elementType, const Shape& sizes, const Strides& layout);

    bool present() const { return type != DataType::Undefined; }
    size_t rank() const { return shape.size(); }
    int64_t total() const { return shape.total(); }
    size_t byteSize() const { return static_cast<size_t>(total()) * sizeOf(type); }

    /// Whether these strides would reach the same elements. An empty tensor has every layout.
    bool hasStrides(const Strides& other) const;
    bool isDense() const;
    bool isChannelsLast() const { return hasStrides(channelsLastStrides(shape)); }
    /// Whether the elements fill total() consecutive places from the first on, in some order of the axes.
    bool isCompact() const;
    /// Compact strides that keep the order in which this tensor's axes lie in memory.
    Strides compactStrides() const;

    DataType type = DataType::Undefined;
    Shape shape;
    Strides strides;
};

/// As in "float32[1, 3, 224, 224]".
std::string toString(const TensorSpec& spec);

/// A tensor as a layer sees it. It owns nothing, and its address may differ from one forward to the next.
struct TensorView : TensorSpec {
    TensorView() = default;
    TensorView(const TensorSpec& spec, void* address) : TensorSpec(spec), data(address) {}
    explicit TensorView(const Tensor& tensor);

    /// Unchecked: getMemoryShapes has checked the types.
    template <typename T>
    T* as() const {
        return static_cast<T*>(data);
    }

    /// The element whose indices are all 0. Only forward may read it; it is null for an absent tensor.
    void* data = nullptr;
    /// Set where the value is known while planning.
    const Weight* weight = nullptr;
    /// Whose memory `data` is in; null for the host's.
    Device* device = nullptr;
};

}  // namespace gyre::engine

template <>
struct fmt::formatter<gyre::engine::TensorSpec> : gyre::engine::ToStringFormatter<gyre::engine::TensorSpec> {};
template <>
struct fmt::formatter<gyre::engine::TensorView> : gyre::engine::ToStringFormatter<gyre::engine::TensorView> {};
