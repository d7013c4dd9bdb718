#pragma once

#include <gyre/net.hpp>

#include "dnn/net/forward_queue.hpp"
#include "dnn/net/layer_graph.hpp"
#include "inference/network.hpp"

#include <memory>
#include <optional>

namespace gyre {

/// A Network whose model can be edited as cv::dnn's numbered layers.
class Net::Impl final : public engine::Network {
public:
    /// The layers, with the Network's lock held.
    class LockedLayers {
    public:
        LockedLayers(Lock held, LayerGraph& layers) : held_(std::move(held)), layers_(layers) {}
        LayerGraph* operator->() const { return &layers_; }
        LayerGraph& operator*() const { return layers_; }

    private:
        Lock held_;
        LayerGraph& layers_;
    };

    Impl();

    /// Makes a new Impl a clone of `source`.
    void cloneFrom(Impl& source);
    bool empty() const override;

    /// Made on first use. Only editLayers may add to them or connect them.
    LockedLayers layers();
    void editLayers(engine::FunctionRef<void(LayerGraph&)> edit);
    cv::AsyncArray forwardAsync(const std::string& outputName);

private:
    void applyEdits() override;
    std::vector<engine::ValueId> valuesNamed(const std::string& name) override;

    std::optional<LayerGraph> layers_;
    /// The clone that runs the requests of forwardAsync, and the revision that it was made from.
    std::shared_ptr<Impl> asyncClone_;
    uint64_t asyncRevision_ = 0;
    std::optional<ForwardQueue> asyncQueue_;
};

/// Gives the rest of this module a Net's Impl.
struct NetAccess {
    using Impl = Net::Impl;

    static Impl& impl(const Net& net) { return *net.impl_; }
};

}  // namespace gyre
