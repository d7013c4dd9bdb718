#pragma once

#include <gyre/tensor.hpp>

#include "core/sizes.hpp"

#include <array>
#include <functional>
#include <memory>
#include <mutex>
#include <string_view>
#include <utility>
#include <vector>

namespace gyre::engine {

class Device;

/// A weight rearranged for one kernel. Immutable once built, so plans on any threads share it.
class PackedWeight {
public:
    virtual ~PackedWeight() = default;

    /// Whether unpack() gives back the exact elements. If so, the plain copy is freed unless something else uses it.
    virtual bool canUnpack() const { return false; }
    /// Fills `plain`, a tensor of the weight's type and shape.
    virtual void unpack(Tensor& /*plain*/) const {}
};

/// Names one way of packing. Whatever changes the packed bytes, the SIMD width included, must be in it.
struct WeightFormat {
    /// A string literal, used with one PackedWeight class only.
    std::string_view name;
    std::array<int64_t, 8> parameters{};
    const Device* device = nullptr;

    bool operator==(const WeightFormat&) const = default;
};

/// A tensor that is known before the run, with the cache of its packed forms. All plans, clones and streams of a
/// model share its weights, so no form is packed twice. Thread-safe.
class Weight {
public:
    explicit Weight(const Tensor& tensor);

    DataType type() const { return type_; }
    const Shape& shape() const { return shape_; }

    /// The dense elements, never to be written. They are unpacked again if only a packed form was left.
    Tensor plain() const;

    /// The form that `format` names. On first use it is made by `pack(const Tensor& plain)`, which returns a
    /// std::shared_ptr<Form>.
    template <typename Form, typename Pack>
    std::shared_ptr<const Form> packed(const WeightFormat& format, const Pack& pack) const {
        return std::static_pointer_cast<const Form>(findOrPack(format, std::cref(pack)));
    }

    /// The weight of another element type with these values; made once.
    std::shared_ptr<const Weight> convertedTo(DataType type) const;

private:
    using Packer = std::function<std::shared_ptr<const PackedWeight>(const Tensor&)>;

    std::shared_ptr<const PackedWeight> findOrPack(const WeightFormat& format, const Packer& pack) const;
    Tensor plainWhileLocked() const;

    DataType type_;
    Shape shape_;
    mutable std::mutex mutex_;
    mutable Tensor plain_;
    mutable std::vector<std::pair<WeightFormat, std::shared_ptr<const PackedWeight>>> forms_;
};

using WeightPtr = std::shared_ptr<const Weight>;

inline WeightPtr makeWeight(const Tensor& tensor) { return std::make_shared<const Weight>(tensor); }

}  // namespace gyre::engine
