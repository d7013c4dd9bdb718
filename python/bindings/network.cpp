// gyre._engine.Network, which python/gyre/net.py and layers.py wrap.

#include "inference/network.hpp"

#include "arrays.hpp"
#include "core/device.hpp"
#include "errors.hpp"
#include "inference/conform_input.hpp"
#include "inference/loading.hpp"
#include "inference/stream/network_stream.hpp"
#include "layers/builtin_operators.hpp"
#include "running.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/set.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/unique_ptr.h>
#include <nanobind/stl/variant.h>
#include <nanobind/stl/vector.h>

namespace gyre::python {
namespace {

using namespace nb::literals;
using namespace engine;

using Names = std::vector<std::string>;
using Sizes = std::vector<int64_t>;
using NamedArguments = nb::typed<nb::dict, nb::str, ArrayLike>;
using NamedResults = nb::typed<nb::dict, nb::str, Array>;
using PlainAttribute = std::variant<int64_t, float, std::string, Sizes, std::vector<float>, Names>;

std::string nameOf(nb::handle key) {
    std::string name;
    if (!nb::try_cast(key, name)) failInput("an input's name is {}, expected a string", nb::repr(key).c_str());
    return name;
}

std::vector<NamedTensor> namedTensors(Arguments& arguments, const nb::dict& values) {
    std::vector<NamedTensor> tensors;
    tensors.reserve(values.size());
    for (const auto [key, value] : values) {
        NamedTensor& entry = tensors.emplace_back(nameOf(key), Tensor());
        entry.second = arguments.tensor(value, "input", entry.first);
    }
    return tensors;
}

class PythonNetwork : public Network {
public:
    /// Gives the files of external data that the model needed.
    std::set<std::string> loadFile(const nb::bytes& path) {
        const std::string name = toString(path);
        std::set<std::string> externalFiles;
        runWithoutGil([&] {
            ImportedModel imported = readModelFile(name);
            externalFiles = imported.externalFiles;
            load(std::move(imported));
        });
        return externalFiles;
    }

    void loadBytes(const ArrayLike& bytes) {
        Arguments arguments;
        const Tensor tensor = arguments.tensor(bytes, "argument", "buffer");
        runWithoutGil([&] { load(readModelBytes({static_cast<const char*>(tensor.data()), tensor.byteSize()})); });
    }

    /// Loads a model of one node, whose inputs and outputs are the model's. An empty name skips a position.
    void loadNode(const std::string& domain, const std::string& type, const Names& inputs, const Names& outputs,
                  const std::map<std::string, PlainAttribute>& attributes) {
        const int opset = domain == kGyreDomain ? 1 : kNewestOpset;
        Node node{.name = type, .op = builtinOperators().find(domain, type, opset), .opset = opset};
        if (node.op == nullptr) failUnsupported("there is no operator {}", type);
        Model model;
        const auto addPorts = [&](const Names& names, std::vector<ValueId>& values, std::vector<Port>& ports) {
            for (const std::string& name : names) {
                values.push_back(name.empty() ? kNoValue : model.addValue(name));
                if (!name.empty()) ports.push_back({values.back()});
            }
        };
        addPorts(inputs, node.inputs, model.graph.inputs);
        addPorts(outputs, node.outputs, model.graph.outputs);
        for (const auto& [name, value] : attributes) {
            node.attributes.push_back({name, std::visit([](const auto& held) { return AttributeValue(held); }, value)});
        }
        prepareLayer(node);
        model.graph.nodes.push_back(std::move(node));
        load(std::move(model));
    }

    void copyFrom(PythonNetwork& source) {
        const Lock held = source.lock();
        copyModelFrom(source);
    }

    Names nodeNames() const {
        const Lock held = lock();
        Names names;
        if (model() == nullptr) return names;
        for (const Node& node : model()->graph.nodes) names.push_back(node.name);
        return names;
    }

    /// As in cv2.dnn, a blob of any type is converted to that of the input.
    void setBlob(const std::string& name, const ArrayLike& blob) {
        Arguments arguments;
        const Tensor tensor =
            arguments.tensor(blob, "input", name.empty() && !inputs().empty() ? inputs()[0].name : name);
        runWithoutGil([&] {
            setInputFrom(name, [&](const TensorInfo& input, const Converter& converter) {
                checkInputShape(tensor.type(), tensor.shape(), input);
                if (input.type == DataType::Undefined) return tensor;
                return convertChecked(tensor, input.type, "input", input.name, converter);
            });
        });
    }

    std::vector<Array> forwardArrays(const Names& names) {
        std::vector<Tensor> results;
        runInterruptibly([&] { forward(names, results); });
        std::vector<Array> arrays;
        for (Tensor& result : results) arrays.push_back(toArray(std::move(result)));
        return arrays;
    }

    NamedResults runArrays(const NamedArguments& values, const Names& names) {
        Arguments arguments;
        const std::vector<NamedTensor> tensors = namedTensors(arguments, values);
        std::vector<Tensor> results;
        runInterruptibly([&] { forwardWith(tensors, names, results); });
        nb::dict arrays;
        for (size_t k = 0; k < results.size(); ++k) {
            const std::string& name = names.empty() ? outputs()[k].name : names[k];
            arrays[nb::str(name.data(), name.size())] = toArray(std::move(results[k]));
        }
        return arrays;
    }

    std::unique_ptr<NetworkStream> open(const Names& frames, const NamedArguments& values,
                                        const std::map<std::string, std::string>& state, const Names& carriedLayers,
                                        const std::map<std::string, int>& timeAxes, bool independentFrames) {
        Arguments arguments;
        StreamOptions options{.frames = frames,
                              .carriedLayers = carriedLayers,
                              .timeAxes = timeAxes,
                              .independentFrames = independentFrames};
        for (NamedTensor& entry : namedTensors(arguments, values)) options.inputs.insert(std::move(entry));
        for (const auto& [input, output] : state) options.state.push_back({input, output});
        std::unique_ptr<NetworkStream> stream;
        runWithoutGil([&] { stream = openStream(options); });
        return stream;
    }

    std::map<std::string, std::string> statePairs() {
        std::map<std::string, std::string> pairs;
        runWithoutGil([&] {
            for (const StatePair& pair : findStatePairs()) pairs[pair.input] = pair.output;
        });
        return pairs;
    }

    /// The calls that give a new Network these settings, in order, as a method's name and its arguments.
    nb::typed<nb::list, nb::typed<nb::tuple, nb::any, nb::ellipsis>> settingCalls() const {
        const NetworkSettings now = [&] {
            const Lock held = lock();
            return settings();
        }();
        nb::list calls;
        const auto add = [&](const char* method, const auto&... values) {
            calls.append(nb::make_tuple(method, values...));
        };
        for (const auto* ports : {&inputs(), &optionalInputs()}) {
            for (const TensorInfo& input : *ports) {
                if (input.shape) add("setInputShape", input.name, Sizes(input.shape->begin(), input.shape->end()));
            }
        }
        if (now.plan.device != nullptr) add("useCuda", now.cudaDevice);
        add("setWeightPrecision", now.plan.weightPrecision);
        add("enableCpuFallback", now.mayFallBack);
        add("setNumThreads", now.threads);
        add("setMemoryLimit", now.plan.memoryLimit);
        add("setTimeLimit", now.limits.seconds);
        add("enableWinograd", !now.plan.saveMemory);
        for (const std::string& pass : now.disabled) add("enablePass", pass, false);
        return calls;
    }
};

bool hasGpu() {
    try {
        runWithoutGil([] { openCudaDevice(0); });
        return true;
    } catch (const Error&) {
        return false;
    }
}

}  // namespace

void bindNetwork(nb::module_& module) {
    module.def("hasGpu", hasGpu);
    module.def("passNames", optimizationNames);

    nb::enum_<WeightPrecision>(module, "Precision")
        .value("Float32", WeightPrecision::Float32)
        .value("Float16", WeightPrecision::Float16)
        .value("Int8", WeightPrecision::Int8);

    using Self = PythonNetwork;
    nb::class_<Self>(module, "Network")
        .def(nb::init<>())
        .def("loadFile", &Self::loadFile)
        .def("loadBytes", &Self::loadBytes)
        .def("loadNode", &Self::loadNode)
        .def("copyFrom", &Self::copyFrom)
        .def("empty", &Self::empty)
        .def("inputs", &Self::inputs)
        .def("optionalInputs", &Self::optionalInputs)
        .def("outputs", &Self::outputs)
        .def("nodeNames", &Self::nodeNames)
        .def("setInputShape",
             [](Self& self, const std::string& name, const Sizes& shape) { self.setInputShape(name, shape); })
        .def("setInput", &Self::setBlob, "name"_a, "blob"_a.none())
        .def("forward", &Self::forwardArrays)
        .def("run", &Self::runArrays)
        .def("openStream", &Self::open)
        .def("findStatePairs", &Self::statePairs)
        .def("useCpu", &Self::useCpu)
        .def("useCuda", &Self::useCuda, "number"_a = nb::none())
        .def("setWeightPrecision", &Self::setWeightPrecision)
        .def("enableCpuFallback", &Self::enableCpuFallback)
        .def("setNumThreads", &Self::setNumThreads)
        .def("setMemoryLimit", &Self::setMemoryLimit)
        .def("setTimeLimit",
             [](Self& self, double seconds) { self.setTimeLimit(std::chrono::duration<double>(seconds)); })
        .def("setCancelToken", &Self::setCancelToken)
        .def("enableWinograd", &Self::enableWinograd)
        .def("enableFusion", &Self::enableFusion)
        .def("enablePass", &Self::enablePass)
        .def("settingCalls", &Self::settingCalls)
        .def("profile", &Self::profile)
        .def("dump", &Self::dump)
        .def("dumpToFile", [](Self& self, const nb::bytes& path) { self.dumpToFile(toString(path)); })
        .def("arenaBytes", &Self::arenaBytes);
}

}  // namespace gyre::python
