// One walk with trial sizes gives the ranks and each layer's description of its axes. A size is then carried forward by
// those labels, and is a symbol of its own wherever they say nothing.

#include "graph/passes/loops/symbolic_facts.hpp"

#include <algorithm>
#include <cmath>

namespace gyre::engine {
namespace {

constexpr size_t kMostSymbols = Shape::kMaxRank;
constexpr size_t kMostInequalities = 16;
/// The longest chain of nodes that is run to get one constant.
constexpr size_t kMostDepth = 32;
/// tf2onnx compares counters as float32, which holds whole numbers up to here.
constexpr int64_t kMostExact = int64_t{1} << 24;
constexpr TypeSet kCounterTypes = kIndices | typeSet(DataType::Float32, DataType::Float64);

bool isSmall(const Symbol& symbol) { return symbol.offset > -kMostExact && symbol.offset < kMostExact; }

std::vector<Symbol> ownSizes(ValueId value, size_t rank) {
    std::vector<Symbol> sizes;
    for (size_t axis = 0; axis < rank; ++axis) sizes.push_back({value, axis});
    return sizes;
}

std::vector<Symbol> constantSizes(const Shape& shape) {
    std::vector<Symbol> sizes;
    for (const int64_t size : shape) sizes.push_back(Symbol::constant(size));
    return sizes;
}

/// The size to which these broadcast, if that is known.
std::optional<Symbol> broadcastSize(std::vector<Symbol> sizes) {
    if (sizes.empty()) return std::nullopt;
    std::erase(sizes, Symbol::constant(1));
    if (sizes.empty()) return Symbol::constant(1);
    if (const auto fixed = std::ranges::find_if(sizes, &Symbol::isConstant); fixed != sizes.end()) return *fixed;
    if (std::ranges::count(sizes, sizes[0]) == std::ssize(sizes)) return sizes[0];
    return std::nullopt;
}

std::optional<Symbols> shifted(const Symbols& left, const Symbols& right, bool subtracts) {
    if (left.elements.size() != 1 || right.elements.size() != 1) return std::nullopt;
    Symbol base = left.elements[0];
    Symbol shift = right.elements[0];
    if (!subtracts && base.isConstant()) std::swap(base, shift);
    if (!shift.isConstant() || !isSmall(base) || !isSmall(shift)) return std::nullopt;
    base.offset += subtracts ? -shift.offset : shift.offset;
    return Symbols{std::max(left.rank, right.rank), {base}};
}

}  // namespace

int64_t attributeOr(const Node& node, std::string_view name, int64_t fallback) {
    const auto* value = findAttribute<int64_t>(node.attributes, name);
    return value != nullptr ? *value : fallback;
}

std::pair<int64_t, int64_t> clampedRange(int64_t start, int64_t end, int64_t size) {
    const auto clamp = [&](int64_t index) { return std::clamp<int64_t>(index < 0 ? index + size : index, 0, size); };
    return {clamp(start), std::max(clamp(start), clamp(end))};
}

SymbolicFacts::SymbolicFacts(Model model, const NodeEvaluator& evaluate)
    : model_(std::move(model)),
      evaluate_(evaluate),
      walk_(walkWithTrialSizes(model_, evaluate)),
      producers_(model_.values.size()),
      isFixed_(model_.values.size()),
      sizes_(model_.values.size()) {
    walk_.values.resize(model_.values.size());
    for (size_t value = 0; value < model_.values.size(); ++value) {
        const WeightPtr& weight = model_.values[value].constant;
        if (!weight) continue;
        walk_.values[value] = {{weight->type(), weight->shape()}, weight};
        isFixed_[value] = true;
        sizes_[value] = constantSizes(weight->shape());
    }
    declareInputs(model_.graph, true);
    for (const NodeFacts& entry : walk_.nodes) visit(entry);
}

const std::vector<Symbol>* SymbolicFacts::sizes(ValueId value) const {
    return value >= 0 && value < std::ssize(sizes_) && sizes_[value] ? &*sizes_[value] : nullptr;
}

DataType SymbolicFacts::type(ValueId value) const {
    return sizes(value) != nullptr ? walk_.spec(value).type : DataType::Undefined;
}

bool SymbolicFacts::hasConstantSizes(ValueId value) const {
    return value == kNoValue || (sizes(value) != nullptr && std::ranges::all_of(*sizes(value), &Symbol::isConstant));
}

WeightPtr SymbolicFacts::constant(ValueId value, size_t depth) {
    if (!isFixed(value) || depth > kMostDepth) return nullptr;
    if (walk_.values[value].known) return walk_.values[value].known;
    const Node& node = *producers_[value];
    std::vector<WeightPtr> inputs;
    int64_t allowance = kMostComputedElements;
    for (const ValueId input : node.inputs) {
        inputs.push_back(constant(input, depth + 1));
        if (input != kNoValue && !inputs.back()) return nullptr;
        if (input != kNoValue) allowance += inputs.back()->shape().total();
    }
    if (walk_.spec(value).total() > allowance) return nullptr;
    try {
        const std::vector<Tensor> results = evaluate_(node, inputs);
        auto result = results.begin();
        for (const ValueId output : node.outputs) {
            if (output != kNoValue) walk_.values[output].known = makeWeight(*result++);
        }
    } catch (...) {
        caughtFault();  // a run reports it, with the node
    }
    return walk_.values[value].known;
}

std::optional<std::vector<int64_t>> SymbolicFacts::integers(const Node& node, size_t input,
                                                            std::string_view attribute) {
    if (const auto* list = findAttribute<std::vector<int64_t>>(node.attributes, attribute)) return *list;
    if (node.input(input) == kNoValue) return std::vector<int64_t>();
    const WeightPtr weight = constant(node.inputs[input]);
    if (!weight || !contains(kIndices, weight->type())) return std::nullopt;
    return weight->plain().convertedTo(DataType::Int64).toVector<int64_t>();
}

std::optional<Symbols> SymbolicFacts::symbols(ValueId value) {
    if (const auto found = symbols_.find(value); found != symbols_.end()) return found->second;
    if (!isFixed(value)) return std::nullopt;
    const TensorSpec& spec = walk_.spec(value);
    if (!contains(kCounterTypes, spec.type) || std::cmp_greater(spec.total(), kMostSymbols) || !constant(value)) {
        return std::nullopt;
    }
    const Tensor plain = constant(value)->plain();
    if (contains(kFloats, spec.type)) {
        const auto isWhole = [](double number) {
            return std::abs(number) < kMostExact && number == std::floor(number);
        };
        if (!std::ranges::all_of(plain.convertedTo(DataType::Float64).toVector<double>(), isWhole)) return std::nullopt;
    }
    return Symbols{spec.rank(), constantSizes(plain.convertedTo(DataType::Int64).toVector<int64_t>())};
}

std::optional<std::vector<Inequality>> SymbolicFacts::condition(ValueId value) {
    if (const auto found = conditions_.find(value); found != conditions_.end()) return found->second;
    const bool isFlag = isFixed(value) && walk_.spec(value).type == DataType::Bool && walk_.spec(value).total() == 1;
    if (isFlag && constant(value) && *constant(value)->plain().data<bool>()) return std::vector<Inequality>();
    return std::nullopt;
}

void SymbolicFacts::assume(ValueId input, const std::optional<Symbols>& symbols) {
    symbols_.erase(input);
    if (symbols) symbols_[input] = *symbols;
}

void SymbolicFacts::derive(const Graph& body) {
    for (const Node& node : body.nodes) derive(node);
}

void SymbolicFacts::declareInputs(const Graph& graph, bool isMain) {
    for (const Port& port : graph.inputs) {
        const TensorSpec& spec = walk_.spec(port.value);
        if (!spec.present()) continue;
        std::vector<Symbol>& own = sizes_[port.value].emplace(ownSizes(port.value, spec.rank()));
        for (size_t axis = 0; isMain && port.shape && axis < own.size(); ++axis) {
            if ((*port.shape)[axis] >= 0) own[axis] = Symbol::constant((*port.shape)[axis]);
        }
    }
    for (const Node& node : graph.nodes) {
        for (const Graph& body : node.subgraphs) declareInputs(body, false);
    }
}

void SymbolicFacts::visit(const NodeFacts& entry) {
    const Node& node = *entry.node;
    if (!entry.hasShapes) return;
    findSizes(entry);
    const auto* measuring = entry.axes.as<Measuring>();
    if (measuring != nullptr && !measuring->isProduct && sizes(node.inputs[0]) != nullptr) {
        const auto first = sizes(node.inputs[0])->begin() + static_cast<ptrdiff_t>(measuring->firstAxis);
        symbols_[node.outputs[0]] = {1, {first, first + walk_.spec(node.outputs[0]).total()}};
    }
    derive(node);

    const auto isGiven = [&](ValueId input) { return input == kNoValue || isFixed(input); };
    const bool isFolded = node.subgraphs.empty() && !node.op->info.isRandom && entry.axes.as<Randomness>() == nullptr &&
                          std::ranges::all_of(node.inputs, isGiven);
    for (const ValueId output : node.outputs) {
        if (output == kNoValue || !walk_.spec(output).present()) continue;
        producers_[output] = &node;
        isFixed_[output] = isFolded;
        const auto found = symbols_.find(output);
        if (found == symbols_.end()) continue;
        sizes_[output] = constantSizes(walk_.shape(output));
        isFixed_[output] =
            walk_.values[output].known && std::ranges::all_of(found->second.elements, &Symbol::isConstant);
    }
}

void SymbolicFacts::findSizes(const NodeFacts& entry) {
    const Node& node = *entry.node;
    const AxisMap& axes = entry.axes;
    bool isSteady = node.subgraphs.empty();
    // An input such as Pad's amounts, which the description was made for and which would differ for other sizes.
    bool hasTrialSetting = false;
    for (size_t k = 0; k < node.inputs.size(); ++k) {
        const ValueId input = node.inputs[k];
        if (input == kNoValue) continue;
        if (sizes(input) == nullptr) return;
        const bool varies = walk_.values[input].known && !isFixed(input);
        isSteady = isSteady && hasConstantSizes(input) && !varies;
        hasTrialSetting = hasTrialSetting || (varies && k != axes.sizes.input && axes.inputLabel(k, 0) == kMixed);
    }
    if (!hasConstantSizes(node.input(axes.sizes.input)) || (axes.dropsUnitAxes && !hasConstantSizes(node.inputs[0]))) {
        return;
    }
    for (size_t k = 0; k < node.outputs.size(); ++k) {
        const ValueId output = node.outputs[k];
        if (output == kNoValue || !walk_.spec(output).present()) continue;
        if (entry.branch != nullptr) {
            if (isFixed(node.inputs[0])) sizes_[output] = sizes_[entry.branch->outputs[k].value];
        } else if (node.is("ReverseSequence")) {
            // Keras runs a backward layer on the reversed input, for as many steps as the original has.
            sizes_[output] = sizes_[node.inputs[0]];
        } else if (isSteady || axes.as<Measuring>() != nullptr) {
            sizes_[output] = constantSizes(walk_.shape(output));
        } else {
            std::vector<Symbol> own = ownSizes(output, walk_.spec(output).rank());
            for (size_t axis = 0; axis < own.size() && !hasTrialSetting; ++axis)
                own[axis] = sizeByLabel(entry, k, axis);
            sizes_[output] = std::move(own);
        }
    }
}

Symbol SymbolicFacts::sizeByLabel(const NodeFacts& entry, size_t output, size_t axis) {
    const Node& node = *entry.node;
    const AxisMap& axes = entry.axes;
    const Symbol own{node.outputs[output], axis};
    for (const auto& [position, stepAxis] : entry.recurrence.value_or(Recurrence()).outputs) {
        if (position != output || resolveAxis(stepAxis, walk_.spec(own.value).rank()) != axis) continue;
        const Recurrence::Sequence& input = entry.recurrence->inputs[0];
        const std::vector<Symbol>& source = *sizes(node.inputs[input.position]);
        return source[resolveAxis(input.stepAxis, source.size())];
    }
    const bool isLabelled = output < axes.outputs.size() && axis < axes.outputs[output].size();
    const int64_t label = isLabelled ? axes.outputs[output][axis] : kMixed;
    if (label == kMixed) return node.is("Unsqueeze") ? Symbol::constant(1) : own;
    if (axes.windowAlong(axis) != nullptr) return own;

    std::vector<Symbol> sources;
    for (size_t k = 0; k < std::min(node.inputs.size(), axes.inputs.size()); ++k) {
        const size_t source = axisLabelled(axes.inputs[k], label);
        const std::vector<Symbol>* input = sizes(node.inputs[k]);
        if (input != nullptr && source < input->size()) sources.push_back((*input)[source]);
    }
    if (axes.sizes.input != kNoPosition) {
        const std::optional<Symbols> asked = symbols(node.input(axes.sizes.input));
        if (!asked || !(node.is("Expand") || node.is("ConstantOfShape"))) return own;
        const size_t element = axisLabelled(axes.sizes.axes, static_cast<int64_t>(axis));
        if (element != kNoPosition) sources.push_back(asked->elements[element]);
    }
    return broadcastSize(std::move(sources)).value_or(own);
}

void SymbolicFacts::derive(const Node& node) {
    if (node.outputs.size() != 1 || node.is("Shape") || node.op->info.isRandom) return;
    assume(node.outputs[0], computeSymbols(node));
    conditions_.erase(node.outputs[0]);
    if (auto inequalities = computeCondition(node)) conditions_[node.outputs[0]] = *std::move(inequalities);
}

std::optional<Symbols> SymbolicFacts::computeSymbols(const Node& node) {
    std::optional<Symbols> first = symbols(node.input(0));
    if (!first || node.is("Identity")) return first;
    if (node.is("Cast")) {
        const auto isTarget = [&](DataType type) { return attributeOr(node, "to", 0) == static_cast<int64_t>(type); };
        const bool isWide = std::ranges::any_of(
            std::array{DataType::Int32, DataType::Int64, DataType::Float32, DataType::Float64}, isTarget);
        return isWide && std::ranges::all_of(first->elements, isSmall) ? first : std::nullopt;
    }
    if (node.is("Squeeze") || node.is("Unsqueeze") || node.is("Reshape")) {
        const auto list = integers(node, 1, "axes");
        if (!list || first->elements.size() != 1 || (node.is("Squeeze") && list->size() > first->rank)) return {};
        first->rank = node.is("Reshape")     ? list->size()
                      : node.is("Unsqueeze") ? first->rank + list->size()
                      : list->empty()        ? 0
                                             : first->rank - list->size();
        // A node with impossible axes must stay, so that a run reports it.
        const auto rank = static_cast<int64_t>(first->rank + (node.is("Squeeze") ? list->size() : 0));
        const auto isValid = [&](int64_t entry) {
            return node.is("Reshape") ? entry == 1 || entry == -1 : entry >= -rank && entry < rank;
        };
        return std::ranges::all_of(*list, isValid) ? first : std::nullopt;
    }
    if (node.is("Add") || node.is("Sub")) {
        const std::optional<Symbols> second = symbols(node.inputs[1]);
        return second ? shifted(*first, *second, node.is("Sub")) : std::nullopt;
    }
    return first->rank == 1 ? selectSymbols(node, *first) : std::nullopt;
}

std::optional<Symbols> SymbolicFacts::selectSymbols(const Node& node, const Symbols& list) {
    const int64_t count = std::ssize(list.elements);
    if (node.is("Concat")) {
        Symbols joined{1};
        for (const ValueId input : node.inputs) {
            const std::optional<Symbols> part = symbols(input);
            if (!part || joined.elements.size() + part->elements.size() > kMostSymbols) return std::nullopt;
            joined.elements.insert(joined.elements.end(), part->elements.begin(), part->elements.end());
        }
        return joined;
    }
    if (node.is("Gather")) {
        std::optional<Symbols> indices = symbols(node.inputs[1]);
        if (!indices) return std::nullopt;
        for (Symbol& index : indices->elements) {
            if (!index.isConstant() || index.offset < -count || index.offset >= count) return std::nullopt;
            index = list.elements[(index.offset + count) % count];
        }
        return indices;
    }
    if (!node.is("Slice")) return std::nullopt;
    const auto starts = integers(node, 1, "starts"), ends = integers(node, 2, "ends"),
               steps = integers(node, 4, "steps");
    if (!starts || !ends || !steps || starts->size() != 1 || ends->size() != 1) return std::nullopt;
    if (!steps->empty() && steps->front() != 1) return std::nullopt;
    const auto [first, last] = clampedRange(starts->front(), ends->front(), count);
    return Symbols{1, {list.elements.begin() + first, list.elements.begin() + last}};
}

std::optional<std::vector<Inequality>> SymbolicFacts::computeCondition(const Node& node) {
    const bool keepsFlag = node.is("Identity") || node.is("Squeeze") || node.is("Unsqueeze") || node.is("Reshape") ||
                           (node.is("Cast") && attributeOr(node, "to", 0) == static_cast<int64_t>(DataType::Bool));
    if (keepsFlag) return condition(node.inputs[0]);
    if (node.is("And")) {
        auto left = condition(node.inputs[0]);
        const auto right = condition(node.inputs[1]);
        if (!left || !right || left->size() + right->size() > kMostInequalities) return std::nullopt;
        left->insert(left->end(), right->begin(), right->end());
        return left;
    }
    const bool allowsEqual = node.is("LessOrEqual") || node.is("GreaterOrEqual");
    if (!allowsEqual && !node.is("Less") && !node.is("Greater")) return std::nullopt;
    const bool isMirrored = node.is("Greater") || node.is("GreaterOrEqual");
    const auto left = symbols(node.inputs[isMirrored ? 1 : 0]), right = symbols(node.inputs[isMirrored ? 0 : 1]);
    if (!left || !right || left->elements.size() != 1 || right->elements.size() != 1) return std::nullopt;
    Inequality inequality{left->elements[0], right->elements[0]};
    if (!isSmall(inequality.left) || inequality.right.offset <= -kMostExact) return std::nullopt;
    inequality.right.offset = std::min<int64_t>(inequality.right.offset, int64_t{1} << 62);
    if (allowsEqual) --inequality.left.offset;
    return std::vector{inequality};
}

}  // namespace gyre::engine
