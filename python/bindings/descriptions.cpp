// What gyre reports about a model, a run and a stream. The fields keep their C++ names.

#include <gyre/descriptions.hpp>
#include <gyre/stream_info.hpp>

#include "arrays.hpp"
#include "inference/loading.hpp"
#include "running.hpp"

#include <nanobind/stl/map.h>
#include <nanobind/stl/optional.h>
#include <nanobind/stl/string.h>
#include <nanobind/stl/vector.h>

namespace gyre::python {
namespace {

using namespace nb::literals;

using Sizes = nb::typed<nb::tuple, int, nb::ellipsis>;

Sizes toSizes(const Shape& shape) { return nb::tuple(nb::cast(std::vector<int64_t>(shape.begin(), shape.end()))); }

/// As in "LayerProfile(name='conv1', type='Conv+Relu', ...)".
nb::str showFields(nb::handle self) {
    nb::list fields;
    const nb::object members = self.type().attr("__dict__");
    for (const nb::handle name : members) {
        if (!PyObject_TypeCheck(members[name].ptr(), &PyProperty_Type)) continue;
        fields.append(nb::str("{}={!r}").format(name, nb::getattr(self, name)));
    }
    return nb::str("{}({})").format(self.type().attr("__qualname__"), nb::str(", ").attr("join")(fields));
}

template <typename Record>
nb::class_<Record> addRecord(nb::handle scope, const char* name, const char* doc) {
    return nb::class_<Record>(scope, name, doc).def("__repr__", showFields);
}

void bindModelInfo(nb::module_& module) {
    addRecord<TensorInfo>(module, "TensorInfo", "An input or output as the model declares it.")
        .def_ro("name", &TensorInfo::name)
        .def_prop_ro("type", [](const TensorInfo& info) { return toElementType(info.type); })
        .def_prop_ro(
            "shape",
            [](const TensorInfo& info) { return info.shape ? std::optional(toSizes(*info.shape)) : std::nullopt; },
            "None where even the rank is free. A free size is -1.")
        .def_ro("axisNames", &TensorInfo::axisNames, "For each axis, the model's name for a free size, or ''.")
        .def("__str__", [](const TensorInfo& info) { return info.name + ": " + toString(info); });

    addRecord<ModelInfo>(module, "ModelInfo", "What inspectONNX finds in a model.")
        .def_ro("inputs", &ModelInfo::inputs)
        .def_ro("optionalInputs", &ModelInfo::optionalInputs, "The inputs that have a default value in the model.")
        .def_ro("outputs", &ModelInfo::outputs)
        .def_ro("operators", &ModelInfo::operators, "How often each operator occurs, subgraphs included.")
        .def_ro("parameters", &ModelInfo::parameters, "The elements of all the constants.")
        .def_ro("unsupported", &ModelInfo::unsupported, "Everything that gyre can't run, one line each.");

    addRecord<LayerProfile>(module, "LayerProfile", "One step of the last run.")
        .def_ro("name", &LayerProfile::name)
        .def_ro("type", &LayerProfile::type, "The operator, followed by those fused into it, as in 'Conv+Relu'.")
        .def_ro("kernel", &LayerProfile::kernel)
        .def_ro("device", &LayerProfile::device, "'cpu', or as in 'cuda:0'.")
        .def_prop_ro("outputShape", [](const LayerProfile& step) { return toSizes(step.outputShape); })
        .def_ro("flops", &LayerProfile::flops)
        .def_ro("milliseconds", &LayerProfile::milliseconds)
        .def_ro("fallbackReason", &LayerProfile::fallbackReason, "Why a Net on a GPU left this step on the CPU.");
}

void bindStreamInfo(nb::module_& module) {
    using Input = StreamInfo::Input;
    using Output = StreamInfo::Output;
    static constexpr const char* kRoles[] = {"frame", "constant", "state"};

    addRecord<Input>(module, "StreamInput", "What one of a model's inputs is to a stream.")
        .def_ro("name", &Input::name)
        .def_prop_ro(
            "role", [](const Input& input) { return kRoles[static_cast<size_t>(input.role)]; },
            "'frame', 'constant' or 'state'.")
        .def_ro("timeAxis", &Input::timeAxis, "For a frame: the axis along which chunks follow each other, or -1.")
        .def_ro("output", &Input::output, "For state: the output that renews it.")
        .def_ro("evidence", &Input::evidence, "For state: why it is paired with that output.");

    addRecord<Output>(module, "StreamOutput", "What one of a model's outputs is to a stream.")
        .def_ro("name", &Output::name)
        .def_ro("isState", &Output::isState)
        .def_ro("timeAxis", &Output::timeAxis, "The axis along which the steps' results join, or -1.")
        .def_ro("runs", &Output::runs, "How often that axis runs through time: more than 1 if it holds the batch too.")
        .def_ro("rate", &Output::rate, "Its positions for each position of the first frame.")
        .def_ro("delay", &Output::delay, "The most of its positions that wait for later frames or for the flush.");

    addRecord<StreamInfo>(module, "StreamInfo", "What a stream has decided about its model, or why it can't stream it.")
        .def_ro("inputs", &StreamInfo::inputs)
        .def_ro("outputs", &StreamInfo::outputs)
        .def_ro("carriedLayers", &StreamInfo::carriedLayers, "The recurrent nodes that carry their own state.")
        .def_ro("bufferedLayers", &StreamInfo::bufferedLayers, "The nodes for which past positions are kept.")
        .def_ro("quantizingLayers", &StreamInfo::quantizingLayers, "The nodes that take their range from each chunk.")
        .def_ro("equalsWhole", &StreamInfo::equalsWhole, "Whether chunks are proven to give what the whole gives.")
        .def_ro("takesAnyLength", &StreamInfo::takesAnyLength, "With equalsWhole: whether chunks may have any length.")
        .def_ro("obstacle", &StreamInfo::obstacle, "The message of the error that a step would raise, or ''.");
}

}  // namespace

void bindDescriptions(nb::module_& module) {
    bindModelInfo(module);
    bindStreamInfo(module);
    module.def(
        "inspect",
        [](const nb::bytes& path) {
            const std::string name = toString(path);
            ModelInfo info;
            runWithoutGil([&] { info = engine::inspectModelFile(name); });
            return info;
        },
        "path"_a);
}

}  // namespace gyre::python
