// The table of layers and their connections. layer_graph_build.cpp makes a model of it.

#include "dnn/net/layer_graph.hpp"

#include "dnn/layers/user_layer.hpp"

#include <algorithm>
#include <charconv>

namespace gyre {

using engine::failInput;
using engine::failUnsupported;
using engine::kNoValue;
using engine::ValueId;
using Kind = LayerGraph::Entry::Kind;

namespace {

/// Far above any real layer's, and low enough that a wrong index doesn't allocate much.
constexpr int kMaxPins = 1 << 16;

std::shared_ptr<const cv::Ptr<Layer>> share(const cv::Ptr<Layer>& layer) {
    return std::make_shared<const cv::Ptr<Layer>>(layer);
}

void checkPinNumber(int index) {
    if (index < 0 || index >= kMaxPins) failInput("a pin's number is {}, expected 0 to {}", index, kMaxPins - 1);
}

/// Layer 0. Programs ask it by name whether the Net has an input.
class InputLayer final : public Layer {
public:
    using Layer::Layer;

    int outputNameToIndex(const std::string& outputName) override {
        const auto found = std::ranges::find(names, outputName);
        return found != names.end() ? static_cast<int>(found - names.begin()) : -1;
    }

    std::vector<std::string> names;
};

}  // namespace

LayerGraph::LayerGraph(engine::Model imported) : imported_(std::move(imported)) {
    append({Kind::Inputs, "_input", "__NetInputLayer__"});
    for (const engine::Port& input : imported_.graph.inputs) {
        pinsByTensor_[imported_.values[input.value].name] = {0, static_cast<int>(entries_[0].outputs.size())};
        entries_[0].outputs.push_back(input.value);
    }
    importNodes();
    importOutputs();
    firstAdded_ = entries_.size();
}

int LayerGraph::append(Entry entry) {
    const auto id = static_cast<int>(entries_.size());
    idsByName_.try_emplace(entry.name, id);
    if (entry.shared) watched_.push_back(id);
    entries_.push_back(std::move(entry));
    return id;
}

void LayerGraph::importNodes() {
    for (size_t position = 0; position < imported_.graph.nodes.size(); ++position) {
        const engine::Node& node = imported_.graph.nodes[position];
        Entry entry{.kind = Kind::Node, .name = node.name, .type = std::string(node.op->info.name), .node = position};
        for (const ValueId input : node.inputs) {
            if (input == kNoValue || imported_.values[input].constant) continue;
            entry.sources.push_back(pinsByTensor_[imported_.values[input].name]);
        }
        for (const ValueId output : node.outputs) {
            if (output == kNoValue) continue;
            pinsByTensor_[imported_.values[output].name] = {static_cast<int>(entries_.size()),
                                                            static_cast<int>(entry.outputs.size())};
            entry.outputs.push_back(output);
        }
        entry.user = userLayerOf(node);
        if (entry.user) {
            entry.shared = share(entry.user->layer);
            entry.snapshot = BlobSnapshot(entry.layer()->blobs);
        }
        append(std::move(entry));
    }
}

void LayerGraph::importOutputs() {
    for (const engine::Port& output : imported_.graph.outputs) {
        const std::string& name = imported_.values[output.value].name;
        const auto named = idsByName_.find(name);
        if (named == idsByName_.end() || entries_[named->second].outputs != std::vector{output.value}) {
            Entry entry{.kind = Kind::Output, .name = name, .type = "Identity", .outputs = {output.value}};
            if (pinsByTensor_.contains(name)) entry.sources = {pinsByTensor_[name]};
            idsByName_[name] = append(std::move(entry));
        }
        importedOutputs_.push_back(idsByName_[name]);
    }
}

LayerGraph LayerGraph::clone() const {
    LayerGraph copy = *this;
    std::erase_if(copy.watched_, [&](int id) {
        Entry& entry = copy.entries_[id];
        entry.mayBeEdited = false;
        if (entry.kind == Kind::Added || entry.user) return false;
        entry.shared.reset();
        entry.snapshot = {};
        return true;
    });
    return copy;
}

const LayerGraph::Entry& LayerGraph::entry(int id) const {
    if (id < 0 || id >= std::ssize(entries_))
        failInput("there is no layer {}: the ids are 0 to {}", id, entries_.size() - 1);
    return entries_[id];
}

int LayerGraph::find(const std::string& name) const {
    if (const auto found = idsByName_.find(name); found != idsByName_.end()) return found->second;
    const auto found = pinsByTensor_.find(name);
    return found != pinsByTensor_.end() ? found->second.layer : -1;
}

int LayerGraph::require(const std::string& name) const {
    const int id = find(name);
    if (id < 0) failInput("there is no layer '{}'", name);
    return id;
}

std::vector<int> LayerGraph::unconnected() const {
    std::vector<bool> isLayerRead(entries_.size());
    std::vector<bool> isValueRead(imported_.values.size());
    std::vector<int> ids = importedOutputs_;
    for (size_t id = firstAdded_; id < entries_.size(); ++id) {
        if (registered_.empty()) ids.push_back(static_cast<int>(id));
        // An output that is registered under a second name stays an output.
        if (std::ranges::count(registered_, id) > 0 && entries_[id].type == "Identity") continue;
        for (const Pin& source : entries_[id].sources) {
            if (source.layer < 0) continue;
            isLayerRead[source.layer] = true;
            if (entries_[source.layer].kind != Kind::Added)
                isValueRead[entries_[source.layer].outputs[source.index]] = true;
        }
    }
    std::erase_if(ids, [&](int id) -> bool {
        return entries_[id].kind == Kind::Added ? isLayerRead[id] : isValueRead[entries_[id].outputs[0]];
    });
    for (const int id : registered_) {
        if (std::ranges::count(ids, id) == 0) ids.push_back(id);
    }
    return ids;
}

std::vector<ValueId> LayerGraph::constantsOf(int id) const {
    if (entry(id).kind != Kind::Node) return {};
    std::vector<ValueId> inputs = imported_.graph.nodes[entries_[id].node].inputs;
    std::erase_if(inputs, [&](ValueId input) { return input == kNoValue || !imported_.values[input].constant; });
    return inputs;
}

std::vector<size_t> LayerGraph::blobInputs(const Entry& entry) const {
    std::vector<size_t> positions;
    if (entry.kind != Kind::Node) return positions;
    const std::vector<ValueId>& inputs = imported_.graph.nodes[entry.node].inputs;
    for (size_t k = 0; k < inputs.size(); ++k) {
        const engine::Weight* weight = inputs[k] == kNoValue ? nullptr : imported_.values[inputs[k]].constant.get();
        // int64 constants are shapes and indices rather than weights, and OpenCV 4 can't hold them.
        if (weight != nullptr && weight->type() != DataType::Int64) positions.push_back(k);
    }
    return positions;
}

cv::Ptr<Layer> LayerGraph::expose(int id) {
    entry(id);
    Entry& exposed = entries_[id];
    if (!exposed.shared) {
        LayerParams params;
        params.name = exposed.name;
        params.type = exposed.type;
        for (const size_t position : blobInputs(exposed)) {
            const ValueId input = imported_.graph.nodes[exposed.node].inputs[position];
            params.blobs.push_back(copyToBlob(imported_.values[input].constant->plain()));
        }
        exposed.snapshot = BlobSnapshot(params.blobs);
        exposed.shared = share(id == 0 ? cv::Ptr<Layer>(cv::makePtr<InputLayer>(params)) : cv::makePtr<Layer>(params));
        watched_.push_back(id);
    }
    if (id == 0) {
        std::vector<std::string> names;
        for (const ValueId input : exposed.outputs) names.push_back(imported_.values[input].name);
        // Another thread may be reading the names, so they are written only after an edit.
        if (auto& layer = static_cast<InputLayer&>(*exposed.layer()); layer.names != names) layer.names = names;
    }
    exposed.mayBeEdited = true;
    return *exposed.shared;
}

int LayerGraph::add(const std::string& name, const std::string& type, LayerParams& params) {
    if (find(name) >= 0) failInput("the Net already has a layer or tensor '{}'", name);
    return appendAdded(name, type, params);
}

int LayerGraph::appendAdded(const std::string& name, const std::string& type, LayerParams& params) {
    if (name.empty()) failInput("a layer needs a name");
    if (entries_.size() > engine::kMaxNodes) failUnsupported("more than {} layers", engine::kMaxNodes);
    params.name = name;
    params.type = type;
    const cv::Ptr<Layer> layer = LayerFactory::createLayerInstance(type, params);
    if (!layer) {
        failUnsupported("the layer '{}' has the type {}, which gyre lacks: register it with LayerFactory", name, type);
    }
    if (imported_.graph.nodes.empty()) addInputs(1);
    isEdited_ = true;
    return append({.kind = Kind::Added, .name = name, .type = type, .shared = share(layer)});
}

LayerGraph::Pin LayerGraph::last() const {
    const bool endsWithImport = entries_.size() == firstAdded_ && !importedOutputs_.empty();
    return {endsWithImport ? importedOutputs_.back() : static_cast<int>(entries_.size()) - 1, 0};
}

std::optional<LayerGraph::Pin> LayerGraph::findPin(const std::string& alias, bool isInput) const {
    if (const auto found = pinsByTensor_.find(alias); !isInput && found != pinsByTensor_.end()) return found->second;
    if (const auto found = idsByName_.find(alias); found != idsByName_.end()) return Pin{found->second, 0};
    const size_t dot = alias.rfind('.');
    if (dot == std::string::npos) return std::nullopt;
    const int id = dot == 0 ? 0 : find(alias.substr(0, dot));
    if (id < 0) return std::nullopt;

    const std::string port = alias.substr(dot + 1);
    int index = -1;
    if (std::from_chars(port.data(), port.data() + port.size(), index).ptr != port.data() + port.size()) {
        if (id == 0) return findPin(port, isInput);
        Layer* const layer = entries_[id].layer();
        index = layer == nullptr ? -1 : isInput ? layer->inputNameToIndex(port) : layer->outputNameToIndex(port);
    }
    return index >= 0 ? std::optional(Pin{id, index}) : std::nullopt;
}

LayerGraph::Pin LayerGraph::outputPin(const std::string& alias) const {
    const std::optional<Pin> pin = alias.empty() ? Pin{0, 0} : findPin(alias, false);
    if (!pin) failInput("no layer has the output '{}'", alias);
    return *pin;
}

LayerGraph::Pin LayerGraph::inputPin(const std::string& alias) const {
    const std::optional<Pin> pin = findPin(alias, true);
    if (!pin) failInput("no layer has the input '{}'", alias);
    return *pin;
}

void LayerGraph::requireOutput(Pin output) {
    const Entry& source = entry(output.layer);
    checkPinNumber(output.index);
    if (output.layer == 0 && importedOutputs_.empty()) addInputs(static_cast<size_t>(output.index) + 1);
    if (source.kind != Kind::Added && output.index >= std::ssize(source.outputs)) {
        failInput("'{}' has {} outputs, so none has the number {}", source.name, source.outputs.size(), output.index);
    }
}

void LayerGraph::connect(Pin from, Pin to) {
    if (entry(to.layer).kind != Kind::Added) {
        failUnsupported("the inputs of '{}' can't be changed, as it was not added by addLayer", entry(to.layer).name);
    }
    checkPinNumber(to.index);
    requireOutput(from);
    std::vector<Pin>& sources = entries_[to.layer].sources;
    sources.resize(std::max(sources.size(), static_cast<size_t>(to.index) + 1));
    sources[to.index] = from;
    isEdited_ = true;
}

int LayerGraph::registerOutput(const std::string& name, Pin source) {
    requireOutput(source);
    const auto layer = idsByName_.find(name);
    const auto tensor = pinsByTensor_.find(name);
    const bool isLayersName = layer != idsByName_.end() && layer->second == source.layer && source.index == 0;
    // An inner tensor may be registered under its own name.
    const bool isTensorsName = layer == idsByName_.end() && tensor != pinsByTensor_.end() &&
                               tensor->second.layer == source.layer && tensor->second.index == source.index;
    int id = source.layer;
    if (!isLayersName) {
        LayerParams params;
        id = isTensorsName ? appendAdded(name, "Identity", params) : add(name, "Identity", params);
        connect(source, {id, 0});
    }
    registered_.push_back(id);
    isEdited_ = true;
    return id;
}

void LayerGraph::addInputs(size_t count) {
    std::vector<ValueId>& inputs = entries_[0].outputs;
    while (inputs.size() < count) {
        inputs.push_back(imported_.addValue(inputs.empty() ? "_input" : fmt::format("_input.{}", inputs.size())));
        imported_.graph.inputs.push_back({inputs.back()});
    }
}

void LayerGraph::nameInputs(const std::vector<std::string>& names) {
    const std::vector<ValueId>& inputs = entries_[0].outputs;
    if (!importedOutputs_.empty() && names.size() > inputs.size()) {
        failInput("there are {} names for the model's {} inputs", names.size(), inputs.size());
    }
    for (const std::string& name : names) {
        if (name.empty() || find(name) > 0 || std::ranges::count(names, name) > 1) {
            failInput("an input can't be named '{}': the name is empty or taken", name);
        }
    }
    addInputs(names.size());
    for (size_t k = 0; k < names.size(); ++k) pinsByTensor_.erase(imported_.values[inputs[k]].name);
    for (size_t k = 0; k < names.size(); ++k) {
        imported_.values[inputs[k]].name = names[k];
        pinsByTensor_[names[k]] = {0, static_cast<int>(k)};
    }
    isEdited_ = true;
}

std::vector<ValueId> LayerGraph::addedValues(const std::string& name) const {
    if (entries_.size() == firstAdded_) return {};
    const std::optional<Pin> pin = name.empty() ? last() : findPin(name, false);
    if (!pin || entries_[pin->layer].kind != Kind::Added) return {};
    const Entry& added = entries_[pin->layer];
    if (name.empty() || name == added.name) return added.outputs;
    if (pin->index >= std::ssize(added.outputs)) {
        failInput("'{}' has {} outputs, so there is no '{}'", added.name, added.outputs.size(), name);
    }
    return {added.outputs[pin->index]};
}

std::optional<ValueId> LayerGraph::uncountedOutput(const std::string& name) const {
    const std::optional<Pin> pin = name.empty() ? last() : findPin(name, false);
    if (!pin) return std::nullopt;
    const Entry& named = entries_[pin->layer];
    const bool isUncounted = named.kind == Kind::Added && named.user && named.user->outputCount == 0;
    return isUncounted ? std::optional(named.outputs[0]) : std::nullopt;
}

}  // namespace gyre
