#include "dnn/net/net_impl.hpp"

namespace gyre {

using engine::ValueId;

Net::Impl::Impl() : Network({.defaultThreads = cv::getNumThreads}) {}

void Net::Impl::cloneFrom(Impl& source) {
    const Lock held = source.lock();
    copyModelFrom(source);
    if (source.layers_ && !source.empty()) layers_ = source.layers_->clone();
}

bool Net::Impl::empty() const {
    const Lock held = lock();
    return model() == nullptr && (!layers_ || layers_->entries().size() == 1);
}

Net::Impl::LockedLayers Net::Impl::layers() {
    Lock held = lock();
    if (!layers_) layers_.emplace(model() != nullptr ? *model() : engine::Model());
    return {std::move(held), *layers_};
}

void Net::Impl::editLayers(engine::FunctionRef<void(LayerGraph&)> edit) {
    const Claim use = claim();
    const LockedLayers locked = layers();
    edit(*locked);
    describeInputs(locked->imported());
}

cv::AsyncArray Net::Impl::forwardAsync(const std::string& outputName) {
    const Claim use = claim();
    if (!asyncQueue_ || asyncQueue_->isInherited()) {
        asyncQueue_.emplace();
        asyncClone_ = nullptr;
    }
    if (const uint64_t current = revision(); !asyncClone_ || asyncRevision_ != current) {
        auto fresh = std::make_shared<Impl>();
        fresh->cloneFrom(*this);
        asyncClone_ = std::move(fresh);
        asyncRevision_ = current;
    }
    return asyncQueue_->push(asyncClone_, copyInputs(), outputName);
}

void Net::Impl::applyEdits() {
    if (layers_ && layers_->isStale()) replaceModel(layers_->build());
}

std::vector<ValueId> Net::Impl::valuesNamed(const std::string& name) {
    if (!layers_) return Network::valuesNamed(name);
    // A user's layer tells how many outputs it has only when it is planned.
    if (const std::optional<ValueId> output = layers_->uncountedOutput(name)) planOnly(*output);
    std::vector<ValueId> added = layers_->addedValues(name);
    return added.empty() ? Network::valuesNamed(name) : added;
}

}  // namespace gyre
