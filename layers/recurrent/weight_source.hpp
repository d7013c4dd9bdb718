#pragma once

#include "core/layer.hpp"
#include "layers/recurrent/conventions.hpp"

#include <memory>

namespace gyre::engine {

/// The storage that a weight of a layer of this type gets, if it is a constant whose values allow it.
kernels::Storage storageOf(const RecurrentWeight& weight, DataType type, const Settings& settings);

/// Brings one of a recurrent layer's weights into the engine's form: once where it is known, and else on each call.
class WeightSource {
public:
    using PackedGates = kernels::recurrent::PackedGates;

    /// For getMemoryShapes: sets the access to the weight's inputs, and appends one block of scratch memory.
    static void plan(const RecurrentWeight& weight, const Inputs& in, MemoryShapes& shapes);

    /// In finalize.
    WeightSource(const RecurrentWeight& weight, const Inputs& in);

    /// Whether each forward must fetch the weight. If not, constant() is the weight.
    bool changes() const { return changes_; }
    const PackedGates& constant() const { return constant_; }
    PackedGates fetch(const Inputs& in, void* scratch) const;

private:
    RecurrentWeight weight_;
    bool changes_;
    PackedGates constant_{};
    /// The owners of what constant_ points to.
    std::shared_ptr<const PackedWeight> form_;
    std::shared_ptr<void> scaling_;
};

}  // namespace gyre::engine
