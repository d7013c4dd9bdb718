#include "dnn/layers/user_layer.hpp"

#include <gyre/tensor_io.hpp>

#include "core/axes.hpp"
#include "dnn/adapters/graph_builder.hpp"
#include "dnn/layers/blobs.hpp"
#include "dnn/mats/mats.hpp"

#include <algorithm>
#include <cstring>

namespace gyre {

using engine::failModel;
using engine::TensorSpec;

namespace {

cv::Mat matOver(const TensorSpec& spec, void* data) {
    return toMat(spec.total() == 0 ? Tensor(spec.type, spec.shape) : Tensor::wrap(spec.type, spec.shape, data));
}

std::vector<MatShape> shapesOf(const engine::TensorList& tensors) {
    std::vector<MatShape> shapes;
    for (const TensorSpec& tensor : tensors) shapes.push_back(toMatShape(tensor.shape));
    return shapes;
}

class UserLayerRunner final : public engine::Layer {
public:
    UserLayerRunner(std::shared_ptr<UserLayer> user, size_t requiredOutputs)
        : user_(std::move(user)), requiredOutputs_(requiredOutputs) {}

    engine::MemoryShapes getMemoryShapes(const engine::Inputs& in) const override {
        const Needs needs = ask(in);
        engine::MemoryShapes shapes{.outputs = needs.outputs};
        for (const TensorSpec& internal : needs.internals) shapes.internals.push_back(internal.byteSize());
        return shapes;
    }

    void finalize(const engine::Inputs& in, const engine::Outputs& /*out*/) override {
        internals_ = ask(in).internals;
        for (const TensorSpec& input : in) signature_.emplace_back(input.type, input.shape);
    }

    void forward(const engine::ForwardArgs& args) override {
        std::vector<cv::Mat> inputs, outputs, internals;
        for (const engine::TensorView& input : args.in) inputs.push_back(matOver(input, input.data));
        for (const engine::TensorView& output : args.out) outputs.push_back(blankMat(output, output.data));
        for (size_t k = 0; k < internals_.size(); ++k) internals.push_back(blankMat(internals_[k], args.internals[k]));

        const std::scoped_lock lock(user_->mutex);
        // Plans are cached, but the layer remembers only its latest shapes.
        if (user_->finalizedFor != signature_) {
            user_->finalizedFor.reset();
            user_->layer->updateMemoryShapes(shapesOf(args.in));
            user_->layer->finalize(inputs, outputs);
            user_->finalizedFor = signature_;
        }
        user_->layer->forward(inputs, outputs, internals);
        outputs.resize(args.out.size());
        for (size_t k = 0; k < outputs.size(); ++k) collect(outputs[k], args.out[k], k);
    }

    engine::AxisMap describeAxes(const engine::Inputs& in, const engine::Outputs& out) const override {
        engine::Labels labels = engine::countedLabels(in[0].rank());
        const std::scoped_lock lock(user_->mutex);
        for (int64_t& label : labels) {
            if (!user_->layer->keepsAxis(shapesOf(in), static_cast<int>(label))) label = engine::kMixed;
        }
        if (std::ranges::count(labels, engine::kMixed) == std::ssize(labels)) return {};
        return {.inputs = std::vector(in.size(), labels), .outputs = std::vector(out.size(), labels)};
    }

    std::string kernelName() const override { return "user's layer"; }

    int64_t flops(const engine::Inputs& in, const engine::Outputs& out) const override {
        const std::scoped_lock lock(user_->mutex);
        return user_->layer->getFLOPS(shapesOf(in), shapesOf(out));
    }

private:
    struct Needs {
        std::vector<TensorSpec> outputs;
        std::vector<TensorSpec> internals;
    };

    Needs ask(const engine::Inputs& in) const {
        std::vector<MatType> inputTypes, outputTypes, internalTypes;
        std::vector<MatShape> outputs, internals;
        for (const TensorSpec& input : in) inputTypes.push_back(toMatType(input.type));
        const std::scoped_lock lock(user_->mutex);
        user_->layer->getMemoryShapes(shapesOf(in), static_cast<int>(requiredOutputs_), outputs, internals);
        if (outputs.size() < requiredOutputs_) {
            failModel("its getMemoryShapes gives {} outputs, but {} are needed", outputs.size(), requiredOutputs_);
        }
        user_->layer->getTypes(inputTypes, static_cast<int>(outputs.size()), static_cast<int>(internals.size()),
                               outputTypes, internalTypes);
        user_->outputCount = outputs.size();
        return {specsOf(outputs, outputTypes, in[0].type), specsOf(internals, internalTypes, in[0].type)};
    }

    /// OpenCV 4 shows bool and int64 as other types. What looks like the first input has its true type.
    static std::vector<TensorSpec> specsOf(const std::vector<MatShape>& shapes, const std::vector<MatType>& types,
                                           DataType firstInput) {
        if (types.size() < shapes.size())
            failModel("its getTypes gives {} types for {} shapes", types.size(), shapes.size());
        std::vector<TensorSpec> specs;
        for (size_t k = 0; k < shapes.size(); ++k) {
            const bool isLikeInput = firstInput != DataType::Undefined && types[k] == toMatType(firstInput);
            specs.emplace_back(isLikeInput ? firstInput : toDataType(types[k]), toShape(shapes[k]));
        }
        return specs;
    }

    /// Over the memory itself, unless Mat lacks the type.
    static cv::Mat blankMat(const TensorSpec& spec, void* data) {
        const DataType shown = toDataType(toMatType(spec.type));
        if (shown != spec.type) return toMat(Tensor(shown, spec.shape));
        return matOver(spec, data);
    }

    /// The layer may have put a Mat of its own in an output's place.
    static void collect(const cv::Mat& result, const engine::TensorView& output, size_t index) {
        if (result.data == output.data || output.total() == 0) return;
        const Tensor tensor = toTensor(result);
        if (tensor.total() != output.total() || result.depth() != toMatType(output.type)) {
            failModel("its forward made output {} {}, but it had promised {}", index, toString(tensor), output);
        }
        std::memcpy(output.data, tensor.convertedTo(output.type).data(), output.byteSize());
    }

    std::shared_ptr<UserLayer> user_;
    size_t requiredOutputs_;
    std::vector<TensorSpec> internals_;
    std::vector<std::pair<DataType, Shape>> signature_;
};

struct UserPrototype final : engine::LayerPrototype {
    std::unique_ptr<engine::Layer> instantiate() const override {
        return std::make_unique<UserLayerRunner>(user, requiredOutputs);
    }

    std::shared_ptr<UserLayer> user;
    size_t requiredOutputs = 1;
};

void addAttribute(const engine::Attribute& attribute, LayerParams& params) {
    const std::string& name = attribute.name;
    const auto add = [&]<typename T>(const T& value) {
        if constexpr (std::is_same_v<T, engine::SubgraphRef>) {
            engine::failUnsupported("a user's layer can't take the graph in the attribute {}", name);
        } else if constexpr (std::is_same_v<T, Tensor>) {
            params.blobs.push_back(copyToBlob(value));
        } else if constexpr (std::is_same_v<T, std::vector<int64_t>>) {
            params.set(name, DictValue::arrayInt(value.begin(), static_cast<int>(value.size())));
        } else if constexpr (std::is_same_v<T, std::vector<float>>) {
            params.set(name, DictValue::arrayReal(value.begin(), static_cast<int>(value.size())));
        } else if constexpr (std::is_same_v<T, std::vector<std::string>>) {
            params.set(name, DictValue::arrayString(value.begin(), static_cast<int>(value.size())));
        } else {
            params.set(name, value);
        }
    };
    std::visit(add, attribute.value);

    // Layers that were written for cv::dnn find these under its names.
    constexpr std::pair<const char*, const char*> kRenamed[] = {
        {"kernel_shape", "kernel_size"}, {"strides", "stride"}, {"pads", "pad"}, {"dilations", "dilation"}};
    for (const auto& [onnxName, opencvName] : kRenamed) {
        if (name == onnxName && params.has(name) && !params.has(opencvName)) params.set(opencvName, params.get(name));
    }
}

class UserOperators final : public engine::ExtraOperators {
public:
    const engine::Operator* find(std::string_view domain, const std::string& name) const override {
        const std::string qualified = fmt::format("{}.{}", domain, name);
        if (!domain.empty() && isUsersLayer(qualified)) return &namedOperator(qualified, true);
        return isUsersLayer(name) ? &namedOperator(name, true) : nullptr;
    }

    void prepare(engine::Node& node, const engine::Model& model) const override {
        LayerParams params;
        params.name = node.name;
        params.type = node.op->info.name;
        for (const engine::Attribute& attribute : node.attributes) addAttribute(attribute, params);
        std::erase(node.inputs, kNoValue);
        const auto isConstant = [&](ValueId input) { return model.values[input].constant != nullptr; };
        for (const ValueId input : node.inputs) {
            if (isConstant(input)) params.blobs.push_back(copyToBlob(model.values[input].constant->plain()));
        }
        std::erase_if(node.inputs, isConstant);
        while (!node.outputs.empty() && node.outputs.back() == kNoValue) node.outputs.pop_back();

        const std::string type = params.type;
        const cv::Ptr<Layer> layer = LayerFactory::createLayerInstance(type, params);
        if (!layer) engine::failUnsupported("the registered constructor made no layer");
        bindUserLayer(node, type, std::make_shared<UserLayer>(layer), node.outputs.size());
    }
};

}  // namespace

void UserLayer::forgetShapes() {
    const std::scoped_lock lock(mutex);
    finalizedFor.reset();
}

void bindUserLayer(engine::Node& node, const std::string& type, std::shared_ptr<UserLayer> user,
                   size_t requiredOutputs) {
    const auto prototype = std::make_shared<UserPrototype>();
    prototype->user = std::move(user);
    prototype->requiredOutputs = requiredOutputs;
    node.op = &namedOperator(type, true);
    node.prototype = prototype;
}

std::shared_ptr<UserLayer> userLayerOf(const engine::Node& node) {
    const auto* prototype = dynamic_cast<const UserPrototype*>(node.prototype.get());
    return prototype != nullptr ? prototype->user : nullptr;
}

const engine::ExtraOperators& userOperators() {
    static const UserOperators operators;
    return operators;
}

}  // namespace gyre
