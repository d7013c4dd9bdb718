#include "core/axes.hpp"
#include "core/registry.hpp"
#include "core/subgraph_runner.hpp"
#include "kernels/copy.hpp"
#include "layers/control/operators.hpp"

#include <cstring>

namespace gyre::engine {
namespace {

Shape without(const Shape& sizes, size_t axis) {
    Shape rest;
    for (size_t k = 0; k < sizes.size(); ++k) {
        if (k != axis) rest.push_back(sizes[k]);
    }
    return rest;
}

Shape with(const Shape& sizes, size_t axis, int64_t size) {
    Shape all(sizes.begin(), sizes.begin() + axis);
    all.push_back(size);
    for (size_t k = axis; k < sizes.size(); ++k) all.push_back(sizes[k]);
    return all;
}

/// The tensor at one index of an axis.
TensorView sliceOf(const TensorView& whole, size_t axis, int64_t index) {
    const int64_t offset = whole.total() == 0 ? 0 : index * whole.strides[axis];
    return {TensorSpec(whole.type, without(whole.shape, axis), without(whole.strides, axis)),
            whole.as<char>() + offset * static_cast<int64_t>(sizeOf(whole.type))};
}

void copyInto(const TensorView& source, const TensorView& target) {
    if (source.type != target.type || source.shape != target.shape) {
        failInput("the body gave {} where it first gave {}", source, target);
    }
    if (source.total() > 0) kernels::StridedCopy(source, target).run(source.data, target.data);
}

Tensor zeros(const DynamicArgs& args, DataType type, const Shape& shape) {
    Tensor result = args.allocate(type, shape);
    std::memset(result.data(), 0, result.byteSize());
    return result;
}

/// How a scanned input or output is walked.
struct Course {
    int64_t indexAt(int64_t step, int64_t steps) const { return isReversed ? steps - 1 - step : step; }

    int64_t axis = 0;
    bool isReversed = false;
};

/// for each step: (states..., scanned outputs...) = body(states..., scanned inputs...)
/// Opset 8 does that for each sample of a batch, on tensors of [batch, steps, ...], with optional lengths.
class ScanLayer final : public LayerWithoutForward {
public:
    explicit ScanLayer(NodeReader& node) : first_(node.opset() < 9 ? 1 : 0) {
        const auto body = node.required<SubgraphRef>("body");
        const auto scanned = node.required<int64_t>("num_scan_inputs");
        const size_t inputCount = node.inputCount() - first_;
        if (scanned < 1 || static_cast<size_t>(scanned) > inputCount) {
            failModel("the attribute num_scan_inputs is {}, expected 1 to {}", scanned, inputCount);
        }
        stateCount_ = inputCount - static_cast<size_t>(scanned);
        const size_t leastOutputs = std::max(stateCount_, node.outputCount());
        if (body.inputCount != inputCount || body.outputCount < leastOutputs) {
            failModel("the body has {} inputs and {} outputs, expected {} and {}", body.inputCount, body.outputCount,
                      inputCount, leastOutputs);
        }
        inputs_.resize(static_cast<size_t>(scanned));
        outputs_.resize(body.outputCount - stateCount_);
        readDirections(node, isBatched() ? "directions" : "scan_input_directions", inputs_);
        if (isBatched()) return;
        readDirections(node, "scan_output_directions", outputs_);
        readAxes(node, "scan_input_axes", inputs_);
        readAxes(node, "scan_output_axes", outputs_);
    }

    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        const size_t firstScanned = first_ + stateCount_;
        for (size_t k = first_; isBatched() && k < in.size(); ++k) {
            in.expectRankAtLeast(k, k < firstScanned ? 1 : 2);
            if (in[k].shape[0] != in[first_].shape[0]) {
                failInput("{} is {}, expected a batch of {}", in.name(k), in[k].shape, in[first_].shape[0]);
            }
        }
        if (isBatched() && in.has(0)) in.expect(0, {in[first_].shape[0]}, "[batch]");
        for (size_t k = 1; k < inputs_.size(); ++k) {
            if (stepsOf(in, k) != stepsOf(in, 0)) {
                failInput("{} has {} steps, expected {}", in.name(firstScanned + k), stepsOf(in, k), stepsOf(in, 0));
            }
        }
        return {.sizeDependsOnData = true};
    }

    std::vector<Tensor> forwardDynamic(const DynamicArgs& args) override {
        const Inputs& in = args.in;
        const int64_t steps = stepsOf(in, 0);
        if (!isBatched()) return scan(args, {in.begin(), in.end()}, steps, steps);

        const int64_t batch = in[first_].shape[0];
        if (batch == 0) failUnsupported("an empty batch needs opset 9 or later");
        std::vector<Tensor> outputs;
        for (int64_t sample = 0; sample < batch; ++sample) {
            const int64_t length = in.has(0) ? in[0].as<int64_t>()[sample] : steps;
            if (length < 0 || length > steps) failInput("sequence_lens holds {}, expected 0 to {}", length, steps);
            std::vector<TensorView> inputs;
            for (size_t k = first_; k < in.size(); ++k) inputs.push_back(sliceOf(in[k], 0, sample));
            const std::vector<Tensor> results = scan(args, inputs, length, steps);
            for (size_t k = 0; k < results.size(); ++k) {
                if (sample == 0) outputs.push_back(zeros(args, results[k].type(), with(results[k].shape(), 0, batch)));
                copyInto(TensorView(results[k]), sliceOf(TensorView(outputs[k]), 0, sample));
            }
        }
        return outputs;
    }

    std::optional<Recurrence> recurrence() const override {
        if (isBatched()) return std::nullopt;
        Recurrence recurrence;
        for (size_t k = 0; k < stateCount_; ++k) recurrence.states.push_back({fmt::format("state {}", k), k, k});
        const auto add = [&](std::vector<Recurrence::Sequence>& sequences, const std::vector<Course>& courses) {
            for (const Course& course : courses) {
                sequences.push_back({stateCount_ + sequences.size(), course.axis});
                recurrence.isForward = recurrence.isForward && !course.isReversed;
            }
        };
        add(recurrence.inputs, inputs_);
        add(recurrence.outputs, outputs_);
        return recurrence;
    }

private:
    bool isBatched() const { return first_ == 1; }

    static std::vector<int64_t> readList(NodeReader& node, std::string_view name, size_t count) {
        std::vector<int64_t> values = node.ints(name);
        if (values.empty()) values.resize(count);
        if (values.size() != count)
            failModel("the attribute {} has {} values, expected {}", name, values.size(), count);
        return values;
    }

    static void readAxes(NodeReader& node, std::string_view name, std::vector<Course>& courses) {
        const std::vector<int64_t> values = readList(node, name, courses.size());
        for (size_t k = 0; k < values.size(); ++k) courses[k].axis = values[k];
    }

    static void readDirections(NodeReader& node, std::string_view name, std::vector<Course>& courses) {
        const std::vector<int64_t> values = readList(node, name, courses.size());
        for (size_t k = 0; k < values.size(); ++k) {
            if (values[k] != 0 && values[k] != 1)
                failModel("the attribute {} holds {}, expected 0 or 1", name, values[k]);
            courses[k].isReversed = values[k] == 1;
        }
    }

    int64_t stepsOf(const Inputs& in, size_t scanned) const {
        const TensorView& input = in[first_ + stateCount_ + scanned];
        return input.shape[isBatched() ? 1 : resolveAxis(inputs_[scanned].axis, input.rank(), "scan_input_axes")];
    }

    /// Runs `length` steps, and pads the scanned outputs with zeros to `steps`.
    std::vector<Tensor> scan(const DynamicArgs& args, const std::vector<TensorView>& inputs, int64_t length,
                             int64_t steps) const {
        std::vector<TensorView> bodyInputs = inputs;
        std::vector<Tensor> slices;
        std::vector<size_t> inputAxes;
        for (size_t k = 0; k < inputs_.size(); ++k) {
            const TensorView& whole = inputs[stateCount_ + k];
            inputAxes.push_back(resolveAxis(inputs_[k].axis, whole.rank(), "scan_input_axes"));
            slices.push_back(args.allocate(whole.type, without(whole.shape, inputAxes[k])));
            bodyInputs[stateCount_ + k] = TensorView(slices[k]);
        }
        if (length == 0) return skipBody(args, bodyInputs, steps);

        std::vector<Tensor> outputs(stateCount_ + outputs_.size());
        for (int64_t step = 0; step < length; ++step) {
            for (size_t k = 0; k < inputs_.size(); ++k) {
                const size_t position = stateCount_ + k;
                copyInto(sliceOf(inputs[position], inputAxes[k], inputs_[k].indexAt(step, length)),
                         bodyInputs[position]);
            }
            const std::span<const Tensor> results = args.subgraphs[0]->run(bodyInputs);
            for (size_t k = 0; k < stateCount_; ++k) bodyInputs[k] = TensorView(outputs[k] = results[k]);
            for (size_t k = 0; k < outputs_.size(); ++k) {
                const TensorView item(results[stateCount_ + k]);
                Tensor& whole = outputs[stateCount_ + k];
                if (step == 0) whole = allocateOutput(args, k, item, steps);
                const size_t axis = outputAxis(k, whole.shape().size());
                copyInto(item, sliceOf(TensorView(whole), axis, outputs_[k].indexAt(step, length)));
            }
        }
        return outputs;
    }

    std::vector<Tensor> skipBody(const DynamicArgs& args, const std::vector<TensorView>& inputs, int64_t steps) const {
        std::vector<Tensor> outputs;
        for (size_t k = 0; k < stateCount_; ++k) {
            outputs.push_back(args.allocate(inputs[k].type, inputs[k].shape));
            copyInto(inputs[k], TensorView(outputs[k]));
        }
        const auto specs = args.subgraphs[0]->outputSpecs(std::vector<TensorSpec>(inputs.begin(), inputs.end()));
        for (size_t k = 0; k < outputs_.size(); ++k) {
            const TensorSpec& item = specs[stateCount_ + k];
            if (!item.present()) failInput("there are no steps, and the body doesn't declare its output {}", k);
            outputs.push_back(allocateOutput(args, k, item, steps));
        }
        return outputs;
    }

    size_t outputAxis(size_t output, size_t rank) const {
        return resolveAxis(outputs_[output].axis, rank, "scan_output_axes");
    }

    Tensor allocateOutput(const DynamicArgs& args, size_t output, const TensorSpec& item, int64_t steps) const {
        return zeros(args, item.type, with(item.shape, outputAxis(output, item.rank() + 1), steps));
    }

    /// The position of the first state among the inputs.
    size_t first_;
    size_t stateCount_ = 0;
    std::vector<Course> inputs_;
    std::vector<Course> outputs_;
};

}  // namespace

void registerScan(Registry& registry) {
    registry.add<ScanLayer>({.name = "Scan",
                             .inputs = "sequence_lens? inputs...",
                             .outputs = "outputs...?",
                             .types = typeSet(DataType::Int64),
                             .since = 8,
                             .until = 8,
                             .takesFloat16 = true});
    registry.add<ScanLayer>({.name = "Scan",
                             .inputs = "inputs...",
                             .outputs = "outputs...?",
                             .types = kAllTypes,
                             .since = 9,
                             .takesFloat16 = true});
}

}  // namespace gyre::engine
