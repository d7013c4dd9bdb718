#include "runtime/stream/pipeline/segment_graph.hpp"

#include "graph/key_caches.hpp"
#include "graph/passes.hpp"

#include <algorithm>
#include <limits>

namespace gyre::engine {

SegmentInput rowsInput(SegmentInput::Kind kind, size_t queue, Role role, int64_t rows) {
    if (role == Role::Keys) return {kind, queue, {.span = kEndless, .padBefore = kEndless - 1}, true, true};
    return {kind, queue, {.span = rows, .stride = rows}, false, true};
}

SegmentGraph::Use SegmentGraph::keyOf(ValueId value, Role role) const {
    const AxisFacts& time = traced_.time(value);
    return {traced_.resolve(value), time.isAlong() && !time.hasKeys() ? role : Role::Queries};
}

ValueId SegmentGraph::addValue(std::string name, ValueId original) {
    originals_.push_back(original);
    return model_.addValue(std::move(name));
}

/// The passes read its rank, which they couldn't find from the segment's inputs.
ValueId SegmentGraph::addCopyOf(ValueId value) {
    const ValueId local = addValue(traced_.model.values[value].name, traced_.isConstant(value) ? value : kNoValue);
    model_.values[local].constant = traced_.model.values[value].constant;
    if (const TensorSpec& spec = traced_.spec(value); spec.present()) {
        model_.values[local].type = spec.type;
        model_.values[local].shape = filledShape(spec.rank(), -1);
    }
    return local;
}

ValueId SegmentGraph::constant(const Tensor& tensor) {
    const ValueId local = addValue("constant");
    model_.values[local].constant = makeWeight(tensor);
    return local;
}

ValueId SegmentGraph::addInput(SegmentInput input, std::string name) {
    segment.inputs.push_back(std::move(input));
    return model_.graph.inputs.emplace_back(Port{addValue(std::move(name))}).value;
}

void SegmentGraph::declareInput(size_t input, DataType type, const Shape& shape) {
    model_.graph.inputs[input].type = type;
    model_.graph.inputs[input].shape = shape;
}

void SegmentGraph::addOutput(SegmentOutput output, ValueId local) {
    segment.outputs.push_back(std::move(output));
    outputs_.push_back(local);
}

ValueId SegmentGraph::add(NodeRecipe recipe) {
    const ValueId output = addValue(nodeName_);
    model_.graph.nodes.push_back(makeNode(traced_.compiler.registry(), nodeName_, std::move(recipe), {output}));
    return output;
}

void SegmentGraph::add(Node node) {
    // The nodes of layers that were added by hand have no attributes to build them from again.
    if (node.op->create) prepareLayer(node);
    model_.graph.nodes.push_back(std::move(node));
}

ValueId SegmentGraph::castUnrounded(ValueId local, DataType type) {
    if (type != DataType::Float16) return cast(local, type);
    return add({"Unrounded", {cast(local, DataType::Float32), constant(Tensor(type, Shape()))}, {}, kInternalDomain});
}

ValueId SegmentGraph::alongAxis(ValueId vector, size_t axis, size_t rank) {
    std::vector<int64_t> shape(rank, 1);
    shape[axis] = -1;
    return add({"Reshape", {vector, integers(shape)}});
}

ValueId SegmentGraph::positions(Role role, const Size& length) {
    const std::optional<int64_t> rows = traced_.perTick(length, segment.ticks);
    if (!rows) refuseStream(fmt::format("'{}' counts positions at another rate than the values beside it", nodeName_));
    const auto [entry, isNew] = positions_.try_emplace({role, *rows});
    if (isNew) entry->second = addInput(rowsInput(SegmentInput::Kind::Positions, 0, role, *rows), "positions");
    return entry->second;
}

ValueId SegmentGraph::findOrImport(const Use& use) {
    if (const auto found = locals_.find(use); found != locals_.end()) return found->second;
    const auto [value, role] = use;
    const WeightPtr& known = traced_.proof.facts.values[value].known;
    ValueId local = kNoValue;
    // The pass `qdq` must see the integers of dequantised weights.
    const size_t producer = traced_.producer(value);
    const bool isDequantized = producer != kNoPosition && traced_.entry(producer).node->is("DequantizeLinear");
    if (known && traced_.time(value).dependence == Dependence::None && !isDequantized) {
        local = addCopyOf(value);
        // A constant that the walk computed lies in memory of its own; one of the model's is shared.
        if (!model_.values[local].constant) model_.values[local].constant = makeWeight(known->plain().clone());
    } else {
        local = importer_(*this, value, role);
    }
    if (local != kNoValue) locals_[use] = local;
    return local;
}

// A chain of nodes may be longer than the call stack is deep.
ValueId SegmentGraph::require(ValueId value, Role role) {
    std::vector<Use> pending = {keyOf(value, role)};
    while (!pending.empty()) {
        const Use use = pending.back();
        if (findOrImport(use) != kNoValue) {
            pending.pop_back();
            continue;
        }
        const size_t index = traced_.producer(use.first);
        const size_t before = pending.size();
        for (const Use& operand : operandsOf(index, use.second)) {
            if (findOrImport(operand) == kNoValue) pending.push_back(operand);
        }
        if (pending.size() == before) compute(index, use.second);
    }
    return locals_.at(keyOf(value, role));
}

Role SegmentGraph::roleOfInput(size_t index, size_t input, Role role) const {
    return input < 32 && (traced_.step(index).keyInputs >> input & 1) != 0 ? Role::Keys : role;
}

std::vector<SegmentGraph::Use> SegmentGraph::operandsOf(size_t index, Role role) const {
    const NodeFacts& entry = traced_.entry(index);
    std::vector<Use> operands;
    for (size_t k = 0; k < entry.node->inputs.size(); ++k) {
        const ValueId input = entry.node->inputs[k];
        if (input == kNoValue || !entry.axes.reads(k) || traced_.time(input).dependsOnLength()) continue;
        operands.push_back(keyOf(input, roleOfInput(index, k, role)));
    }
    for (const ValueId capture : entry.node->captures) operands.push_back(keyOf(capture, role));
    return operands;
}

ValueId SegmentGraph::inputFor(size_t index, size_t input, Role role) {
    const NodeFacts& entry = traced_.entry(index);
    const ValueId value = entry.node->inputs[input];
    if (value == kNoValue) return kNoValue;
    if (!entry.axes.reads(input)) return constant(Tensor(traced_.spec(value).type, Shape()));
    return traced_.time(value).dependsOnLength() ? sizesFor(index, input, role)
                                                 : require(value, roleOfInput(index, input, role));
}

/// An input that is computed from the sequence's length, as the same function of the length of this chunk.
ValueId SegmentGraph::sizesFor(size_t index, size_t input, Role role) {
    const NodeFacts& entry = traced_.entry(index);
    const ValueId value = entry.node->inputs[input];
    const std::vector<Size>& sizes = traced_.time(value).sizes;
    const size_t keyAxis = input == entry.axes.sizes.input ? traced_.time(entry.node->outputs[0]).keyAxis : kNoPosition;
    std::vector<int64_t> offsets;
    std::map<Role, std::vector<int64_t>> rates;
    for (size_t k = 0; k < sizes.size(); ++k) {
        const std::optional<int64_t> rate = sizes[k].rateOver(segment.ticks);
        if (!rate) refuseStream(describe(*entry.node) + " computes with the sequence's length");
        offsets.push_back(sizes[k].at(traced_.proof.probe) - *rate * segment.ticks.at(traced_.proof.probe));
        if (*rate == 0) continue;
        const bool countsKeys = keyAxis != kNoPosition && std::cmp_equal(entry.axes.sizes.axes[k], keyAxis);
        std::vector<int64_t>& own = rates[countsKeys ? Role::Keys : role];
        own.resize(sizes.size());
        own[k] = *rate;
    }
    ValueId result = integers(offsets);
    for (const auto& [counted, factors] : rates) {
        const ValueId ticks = add({"Shape", {positions(counted, segment.ticks)}});
        result = add({"Add", {result, add({"Mul", {ticks, integers(factors)}})}});
    }
    const TensorSpec& spec = traced_.spec(value);
    return cast(add({"Reshape", {result, integers({spec.shape.begin(), spec.shape.end()})}}), spec.type);
}

void SegmentGraph::renumber(Graph& body, std::map<ValueId, ValueId>& inner) {
    const auto read = [&](ValueId& value) {
        if (value != kNoValue) value = inner.contains(value) ? inner[value] : require(value);
    };
    const auto write = [&](ValueId& value) {
        if (value == kNoValue) return;
        const ValueId local = addValue(traced_.model.values[value].name);
        inner[std::exchange(value, local)] = local;
    };
    for (Port& port : body.inputs) write(port.value);
    for (Node& node : body.nodes) {
        std::ranges::for_each(node.inputs, read);
        for (Graph& nested : node.subgraphs) renumber(nested, inner);
        std::ranges::for_each(node.outputs, write);
    }
    for (Port& port : body.outputs) read(port.value);
}

/// A queue holds a dequantised value as float32. Quantising it again loses nothing, and shows the pass `qdq` what it
/// sees in the whole model, so that the segment rounds as a whole run does.
ValueId SegmentGraph::markDequantized(ValueId value, ValueId local) {
    const size_t index = traced_.producer(value);
    if (index == kNoPosition || dequantized_.contains(local) || !traced_.time(value).isAlong()) return local;
    const Node& source = *traced_.entry(index).node;
    if (!source.is("DequantizeLinear") || traced_.spec(value).type != DataType::Float32) return local;
    const TensorSpec& scale = traced_.spec(source.inputs[1]);
    const DataType type = traced_.spec(source.inputs[0]).type;
    const ValueId zero = source.input(2);
    if (sizeOf(type) != 1 || scale.type != DataType::Float32 || scale.total() != 1 ||
        !traced_.isConstant(source.inputs[1]) || (zero != kNoValue && !traced_.isConstant(zero))) {
        return local;
    }
    const ValueId step = require(source.inputs[1]),
                  zeroPoint = zero != kNoValue ? require(zero) : constant(Tensor(type, Shape()));
    return add({"DequantizeLinear", {add({"QuantizeLinear", {local, step, zeroPoint}}), step, zeroPoint}});
}

Node SegmentGraph::copyNode(size_t index, Role role, ValueId data, const NodeEdit& edit) {
    Node node = *traced_.entry(index).node;
    for (size_t k = 0; k < node.inputs.size(); ++k) {
        const auto edited = std::ranges::find(edit.inputs, k, &std::pair<size_t, Tensor>::first);
        node.inputs[k] = k == 0 && data != kNoValue    ? data
                         : edited != edit.inputs.end() ? constant(edited->second)
                                                       : inputFor(index, k, role);
    }
    if (node.is("Conv") || node.is("MatMul") || node.is("Gemm") || node.is("Add") || node.is("Mul")) {
        for (size_t k = 0; k < 2; ++k)
            node.inputs[k] = markDequantized(traced_.entry(index).node->inputs[k], node.inputs[k]);
    }
    for (const Attribute& attribute : edit.attributes) {
        std::erase_if(node.attributes, [&](const Attribute& own) { return own.name == attribute.name; });
        node.attributes.push_back(attribute);
    }
    std::map<ValueId, ValueId> inner;
    for (Graph& body : node.subgraphs) renumber(body, inner);
    for (ValueId& output : node.outputs) {
        if (output == kNoValue) continue;
        const Use use = keyOf(output, role);
        output = locals_[use] = addCopyOf(output);
        if (node.is("DequantizeLinear")) dequantized_.insert(output);
    }
    nodeName_ = node.name;
    return node;
}

void SegmentGraph::compute(size_t index, Role role) {
    const NodeFacts& entry = traced_.entry(index);
    const Treatment treatment = traced_.step(index).treatment;
    const auto give = [&](ValueId local) { locals_[keyOf(entry.node->outputs[0], role)] = local; };
    nodeName_ = entry.node->name;
    if (treatment == Treatment::Count) return give(count(index, role));
    if (treatment == Treatment::Table) return give(table(index, role));
    if (treatment == Treatment::Triangle) return give(triangle(index));
    if (treatment == Treatment::Lookup) return lookUp(index, role);
    if (treatment != Treatment::Timeless && entry.axes.as<Slicing>() != nullptr) {
        return give(slice(index, inputFor(index, 0, role), treatment == Treatment::Last ? -1 : 0, 1));
    }
    add(copyNode(index, role));
}

ValueId SegmentGraph::slice(size_t index, ValueId data, int64_t start, int64_t step) {
    const NodeFacts& entry = traced_.entry(index);
    const bool isTable = traced_.step(index).treatment == Treatment::Table;
    const AxisFacts& time = traced_.time(isTable ? entry.node->outputs[0] : entry.node->inputs[0]);
    std::vector<int64_t> starts, ends, axes, steps;
    for (const Slicing::Range& range : entry.axes.as<Slicing>()->ranges) {
        const bool isTime = range.axis == time.axis || range.axis == time.keyAxis;
        starts.push_back(isTime ? start : range.start);
        ends.push_back(isTime ? std::numeric_limits<int64_t>::max() : range.end);
        axes.push_back(static_cast<int64_t>(range.axis));
        steps.push_back(isTime ? step : range.step);
    }
    nodeName_ = entry.node->name;
    return add({"Slice", {data, integers(starts), integers(ends), integers(axes), integers(steps)}});
}

ValueId SegmentGraph::count(size_t index, Role role) {
    const Node& node = *traced_.entry(index).node;
    const auto scalar = [&](size_t input) { return integers(traced_.proof.facts.integers(node.inputs[input])); };
    const ValueId steps = add({"Mul", {positions(role, traced_.step(index).ticks), scalar(2)}});
    return cast(add({"Add", {steps, scalar(0)}}), traced_.spec(node.outputs[0]).type);
}

ValueId SegmentGraph::table(size_t index, Role role) {
    const NodeFacts& entry = traced_.entry(index);
    const AxisFacts& time = traced_.time(entry.node->outputs[0]);
    const AxisFacts& source = traced_.time(entry.node->inputs[0]);
    ValueId result = slice(index, inputFor(index, 0, role), 0, 1);
    for (const size_t axis : {time.axis, time.keyAxis}) {
        if (axis == kNoPosition || (source.isAlong() && axis == source.axis)) continue;
        const int64_t start = std::ranges::find(entry.axes.as<Slicing>()->ranges, axis, &Slicing::Range::axis)->start;
        const ValueId rows =
            add({"Add", {positions(axis == time.keyAxis ? Role::Keys : role, time.length), integers({start})}});
        result = add({"Gather", {result, rows}, {{"axis", static_cast<int64_t>(axis)}}});
    }
    return result;
}

ValueId SegmentGraph::triangle(size_t index) {
    const NodeFacts& entry = traced_.entry(index);
    const Triangle& shape = *entry.axes.as<Triangle>();
    const ValueId data = inputFor(index, 0, Role::Queries);
    const ValueId queries = alongAxis(positions(Role::Queries, segment.ticks), 0, 2);
    const ValueId distances = add({"Sub", {positions(Role::Keys, segment.ticks), queries}});
    const ValueId isKept =
        add({shape.keepsUpper ? "GreaterOrEqual" : "LessOrEqual", {distances, integers({shape.diagonal})}});
    return add({"Where", {isKept, data, constant(Tensor(traced_.spec(entry.node->inputs[0]).type, Shape()))}});
}

/// The indices count from the start of the sequence, and the rows at hand from the first of them.
void SegmentGraph::lookUp(size_t index, Role role) {
    const NodeFacts& entry = traced_.entry(index);
    const Indexing& indexing = *entry.axes.as<Indexing>();
    const AxisFacts& time = traced_.time(entry.node->inputs[0]);
    Node node = copyNode(index, role);
    ValueId shift = add({"Gather", {positions(role, time.length), constant(Tensor(DataType::Int64, Shape()))}});
    if (indexing.tupleSize != 0) {
        std::vector<int64_t> isTime(indexing.tupleSize);
        isTime[time.axis - indexing.firstAxis] = 1;
        shift = add({"Mul", {shift, integers(isTime)}});
    }
    node.inputs[1] = add({"Sub", {cast(node.inputs[1], DataType::Int64), shift}});
    add(std::move(node));
}

std::shared_ptr<const Program> SegmentGraph::compile(std::span<const ValueId> outputs,
                                                     const DisabledPasses& disabled) const {
    Model model = model_;
    for (const ValueId output : outputs) model.graph.outputs.push_back({output});
    return traced_.compiler.compile(std::move(model), originals_, disabled);
}

/// The trace has shown that all else in the segment treats each key alone, so keys that aren't there change nothing.
void SegmentGraph::padKeys() {
    const auto keys = std::ranges::find_if(segment.inputs, &SegmentInput::countsKeys);
    const auto edited = std::make_shared<Model>(*segment.program->model);
    if (keys == segment.inputs.end() || !addKeyCount(*edited, attended, traced_.compiler.registry())) return;
    segment.program = std::make_shared<const Program>(edited, edited->graph, traced_.compiler.registry());
    const SegmentInput count{SegmentInput::Kind::Count, 0, keys->window, true};
    for (SegmentInput& input : segment.inputs) input.padsKeys = input.countsKeys;
    segment.inputs.push_back(count);
}

Segment SegmentGraph::finish(const DisabledPasses& disabled) && {
    segment.program = compile(outputs_, disabled);
    if (attended != kNoValue && !disabled.contains(kAttentionPass)) padKeys();
    return std::move(segment);
}

}  // namespace gyre::engine
