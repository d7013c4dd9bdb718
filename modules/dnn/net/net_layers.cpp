// Net's view as numbered layers: their names, weights, connections, shapes and costs.

#include <gyre/net.hpp>

#include "dnn/mats/conform_mat.hpp"
#include "dnn/mats/mats.hpp"
#include "dnn/net/layer_graph.hpp"
#include "dnn/net/net_impl.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>
#include <set>

namespace gyre {

using engine::failInput;
using engine::TensorSpec;
using engine::ValueId;

namespace {

const InputTypes kNoTypes{std::vector<MatType>()};

/// The type of an input that declares none and isn't set: the type of the first layer that has blobs.
DataType defaultType(const LayerGraph& layers) {
    for (const LayerGraph::Entry& entry : layers.entries()) {
        const Layer* const layer = entry.layer();
        if (layer == nullptr || layer->blobs.empty()) continue;
        return layer->blobs[0].depth() == CV_64F ? DataType::Float64 : DataType::Float32;
    }
    return DataType::Float32;
}

/// The answers of one survey, by layer.
class LayerCosts {
public:
    LayerCosts(NetAccess::Impl& net, const InputShapes& shapes, const InputTypes& types)
        : use_(net.claim()), layers_(net.layers()), survey_(net.survey(inputSpecs(net, shapes.shapes, types.types))) {}

    std::vector<int> ids() const {
        std::vector<int> all(layers_->entries().size());
        std::iota(all.begin(), all.end(), 0);
        return all;
    }

    std::vector<MatShape> inputShapes(int id) const {
        if (id == 0) return outputShapes(id);
        std::vector<MatShape> shapes;
        for (const LayerGraph::Pin& source : layers_->entry(id).sources) {
            shapes.push_back(source.layer < 0 ? MatShape()
                                              : shapeOf(layers_->entry(source.layer).outputs[source.index]));
        }
        return shapes;
    }

    std::vector<MatShape> outputShapes(int id) const {
        std::vector<MatShape> shapes;
        for (const ValueId output : layers_->entry(id).outputs) shapes.push_back(shapeOf(output));
        return shapes;
    }

    int64_t totalFlops() const { return survey_.totalFlops; }
    int64_t flops(int id) const {
        const auto found = survey_.flops.find(layers_->entry(id).name);
        return found != survey_.flops.end() ? found->second : 0;
    }

    /// Leaves out the constants in `counted`, and adds to it.
    size_t weightBytes(int id, std::set<ValueId>& counted) const {
        const LayerGraph::Entry& entry = layers_->entry(id);
        size_t bytes = 0;
        for (const ValueId constant : layers_->constantsOf(id)) {
            if (counted.insert(constant).second) bytes += survey_.values[constant].byteSize();
        }
        if (entry.kind != LayerGraph::Entry::Kind::Added && !entry.user) return bytes;
        for (const cv::Mat& blob : entry.layer()->blobs) bytes += blob.total() * blob.elemSize();
        return bytes;
    }

    size_t outputBytes(int id) const {
        size_t bytes = 0;
        for (const ValueId output : layers_->entry(id).outputs) bytes += survey_.values[output].byteSize();
        return bytes;
    }

private:
    static std::vector<TensorSpec> inputSpecs(NetAccess::Impl& net, const std::vector<MatShape>& shapes,
                                              const std::vector<MatType>& types) {
        const std::vector<TensorInfo>& inputs = net.inputs();
        if (net.empty()) return {};
        if (shapes.size() > inputs.size()) failInput("there are {} shapes for {} inputs", shapes.size(), inputs.size());
        std::vector<TensorSpec> specs;
        for (size_t k = 0; k < inputs.size(); ++k) {
            const Tensor& stored = net.storedInput(k);
            const bool isSet = stored.type() != DataType::Undefined;
            DataType type = inputs[k].type;
            if (type == DataType::Undefined && k < types.size()) type = toDataType(types[k]);
            if (type == DataType::Undefined) type = isSet ? stored.type() : defaultType(*net.layers());

            std::optional<Shape> shape = isSet ? stored.shape() : inputs[k].shape;
            if (k < shapes.size() && !isUnset(shapes[k])) {
                shape = conformShape(toShape(shapes[k]), inputs[k]);
            } else if (!shape || std::ranges::count(*shape, -1) > 0) {
                failInput("the input '{}' is {}, so its shape must be given", inputs[k].name, toString(inputs[k]));
            }
            specs.emplace_back(type, *shape);
        }
        return specs;
    }

    MatShape shapeOf(ValueId value) const { return toMatShape(survey_.values[value].shape); }

    engine::Network::Claim use_;
    NetAccess::Impl::LockedLayers layers_;
    engine::Survey survey_;
};

cv::Mat& blobOf(Layer& layer, int index) {
    if (index < 0 || index >= std::ssize(layer.blobs)) {
        failInput("the layer '{}' has {} blobs, so none has the index {}", layer.name, layer.blobs.size(), index);
    }
    return layer.blobs[index];
}

}  // namespace

std::vector<std::string> Net::getLayerNames() const {
    std::vector<std::string> names;
    const auto layers = impl_->layers();
    for (const LayerGraph::Entry& entry : std::span(layers->entries()).subspan(1)) names.push_back(entry.name);
    return names;
}

int Net::getLayerId(const std::string& layer) const { return impl_->layers()->find(layer); }
std::vector<int> Net::getUnconnectedOutLayers() const { return impl_->layers()->unconnected(); }

std::vector<std::string> Net::getUnconnectedOutLayersNames() const {
    std::vector<std::string> names;
    for (const int id : getUnconnectedOutLayers()) names.push_back(impl_->layers()->entry(id).name);
    return names;
}

void Net::getLayerTypes(std::vector<std::string>& layersTypes) const {
    std::set<std::string> types;
    const auto layers = impl_->layers();
    for (const LayerGraph::Entry& entry : layers->entries()) types.insert(entry.type);
    layersTypes.assign(types.begin(), types.end());
}

int Net::getLayersCount(const std::string& layerType) const {
    return static_cast<int>(std::ranges::count(impl_->layers()->entries(), layerType, &LayerGraph::Entry::type));
}

cv::Ptr<Layer> Net::getLayer(int layerId) const { return impl_->layers()->expose(layerId); }
cv::Ptr<Layer> Net::getLayer(const std::string& layerName) const {
    return getLayer(impl_->layers()->require(layerName));
}

cv::Ptr<Layer> Net::getLayer(const LayerId& layerId) const {
    return layerId.isString() ? getLayer(layerId.getStringValue()) : getLayer(layerId.getIntValue());
}

std::vector<cv::Ptr<Layer>> Net::getLayerInputs(int layerId) const {
    std::vector<cv::Ptr<Layer>> layers;
    const auto graph = impl_->layers();
    for (const LayerGraph::Pin& source : graph->entry(layerId).sources) {
        layers.push_back(source.layer < 0 ? cv::Ptr<Layer>() : getLayer(source.layer));
    }
    return layers;
}

cv::Mat Net::getParam(int layer, int numParam) const {
    const auto layers = impl_->layers();
    return blobOf(*layers->expose(layer), numParam);
}

cv::Mat Net::getParam(const std::string& layerName, int numParam) const {
    return getParam(impl_->layers()->require(layerName), numParam);
}

void Net::setParam(int layer, int numParam, const cv::Mat& blob) {
    const engine::Network::Claim use = impl_->claim();
    const auto layers = impl_->layers();
    blobOf(*layers->expose(layer), numParam) = blob;
}

void Net::setParam(const std::string& layerName, int numParam, const cv::Mat& blob) {
    const int id = impl_->layers()->require(layerName);
    setParam(id, numParam, blob);
}

int Net::addLayer(const std::string& name, const std::string& type, LayerParams& params) {
    return addLayer(name, type, CV_32F, params);
}

int Net::addLayer(const std::string& name, const std::string& type, const int& dtype, LayerParams& params) {
    if (dtype != CV_32F && dtype != CV_64F && dtype != CV_16F) {
        engine::failUnsupported("the layer '{}' has the dtype {}, expected a floating-point depth", name, dtype);
    }
    int id = 0;
    impl_->editLayers([&](LayerGraph& layers) { id = layers.add(name, type, params); });
    return id;
}

int Net::addLayerToPrev(const std::string& name, const std::string& type, LayerParams& params) {
    return addLayerToPrev(name, type, CV_32F, params);
}

int Net::addLayerToPrev(const std::string& name, const std::string& type, const int& dtype, LayerParams& params) {
    const engine::Network::Claim use = impl_->claim();
    const LayerGraph::Pin previous = impl_->layers()->last();
    const int id = addLayer(name, type, dtype, params);
    connect(previous.layer, previous.index, id, 0);
    return id;
}

void Net::connect(const std::string& outPin, const std::string& inpPin) {
    impl_->editLayers([&](LayerGraph& layers) { layers.connect(layers.outputPin(outPin), layers.inputPin(inpPin)); });
}

void Net::connect(int outLayerId, int outNum, int inpLayerId, int inpNum) {
    impl_->editLayers([&](LayerGraph& layers) { layers.connect({outLayerId, outNum}, {inpLayerId, inpNum}); });
}

int Net::registerOutput(const std::string& outputName, int layerId, int outputPort) {
    int id = 0;
    impl_->editLayers([&](LayerGraph& layers) { id = layers.registerOutput(outputName, {layerId, outputPort}); });
    return id;
}

void Net::setInputsNames(const std::vector<std::string>& inputBlobNames) {
    impl_->editLayers([&](LayerGraph& layers) { layers.nameInputs(inputBlobNames); });
}

void Net::getLayerShapes(const InputShapes& shapes, int layerId, std::vector<MatShape>& inLayerShapes,
                         std::vector<MatShape>& outLayerShapes) const {
    getLayerShapes(shapes, kNoTypes, layerId, inLayerShapes, outLayerShapes);
}

void Net::getLayerShapes(const InputShapes& shapes, const InputTypes& types, int layerId,
                         std::vector<MatShape>& inLayerShapes, std::vector<MatShape>& outLayerShapes) const {
    const LayerCosts costs(*impl_, shapes, types);
    inLayerShapes = costs.inputShapes(layerId);
    outLayerShapes = costs.outputShapes(layerId);
}

void Net::getLayersShapes(const InputShapes& shapes, std::vector<int>& layersIds,
                          std::vector<std::vector<MatShape>>& inLayersShapes,
                          std::vector<std::vector<MatShape>>& outLayersShapes) const {
    getLayersShapes(shapes, kNoTypes, layersIds, inLayersShapes, outLayersShapes);
}

void Net::getLayersShapes(const InputShapes& shapes, const InputTypes& types, std::vector<int>& layersIds,
                          std::vector<std::vector<MatShape>>& inLayersShapes,
                          std::vector<std::vector<MatShape>>& outLayersShapes) const {
    const LayerCosts costs(*impl_, shapes, types);
    layersIds = costs.ids();
    inLayersShapes.clear();
    outLayersShapes.clear();
    for (const int id : layersIds) {
        inLayersShapes.push_back(costs.inputShapes(id));
        outLayersShapes.push_back(costs.outputShapes(id));
    }
}

std::int64_t Net::getFLOPS(const InputShapes& shapes) const { return getFLOPS(shapes, kNoTypes); }
std::int64_t Net::getFLOPS(int layerId, const InputShapes& shapes) const { return getFLOPS(layerId, shapes, kNoTypes); }

std::int64_t Net::getFLOPS(const InputShapes& shapes, const InputTypes& types) const {
    return LayerCosts(*impl_, shapes, types).totalFlops();
}

std::int64_t Net::getFLOPS(int layerId, const InputShapes& shapes, const InputTypes& types) const {
    return LayerCosts(*impl_, shapes, types).flops(layerId);
}

void Net::getMemoryConsumption(const InputShapes& shapes, std::size_t& weights, std::size_t& blobs) const {
    getMemoryConsumption(shapes, kNoTypes, weights, blobs);
}

void Net::getMemoryConsumption(const InputShapes& shapes, const InputTypes& types, std::size_t& weights,
                               std::size_t& blobs) const {
    const LayerCosts costs(*impl_, shapes, types);
    std::set<ValueId> counted;
    weights = blobs = 0;
    for (const int id : costs.ids()) {
        weights += costs.weightBytes(id, counted);
        blobs += costs.outputBytes(id);
    }
}

void Net::getMemoryConsumption(int layerId, const InputShapes& shapes, std::size_t& weights, std::size_t& blobs) const {
    getMemoryConsumption(layerId, shapes, kNoTypes, weights, blobs);
}

void Net::getMemoryConsumption(int layerId, const InputShapes& shapes, const InputTypes& types, std::size_t& weights,
                               std::size_t& blobs) const {
    const LayerCosts costs(*impl_, shapes, types);
    std::set<ValueId> counted;
    weights = costs.weightBytes(layerId, counted);
    blobs = costs.outputBytes(layerId);
}

void Net::getMemoryConsumption(const InputShapes& shapes, std::vector<int>& layerIds, std::vector<std::size_t>& weights,
                               std::vector<std::size_t>& blobs) const {
    getMemoryConsumption(shapes, kNoTypes, layerIds, weights, blobs);
}

void Net::getMemoryConsumption(const InputShapes& shapes, const InputTypes& types, std::vector<int>& layerIds,
                               std::vector<std::size_t>& weights, std::vector<std::size_t>& blobs) const {
    const LayerCosts costs(*impl_, shapes, types);
    layerIds = costs.ids();
    weights.clear();
    blobs.clear();
    for (const int id : layerIds) {
        std::set<ValueId> counted;
        weights.push_back(costs.weightBytes(id, counted));
        blobs.push_back(costs.outputBytes(id));
    }
}

std::int64_t Net::getPerfProfile(std::vector<double>& timings) const {
    const auto layers = impl_->layers();
    timings.assign(layers->entries().size() - 1, 0);
    double allTicks = 0;
    for (const LayerProfile& step : profile()) {
        const double ticks = step.milliseconds * cv::getTickFrequency() / 1000;
        if (const int id = layers->find(step.name); id > 0) timings[id - 1] += ticks;
        allTicks += ticks;
    }
    return std::llround(allTicks);
}

}  // namespace gyre
