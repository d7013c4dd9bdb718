#include "core/weight.hpp"

#include "core/memory.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Below this, freeing the plain copy saves less than unpacking it again would cost.
constexpr size_t kSmallWeightBytes = 4096;

struct ConvertedWeight final : PackedWeight {
    explicit ConvertedWeight(const Tensor& tensor) : weight(makeWeight(tensor)) {}
    WeightPtr weight;
};

}  // namespace

Weight::Weight(const Tensor& tensor)
    : type_(tensor.type()), shape_(tensor.shape()), plain_(TensorStorage::hasSlack(tensor) ? tensor : tensor.clone()) {}

Tensor Weight::plain() const {
    const std::scoped_lock lock(mutex_);
    plain_ = plainWhileLocked();
    return plain_;
}

WeightPtr Weight::convertedTo(DataType type) const {
    const auto convert = [&](const Tensor& plain) {
        return std::make_shared<ConvertedWeight>(plain.convertedTo(type));
    };
    return packed<ConvertedWeight>({.name = "converted", .parameters = {static_cast<int64_t>(type)}}, convert)->weight;
}

std::shared_ptr<const PackedWeight> Weight::findOrPack(const WeightFormat& format, const Packer& pack) const {
    const std::scoped_lock lock(mutex_);
    for (const auto& [known, form] : forms_) {
        if (known == format) return form;
    }
    auto form = pack(plainWhileLocked());
    forms_.emplace_back(format, form);
    if (form->canUnpack() && plain_.byteSize() > kSmallWeightBytes && TensorStorage::isUnshared(plain_)) plain_ = {};
    return form;
}

Tensor Weight::plainWhileLocked() const {
    if (plain_.type() != DataType::Undefined) return plain_;
    Tensor restored = TensorStorage::uninitialized(type_, shape_);
    std::ranges::find_if(forms_, [](const auto& entry) { return entry.second->canUnpack(); })->second->unpack(restored);
    return restored;
}

}  // namespace gyre::engine
