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

    /// The memory that the form holds, on the host or on a device. It counts against Settings::memoryLimit.
    virtual size_t byteSize() const = 0;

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
/// model share its weights, so they share each form too. Thread-safe.
class Weight {
public:
    explicit Weight(const Tensor& tensor);
    /// The float16 result of a computation in float32. `unrounded` is that computation's own result.
    explicit Weight(std::shared_ptr<const Weight> unrounded);

    DataType type() const { return type_; }
    const Shape& shape() const { return shape_; }

    /// The dense elements, never to be written. They are unpacked again if only a packed form was left.
    Tensor plain() const;
    /// The bytes of the dense elements, or 0 while only packed forms hold them.
    size_t plainBytes() const;

    /// The form that `format` names. If it isn't cached, it is made by `pack(const Tensor& plain)`, which returns a
    /// std::shared_ptr<Form>. A form that is asked for while planning is freed with the last plan that uses it, unless
    /// it holds the only copy of the elements. Any other form lasts as long as the weight.
    template <typename Form, typename Pack>
    std::shared_ptr<const Form> packed(const WeightFormat& format, const Pack& pack) const {
        return derived<Form>(format, [&] { return pack(plainWhileLocked()); });
    }

    /// Like packed, for a form that `make()` computes from other forms. `make` must not call this weight.
    template <typename Form, typename Make>
    std::shared_ptr<const Form> derived(const WeightFormat& format, const Make& make) const {
        return std::static_pointer_cast<const Form>(findOrMake(format, std::cref(make)));
    }

    /// The weight of another element type with these values, which is cached like a packed form. For float32 it is
    /// unrounded(), where there is one.
    std::shared_ptr<const Weight> convertedTo(DataType type) const;
    /// Null unless the weight was made by rounding.
    const std::shared_ptr<const Weight>& unrounded() const { return unrounded_; }

private:
    using FormPtr = std::shared_ptr<const PackedWeight>;

    struct CachedForm {
        WeightFormat format;
        std::weak_ptr<const PackedWeight> form;
        /// Set where no plan owns the form.
        FormPtr pinned;
    };

    FormPtr findOrMake(const WeightFormat& format, const std::function<FormPtr()>& make) const;
    Tensor plainWhileLocked() const;

    DataType type_;
    Shape shape_;
    std::shared_ptr<const Weight> unrounded_;
    mutable std::mutex mutex_;
    /// Exactly one of these two holds the elements.
    mutable Tensor plain_;
    mutable FormPtr unpackable_;
    mutable std::vector<CachedForm> forms_;
};

using WeightPtr = std::shared_ptr<const Weight>;

inline WeightPtr makeWeight(const Tensor& tensor) { return std::make_shared<const Weight>(tensor); }

}  // namespace gyre::engine
