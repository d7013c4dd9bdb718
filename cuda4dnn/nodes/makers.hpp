#pragma once

// A node for each kind of work. They throw Declined, and may count on an output 0 that isn't empty and on tensors that
// are within reach.

#include "core/work/lines.hpp"
#include "core/work/recurrent.hpp"
#include "cuda4dnn/nodes/pieces.hpp"

namespace gyre::cuda4dnn {

using NodePtr = std::shared_ptr<engine::BackendNode>;

/// What a node is made for.
struct Site {
    /// The type in which products read their operands.
    DataType operandType() const {
        return in.settings().weightPrecision == engine::WeightPrecision::Float16 ? DataType::Float16
                                                                                 : DataType::Float32;
    }

    CudaDevice& device;
    const Inputs& in;
    const Outputs& out;
};

NodePtr nodeFor(const work::Elementwise& elementwise, const Site& site);
NodePtr nodeFor(const work::Selection& selection, const Site& site);
NodePtr nodeFor(const work::Copy& copy, const Site& site);
NodePtr nodeFor(const work::Resampling& resampling, const Site& site);
NodePtr nodeFor(const work::Gather& gather, const Site& site);
NodePtr nodeFor(const work::Pooling& pooling, const Site& site);
NodePtr nodeFor(const work::Reduction& reduction, const Site& site);
NodePtr nodeFor(const work::Softmax& softmax, const Site& site);
NodePtr nodeFor(const work::Normalization& normalization, const Site& site);
NodePtr nodeFor(const work::Product& product, const Site& site);
NodePtr nodeFor(const work::Convolution& convolution, const Site& site);
/// Any of its outputs may be absent or empty, so it checks its own tensors.
NodePtr nodeFor(const work::Recurrent& layer, const Site& site);

}  // namespace gyre::cuda4dnn
