// Makes the engine's model from the table of layers, and tells when it is out of date.

#include <gyre/tensor_io.hpp>

#include "dnn/adapters/layer_adapter.hpp"
#include "dnn/layers/user_layer.hpp"
#include "dnn/net/layer_graph.hpp"
#include "inference/conform_input.hpp"

#include <algorithm>

namespace gyre {

using engine::failModel;
using Depth = BlobSnapshot::Depth;
using Kind = LayerGraph::Entry::Kind;

namespace {

LayerAdapter* adapterOf(const LayerGraph::Entry& entry) {
    return entry.kind == Kind::Added ? dynamic_cast<LayerAdapter*>(entry.layer()) : nullptr;
}

std::vector<bool> presence(const std::vector<LayerGraph::Pin>& sources) {
    std::vector<bool> present;
    for (const LayerGraph::Pin& source : sources) present.push_back(source.layer >= 0);
    return present;
}

Depth depthToCompare(const LayerGraph::Entry& entry) { return entry.mayBeEdited ? Depth::Elements : Depth::Headers; }

/// The graph that this Net should run. Elements that were written through another Net don't change it.
LayerAdapter::Graph currentGraph(const LayerAdapter& adapter, const LayerGraph::Entry& entry) {
    const LayerAdapter::Graph latest = adapter.graph(presence(entry.sources), depthToCompare(entry));
    return !entry.mayBeEdited && latest.revision == entry.graph.revision ? entry.graph : latest;
}

/// Whether a caller has a pointer to the layer, or a Mat that shares a blob's elements.
bool isHeld(const LayerGraph::Entry& entry) {
    const int ownReferences = entry.user ? 2 : 1;
    if (entry.shared->use_count() > ownReferences) return true;
    const LayerAdapter* const adapter = adapterOf(entry);
    return adapter != nullptr ? adapter->areBlobsHeld() : entry.snapshot.areBlobsHeld();
}

bool hasChanged(const LayerGraph::Entry& entry) {
    if (const LayerAdapter* adapter = adapterOf(entry)) return currentGraph(*adapter, entry).model != entry.graph.model;
    if (entry.kind == Kind::Added && (!entry.user || entry.user->outputCount > entry.outputs.size())) return true;
    return !entry.snapshot.matches(entry.layer()->blobs, depthToCompare(entry));
}

/// Appends a copy of `part` that reads `inputs`, and gives its outputs.
std::vector<ValueId> splice(const engine::Model& part, const std::vector<ValueId>& inputs, const std::string& name,
                            engine::Model& model) {
    std::vector<ValueId> renamed(part.values.size(), kNoValue);
    for (size_t k = 0; k < inputs.size(); ++k) renamed[part.graph.inputs[k].value] = inputs[k];
    for (size_t value = 0; value < renamed.size(); ++value) {
        if (renamed[value] == kNoValue)
            renamed[value] = model.addValue(part.values[value].name, part.values[value].constant);
    }
    for (engine::Node node : part.graph.nodes) {
        node.name = name;
        for (auto* values : {&node.inputs, &node.outputs}) {
            for (ValueId& value : *values) value = value == kNoValue ? value : renamed[value];
        }
        model.graph.nodes.push_back(std::move(node));
    }
    std::vector<ValueId> outputs;
    for (const engine::Port& output : part.graph.outputs) outputs.push_back(renamed[output.value]);
    return outputs;
}

}  // namespace

bool LayerGraph::isStale() {
    for (size_t k = 0; k < watched_.size() && !isEdited_; ++k) {
        Entry& entry = entries_[watched_[k]];
        // Asked before the comparison, since a caller may still write and let go in between.
        const bool isStillHeld = entry.mayBeEdited && isHeld(entry);
        isEdited_ = hasChanged(entry);
        entry.mayBeEdited = isStillHeld || isEdited_;
    }
    return isEdited_;
}

void LayerGraph::takeBlobs(Entry& entry) {
    const std::vector<cv::Mat>& blobs = entry.layer()->blobs;
    if (entry.snapshot.matches(blobs, Depth::Elements)) return;
    if (entry.user) {
        entry.user->forgetShapes();
    } else {
        const std::vector<size_t> positions = blobInputs(entry);
        if (blobs.size() != positions.size()) failModel("it has {} blobs, expected {}", blobs.size(), positions.size());
        for (size_t k = 0; k < blobs.size(); ++k) {
            ValueId& input = imported_.graph.nodes[entry.node].inputs[positions[k]];
            const engine::Value old = imported_.values[input];
            const Shape& shape = old.constant->shape();
            const Tensor blob = toTensor(blobs[k]);
            // OpenCV 4 shows a scalar or a vector as a matrix.
            if (blob.total() != shape.total() || (shape.size() >= 2 && blob.shape() != shape)) {
                failModel("blob {} is {}, expected {}", k, blob.shape(), shape);
            }
            // OpenCV 4 shows bool as CV_8U, where any value but 0 is true.
            const DataType type = old.constant->type();
            const Tensor converted = type == DataType::Bool ? blob.convertedTo(type)
                                                            : engine::convertChecked(blob, type, "weight", old.name);
            const engine::WeightPtr weight = engine::makeWeight(converted.reshaped(shape));
            // The first time, other nodes may read the constant too.
            if (static_cast<size_t>(input) < firstReplacement_) input = imported_.addValue(old.name);
            imported_.values[input].constant = weight;
        }
    }
    entry.snapshot = BlobSnapshot(blobs);
}

std::vector<int> LayerGraph::addedInOrder() const {
    std::vector<size_t> waitingFor(entries_.size());
    std::vector<std::vector<int>> readers(entries_.size());
    std::vector<int> order;
    for (auto id = static_cast<int>(firstAdded_); id < std::ssize(entries_); ++id) {
        for (const Pin& source : entries_[id].sources) {
            if (source.layer < 0 || entries_[source.layer].kind != Kind::Added) continue;
            readers[source.layer].push_back(id);
            ++waitingFor[id];
        }
        if (waitingFor[id] == 0) order.push_back(id);
    }
    for (size_t next = 0; next < order.size(); ++next) {
        for (const int reader : readers[order[next]]) {
            if (--waitingFor[reader] == 0) order.push_back(reader);
        }
    }
    const auto stuck = std::ranges::find_if(waitingFor, [](size_t count) { return count > 0; });
    if (stuck != waitingFor.end()) {
        failModel("the connections form a cycle, on which '{}' waits", entries_[stuck - waitingFor.begin()].name);
    }
    return order;
}

void LayerGraph::lower(Entry& entry, size_t requiredOutputs, engine::Model& model) {
    std::vector<ValueId> inputs;
    for (const Pin& source : entry.sources) {
        if (source.layer >= 0) inputs.push_back(entries_[source.layer].outputs[source.index]);
    }
    if (LayerAdapter* adapter = adapterOf(entry)) {
        entry.graph = currentGraph(*adapter, entry);
        entry.outputs = splice(*entry.graph.model, inputs, entry.name, model);
    } else {
        if (inputs.size() < entry.sources.size())
            failModel("{} '{}': an input is not connected", entry.type, entry.name);
        if (!entry.user) entry.user = std::make_shared<UserLayer>(*entry.shared);
        takeBlobs(entry);
        entry.outputs.resize(std::max<size_t>(requiredOutputs, entry.user->outputCount));
        for (ValueId& output : entry.outputs) output = model.addValue({});
        model.graph.nodes.push_back({.name = entry.name, .inputs = inputs, .outputs = entry.outputs});
        bindUserLayer(model.graph.nodes.back(), entry.type, entry.user, requiredOutputs);
    }
    if (entry.outputs.size() < requiredOutputs) {
        failModel("{} '{}' has {} outputs, but its output {} is connected", entry.type, entry.name,
                  entry.outputs.size(), requiredOutputs - 1);
    }
    for (size_t k = 0; k < entry.outputs.size(); ++k) {
        model.values[entry.outputs[k]].name = k == 0 ? entry.name : fmt::format("{}.{}", entry.name, k);
    }
}

engine::Model LayerGraph::build() {
    std::vector<size_t> requiredOutputs(entries_.size(), 1);
    for (const int id : watched_) {
        Entry& entry = entries_[id];
        if (entry.kind != Kind::Added) withLayerName(entry.type, entry.name, [&] { takeBlobs(entry); });
        for (const Pin& source : entry.sources) {
            if (source.layer < 0) continue;
            requiredOutputs[source.layer] = std::max<size_t>(requiredOutputs[source.layer], source.index + 1);
        }
    }
    engine::Model model = imported_;
    for (const int id : addedInOrder()) lower(entries_[id], requiredOutputs[id], model);

    model.graph.outputs.clear();
    for (const int id : unconnected()) {
        const ValueId output = entries_[id].outputs[0];
        const auto declared = std::ranges::find(imported_.graph.outputs, output, &engine::Port::value);
        model.graph.outputs.push_back(declared != imported_.graph.outputs.end() ? *declared : engine::Port{output});
    }
    for (const int id : watched_) {
        if (LayerAdapter* adapter = adapterOf(entries_[id])) adapter->markFinalized();
    }
    isEdited_ = false;
    return model;
}

}  // namespace gyre
