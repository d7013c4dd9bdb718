// The parameters, the base class and the factory of public layers.

#include <gyre/layer.hpp>
#include <gyre/net.hpp>

#include "core/fail.hpp"
#include "core/sizes.hpp"
#include "dnn/adapters/builtin_layers.hpp"
#include "dnn/layers/user_layer.hpp"
#include "dnn/mats/mats.hpp"

#include <charconv>
#include <climits>
#include <cmath>
#include <mutex>

namespace gyre {

using engine::failInput;
using engine::failModel;

int DictValue::size() const {
    return std::visit([](const auto& values) { return static_cast<int>(values.size()); }, values_);
}

std::size_t DictValue::position(int index) const {
    if (index == -1 && size() != 1) failModel("there are {} values, expected one", size());
    if (index < -1 || index >= size()) failModel("there are {} values, so none has the index {}", size(), index);
    return index == -1 ? 0 : static_cast<size_t>(index);
}

std::int64_t DictValue::integer(int index, std::int64_t lowest, std::int64_t highest) const {
    int64_t value = 0;
    if (isInt()) {
        value = std::get<std::vector<int64_t>>(values_)[position(index)];
    } else {
        const double real = getRealValue(index);
        if (real != std::trunc(real) || std::abs(real) >= 0x1p63) failModel("{} is not an integer", real);
        value = static_cast<int64_t>(real);
    }
    if (value < lowest || value > highest) failModel("{} is outside {} to {}", value, lowest, highest);
    return value;
}

double DictValue::getRealValue(int index) const {
    if (isInt()) return static_cast<double>(std::get<std::vector<int64_t>>(values_)[position(index)]);
    if (isReal()) return std::get<std::vector<double>>(values_)[position(index)];
    const std::string text = getStringValue(index);
    double value = 0;
    const auto [end, error] = std::from_chars(text.data(), text.data() + text.size(), value);
    if (error != std::errc() || end != text.data() + text.size()) failModel("'{}' is not a number", text);
    return value;
}

std::string DictValue::getStringValue(int index) const {
    if (!isString()) failModel("it is a number, expected a string");
    return std::get<std::vector<std::string>>(values_)[position(index)];
}

DictValue* Dict::ptr(const std::string& key) { return const_cast<DictValue*>(std::as_const(*this).ptr(key)); }

const DictValue* Dict::ptr(const std::string& key) const {
    const auto found = values_.find(key);
    return found == values_.end() ? nullptr : &found->second;
}

const DictValue& Dict::get(const std::string& key) const {
    if (!has(key)) failModel("the parameter {} is missing", key);
    return *ptr(key);
}

void Dict::erase(const std::string& key) { values_.erase(key); }
void Dict::store(const std::string& key, DictValue value) { values_.insert_or_assign(key, std::move(value)); }

MatShape shape(const cv::Mat& mat) {
    return isUnset(mat) ? MatShape() : toMatShape(std::vector<int64_t>(mat.size.p, mat.size.p + mat.dims));
}

MatShape shape(int size0, int size1, int size2, int size3) {
    MatShape sizes;
    for (const int size : {size0, size1, size2, size3}) {
        if (size < 0) break;
        sizes.push_back(size);
    }
    return sizes;
}

int total(const MatShape& sizes, int start, int end) {
    if (isUnset(sizes)) return 0;
    const Shape all = toShape(sizes);
    const auto rank = static_cast<int>(all.size());
    if (start == -1) start = 0;
    if (end == -1 || end > rank) end = rank;
    if (start < 0 || start > end) failInput("{} has no axes from {} to {}", all, start, end);
    const int64_t count = engine::checkedTotal({all.begin() + start, all.begin() + end});
    if (count > INT_MAX) failInput("{} has more elements than an int can count", all);
    return static_cast<int>(count);
}

namespace {

std::vector<cv::Mat*> addressesOf(std::vector<cv::Mat>& mats) {
    std::vector<cv::Mat*> addresses;
    for (cv::Mat& mat : mats) addresses.push_back(&mat);
    return addresses;
}

}  // namespace

Layer::Layer() = default;
Layer::Layer(const LayerParams& params) { setParamsFrom(params); }
Layer::~Layer() = default;

void Layer::setParamsFrom(const LayerParams& params) {
    blobs = params.blobs;
    name = params.name;
    type = params.type;
}

bool Layer::getMemoryShapes(const std::vector<MatShape>& inputs, int requiredOutputs, std::vector<MatShape>& outputs,
                            std::vector<MatShape>& /*internals*/) const {
    if (inputs.empty()) failInput("a layer without inputs must override getMemoryShapes");
    outputs.assign(std::max<size_t>(std::max(requiredOutputs, 0), inputs.size()), inputs[0]);
    return false;
}

void Layer::getTypes(const std::vector<MatType>& inputs, int requiredOutputs, int requiredInternals,
                     std::vector<MatType>& outputs, std::vector<MatType>& internals) const {
    const MatType first = inputs.empty() ? CV_32F : inputs[0];
    outputs.assign(std::max(requiredOutputs, 0), first);
    internals.assign(std::max(requiredInternals, 0), first);
}

std::int64_t Layer::getFLOPS(const std::vector<MatShape>& /*inputs*/, const std::vector<MatShape>& /*outputs*/) const {
    return 0;
}

bool Layer::keepsAxis(const std::vector<MatShape>& /*inputs*/, int /*axis*/) const { return false; }

bool Layer::updateMemoryShapes(const std::vector<MatShape>& /*inputs*/) { return true; }

void Layer::finalize(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs) {
    std::vector<cv::Mat> inputMats = matsOf(inputs);
    std::vector<cv::Mat> outputMats = matsOf(outputs);
    finalize(addressesOf(inputMats), outputMats);
}

void Layer::finalize(const std::vector<cv::Mat*>& /*inputs*/, std::vector<cv::Mat>& /*outputs*/) {}

void Layer::finalize(const std::vector<cv::Mat>& inputs, std::vector<cv::Mat>& outputs) {
    finalize(cv::_InputArray(inputs), cv::_OutputArray(outputs));
}

void Layer::forward(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs, cv::OutputArrayOfArrays internals) {
    forward_fallback(inputs, outputs, internals);
}

void Layer::forward_fallback(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs,
                             cv::OutputArrayOfArrays internals) {
    std::vector<cv::Mat> inputMats = matsOf(inputs);
    std::vector<cv::Mat*> addresses = addressesOf(inputMats);
    std::vector<cv::Mat> outputMats = matsOf(outputs);
    std::vector<cv::Mat> internalMats = matsOf(internals);
    forward(addresses, outputMats, internalMats);
    if (outputs.isMatVector()) deliverMats(std::move(outputMats), outputs);
}

void Layer::forward(std::vector<cv::Mat*>& /*inputs*/, std::vector<cv::Mat>& /*outputs*/,
                    std::vector<cv::Mat>& /*internals*/) {
    engine::failUnsupported("the layer '{}' of type {} has no forward of its own", name, type);
}

void Layer::run(const std::vector<cv::Mat>& inputs, std::vector<cv::Mat>& outputs, std::vector<cv::Mat>& internals) {
    finalize(inputs, outputs);
    forward(inputs, outputs, internals);
}

LayerGradients Layer::backward(cv::InputArrayOfArrays /*inputs*/, cv::InputArrayOfArrays /*outputGradients*/) {
    engine::failUnsupported("{} '{}' has no backward pass", type, name);
}

int Layer::inputNameToIndex(std::string /*inputName*/) { return -1; }
int Layer::outputNameToIndex(const std::string& /*outputName*/) { return -1; }
bool Layer::supportBackend(int backendId) { return backendId == DNN_BACKEND_OPENCV; }

namespace {

/// The users' constructors. Those of one type are in the order of their registration.
struct Registrations {
    std::mutex mutex;
    std::multimap<std::string, LayerFactory::Constructor> constructors;
};

/// Never destroyed, since static objects unregister their layers as the program ends.
Registrations& registrations() {
    static auto* const all = new Registrations;
    return *all;
}

LayerFactory::Constructor findConstructor(const std::string& type) {
    const std::scoped_lock lock(registrations().mutex);
    const auto [first, last] = registrations().constructors.equal_range(type);
    return first == last ? nullptr : std::prev(last)->second;
}

}  // namespace

bool isUsersLayer(const std::string& type) { return findConstructor(type) != nullptr; }

void LayerFactory::registerLayer(const std::string& type, Constructor constructor) {
    if (constructor == nullptr) failInput("the constructor for the layer type {} is null", type);
    const std::scoped_lock lock(registrations().mutex);
    registrations().constructors.emplace(type, constructor);
}

void LayerFactory::unregisterLayer(const std::string& type) {
    const std::scoped_lock lock(registrations().mutex);
    const auto [first, last] = registrations().constructors.equal_range(type);
    if (first != last) registrations().constructors.erase(std::prev(last));
}

bool LayerFactory::isLayerRegistered(const std::string& type) { return isUsersLayer(type) || isBuiltinLayer(type); }

cv::Ptr<Layer> LayerFactory::createLayerInstance(const std::string& type, LayerParams& params) {
    const Constructor constructor = findConstructor(type);
    return constructor != nullptr ? constructor(params) : createBuiltinLayer(type, params);
}

}  // namespace gyre
