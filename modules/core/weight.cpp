#include "core/weight.hpp"

#include "core/memory.hpp"
#include "core/packed_forms.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

/// Below this, freeing the plain copy saves less than unpacking it again would cost.
constexpr size_t kSmallWeightBytes = 4096;

struct ConvertedWeight final : PackedWeight {
    explicit ConvertedWeight(const Tensor& tensor) : weight(makeWeight(tensor)) {}
    size_t byteSize() const override { return weight->plainBytes(); }
    WeightPtr weight;
};

}  // namespace

Weight::Weight(const Tensor& tensor)
    : type_(tensor.type()), shape_(tensor.shape()), plain_(TensorStorage::hasSlack(tensor) ? tensor : tensor.clone()) {}

Weight::Weight(WeightPtr unrounded) : Weight(unrounded->plain().convertedTo(DataType::Float16)) {
    unrounded_ = std::move(unrounded);
}

Tensor Weight::plain() const {
    const std::scoped_lock lock(mutex_);
    if (unpackable_) {
        plain_ = plainWhileLocked();
        unpackable_ = nullptr;
    }
    return plain_;
}

size_t Weight::plainBytes() const {
    const std::scoped_lock lock(mutex_);
    return unpackable_ ? 0 : plain_.byteSize();
}

WeightPtr Weight::convertedTo(DataType type) const {
    if (unrounded_ && type == DataType::Float32) return unrounded_;
    const auto convert = [&](const Tensor& plain) {
        return std::make_shared<ConvertedWeight>(plain.convertedTo(type));
    };
    return packed<ConvertedWeight>({.name = "converted", .parameters = {static_cast<int64_t>(type)}}, convert)->weight;
}

Weight::FormPtr Weight::findOrMake(const WeightFormat& format, const std::function<FormPtr()>& make) const {
    const std::scoped_lock lock(mutex_);
    auto cached = std::ranges::find(forms_, format, &CachedForm::format);
    FormPtr form = cached == forms_.end() ? nullptr : cached->form.lock();
    bool replacesPlain = unpackable_ != nullptr;
    if (!form) {
        form = make();
        std::erase_if(forms_, [&](const CachedForm& other) { return other.form.expired(); });
        cached = forms_.insert(forms_.end(), {format, form, nullptr});
        replacesPlain = replacesPlain || (plain_.byteSize() > kSmallWeightBytes && TensorStorage::isUnshared(plain_));
    }
    // The form that was asked for last keeps the elements, so that one which has gone out of use can be freed.
    if (replacesPlain && form->canUnpack()) {
        unpackable_ = form;
        plain_ = {};
    }
    if (!FormRecorder::record(form)) cached->pinned = form;
    return form;
}

Tensor Weight::plainWhileLocked() const {
    if (!unpackable_) return plain_;
    Tensor restored = TensorStorage::uninitialized(type_, shape_);
    unpackable_->unpack(restored);
    return restored;
}

}  // namespace gyre::engine
