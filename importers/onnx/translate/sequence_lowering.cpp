// Walks the graph in order, and keeps a Sequence for each value that is no tensor. Such a value has no source in the
// lowered graph. Where it passes through an If or a Loop, the bytes of its packed form take its place.
//
// A list that a Loop only appends to becomes a scan output. If the list is then stacked, its elements have one shape,
// so the Loop stays a standard one, which may become a Scan and stream.

#include "core/narrow_types.hpp"
#include "graph/passes/loops/loops.hpp"
#include "importer/byte_source.hpp"
#include "importer/translate/sequence.hpp"
#include "importer/translate/translation.hpp"

#include <algorithm>

namespace gyre::engine {
namespace {

using Kind = Sequence::Kind;
using Listed = Sequence::Listed;
using Packed = Sequence::Packed;

/// Each use of a listed sequence may copy its elements, so n appends cost n * n. This allows some thousands.
constexpr size_t kMostListedElements = size_t{1} << 25;

/// How the values of one graph are made and read, before it is lowered.
class Wiring {
public:
    explicit Wiring(std::span<Node> nodes, std::span<const Port> outputs = {}) {
        for (Node& node : nodes) {
            for (const ValueId output : node.outputs) producers_[output] = &node;
            for (const ValueId input : node.inputs) readers_[input].push_back(&node);
            for (const ValueId capture : node.captures) readers_[capture].push_back(&node);
        }
        for (const Port& output : outputs) readers_[output.value].push_back(nullptr);
    }

    const Node* producer(ValueId value) const { return producers_.contains(value) ? producers_.at(value) : nullptr; }
    /// Null stands for an output of the graph.
    std::span<Node* const> readers(ValueId value) const {
        return readers_.contains(value) ? std::span(readers_.at(value)) : std::span<Node* const>();
    }

private:
    std::unordered_map<ValueId, const Node*> producers_;
    std::unordered_map<ValueId, std::vector<Node*>> readers_;
};

/// A carried sequence to which each iteration appends one tensor, and which the body doesn't read otherwise.
struct GrowingList {
    size_t carried;
    /// The SequenceInsert, and any Identity before or after it.
    std::vector<Node*> nodes{};
    ValueId element = kNoValue;
    /// Set where the elements are known to have one shape. `element` is then stacked, and the list is these parts.
    std::optional<Sequence::Split> split{};
};

std::optional<GrowingList> findGrowingList(const Graph& body, const Wiring& wiring, size_t carried) {
    GrowingList list{carried};
    ValueId value = body.inputs[kFirstCarriedInput + carried].value;
    while (wiring.readers(value).size() == 1) {
        Node* reader = wiring.readers(value)[0];
        if (reader == nullptr) {
            const bool isCarried = value == body.outputs[kFirstCarriedOutput + carried].value;
            return isCarried && list.element != kNoValue ? std::optional(list) : std::nullopt;
        }
        const bool appends = reader->is("SequenceInsert") && reader->input(2) == kNoValue && list.element == kNoValue;
        if (!(appends || reader->is("Identity")) || reader->input(0) != value) break;
        if (appends) {
            checkedReader(*reader).requireAllRead();
            list.element = reader->inputs[1];
        }
        list.nodes.push_back(reader);
        value = reader->outputs[0];
    }
    return std::nullopt;
}

class SequenceLowering {
public:
    explicit SequenceLowering(const ImportContext& context) : context_(context), model_(context.model) {}

    void run() {
        lower(model_.graph);
        for (const Port& output : model_.graph.outputs) {
            if (!sequences_.contains(output.value)) continue;
            failUnsupported("the output '{}' is a sequence or an optional", model_.values[output.value].name);
        }
        refreshCaptures(model_.graph);
    }

private:
    void lower(Graph& graph) {
        std::vector<Node> nodes = std::exchange(graph.nodes, {});
        const Wiring wiring(nodes);
        for (Node& node : nodes) {
            const std::string place = describe(node);
            try {
                lowerNode(node, wiring, graph);
            } catch (...) {
                rethrowAt(place, Fault::Model);
            }
        }
    }

    void lowerNode(Node& node, const Wiring& wiring, Graph& graph) {
        Expansion expansion(context_, node.name);
        const bool readsSequence = sequences_.contains(node.input(0));
        if (node.is("Loop")) return lowerLoop(node, wiring, graph);
        if (node.is("SequenceMap")) return lowerMap(node, graph);
        if (node.is("Identity") && readsSequence) return define(node.outputs[0], sequence(node.inputs[0]));
        if (node.prototype == nullptr || (readsSequence && node.op->info.name.starts_with("Optional"))) {
            NodeReader reader = checkedReader(node);
            node.op->info.name.starts_with("Optional") ? lowerOptional(node, reader, expansion)
                                                       : lowerOperator(node, reader, expansion);
            reader.requireAllRead();
            return expansion.appendTo(graph);
        }
        for (const ValueId input : node.inputs) tensor(input);
        for (Graph& subgraph : node.subgraphs) lower(subgraph);
        if (node.is("If")) packBranchResults(node);
        for (const Graph& subgraph : node.subgraphs) {
            for (const Port& output : subgraph.outputs) tensor(output.value);
        }
        graph.nodes.push_back(std::move(node));
    }

    void lowerOperator(const Node& node, NodeReader& reader, Expansion& expansion) {
        const ValueId output = node.outputs[0];
        if (node.is("SequenceEmpty")) {
            const int64_t type = reader.integer("dtype", 1);
            if (findNarrowType(type) == nullptr) dataTypeFromOnnx(type);
            return define(output, {Listed()});
        }
        if (node.is("SequenceConstruct")) {
            Listed elements(node.inputs.begin(), node.inputs.begin() + static_cast<int64_t>(reader.inputCount()));
            for (const ValueId element : elements) tensor(element);
            return define(output, {std::move(elements)});
        }
        if (node.is("SplitToSequence")) {
            const bool keepsAxis = reader.flag("keepdims", true) || node.input(1) != kNoValue;
            return define(output, {Sequence::Split{tensor(node.input(0)), reader.integer("axis", 0),
                                                   tensor(node.input(1)), keepsAxis}});
        }
        const Sequence& input = tensors(node.inputs[0]);
        const ValueId second = tensor(node.input(1));
        if (node.is("SequenceInsert"))
            return define(output, withInserted(expansion, input, second, tensor(node.input(2))));
        if (node.is("SequenceErase")) return define(output, withErased(expansion, input, second));
        if (node.is("SequenceAt")) return expansion.bind(output, sequenceAt(expansion, input, second));
        if (node.is("SequenceLength")) return expansion.bind(output, sequenceLength(expansion, input));
        expansion.bind(output,
                       joinSequence(expansion, input, reader.required<int64_t>("axis"), reader.flag("new_axis")));
    }

    void lowerOptional(const Node& node, NodeReader& reader, Expansion& expansion) {
        const ValueId input = node.input(0);
        const ValueId output = node.outputs[0];
        if (node.is("Optional")) {
            const std::optional<std::string> type = reader.find<std::string>("type");
            if (input != kNoValue) return define(output, wrapped(input, expansion));
            if (!type) failModel("it has neither an input nor the attribute type");
            return define(output, {Listed(), *type == "sequence" ? Kind::OptionalSequence : Kind::OptionalTensor});
        }
        // These two also take what is not optional.
        if (node.is("OptionalHasElement")) {
            const ValueId count = isOptional(input) ? sequenceLength(expansion, sequence(input)) : expansion.integer(1);
            return expansion.bind(output,
                                  expansion.add({"Cast", {count}, {{"to", static_cast<int64_t>(DataType::Bool)}}}));
        }
        if (isOptional(input)) return defineUnwrapped(output, sequence(input), expansion);
        sequences_.contains(input) ? define(output, sequence(input)) : expansion.bind(output, input);
    }

    void packBranchResults(Node& node) {
        for (size_t k = 0; k < std::min(node.subgraphs[0].outputs.size(), node.subgraphs[1].outputs.size()); ++k) {
            std::optional<Kind> kind;
            for (const Graph& branch : node.subgraphs) {
                if (sequences_.contains(branch.outputs[k].value))
                    kind = std::max(kind, {sequence(branch.outputs[k].value).kind});
            }
            if (!kind) continue;
            for (Graph& branch : node.subgraphs) packResult(branch, k, *kind, node);
            if (k < node.outputs.size()) definePacked(node.outputs[k], *kind);
        }
    }

    void lowerLoop(Node& node, const Wiring& outer, Graph& graph) {
        Graph& body = node.subgraphs[0];
        node.outputs.resize(body.outputs.size() - kFirstCarriedOutput, kNoValue);
        tensor(node.input(0));
        tensor(node.input(1));
        const Wiring inner(body.nodes, body.outputs);
        std::vector<GrowingList> lists;
        std::vector<std::pair<size_t, Kind>> carried;
        Expansion before(context_, node.name);
        for (size_t k = 0; kFirstCarriedInput + k < node.inputs.size(); ++k) {
            ValueId& initial = node.inputs[kFirstCarriedInput + k];
            if (!sequences_.contains(initial)) continue;
            const Sequence& first = sequence(initial);
            if (auto list = first.kind == Kind::Tensors ? findGrowingList(body, inner, k) : std::nullopt) {
                findUniformShape(*list, first, inner, outer.readers(node.outputs[k]));
                lists.push_back(*std::move(list));
                continue;
            }
            Port& port = body.inputs[kFirstCarriedInput + k];
            port = {port.value};
            definePacked(port.value, first.kind);
            carried.emplace_back(k, first.kind);
            initial = packSequence(before, first);
        }
        for (const GrowingList& list : lists) {
            for (Node* dropped : list.nodes) dropped->op = nullptr;
        }
        std::erase_if(body.nodes, [](const Node& other) { return other.op == nullptr; });
        lower(body);

        // The body may take an optional and give its element.
        std::vector<std::pair<ValueId, Sequence>> unwrapped;
        for (const auto& [k, kind] : carried) {
            const bool unwraps = kind != Kind::Tensors && !isOptional(body.outputs[kFirstCarriedOutput + k].value);
            packResult(body, kFirstCarriedOutput + k, kind, node);
            if (unwraps && node.outputs[k] != kNoValue) {
                const ValueId output = std::exchange(node.outputs[k], model_.addValue(node.name + "/optional"));
                unwrapped.emplace_back(output, Sequence{Packed{node.outputs[k]}, kind});
            } else {
                definePacked(node.outputs[k], kind);
            }
        }
        Expansion after(context_, node.name + "/result");
        if (!lists.empty()) scanLists(node, lists, after);
        for (const Port& output : body.outputs) tensor(output.value);
        for (const auto& [output, optional] : unwrapped) defineUnwrapped(output, optional, after);
        prepareLayer(node);
        before.appendTo(graph);
        graph.nodes.push_back(std::move(node));
        after.appendTo(graph);
    }

    /// The elements have one shape if the finished list is stacked, or is joined along an axis that each has just
    /// gained.
    void findUniformShape(GrowingList& list, const Sequence& first, const Wiring& body,
                          std::span<Node* const> readers) const {
        for (const Node* reader : readers) {
            if (!reader->is("ConcatFromSequence")) continue;
            const auto* stacks = findAttribute<int64_t>(reader->attributes, "new_axis");
            if (stacks != nullptr && *stacks == 1 && std::holds_alternative<Listed>(first.form)) {
                list.split = {.whole = kNoValue, .axis = 0, .keepsAxis = false};
                return;
            }
            const auto* axis = findAttribute<int64_t>(reader->attributes, "axis");
            const Node* source = body.producer(list.element);
            if (axis == nullptr || !first.isEmptyList() || source == nullptr || !addsAxis(*source, *axis)) continue;
            list.split = {.whole = kNoValue, .axis = *axis};
            list.element = source->inputs[0];
            return;
        }
    }

    bool addsAxis(const Node& node, int64_t axis) const {
        if (!node.is("Unsqueeze")) return false;
        if (const auto* axes = findAttribute<std::vector<int64_t>>(node.attributes, "axes"))
            return *axes == std::vector{axis};
        const WeightPtr axes = context_.fixedConstant(node.input(1));
        return axes && axes->type() == DataType::Int64 && axes->plain().toVector<int64_t>() == std::vector{axis};
    }

    /// Takes the lists out of the carried values, and adds a scan output for each.
    void scanLists(Node& node, std::vector<GrowingList>& lists, Expansion& after) {
        Graph& body = node.subgraphs[0];
        std::vector<size_t> positions;
        // The internal Loop takes its packed lists last.
        std::stable_partition(lists.begin(), lists.end(),
                              [](const GrowingList& list) { return list.split.has_value(); });
        int64_t packedLists = 0;
        for (GrowingList& list : lists) {
            positions.push_back(list.carried);
            const Sequence& first = sequence(node.inputs[kFirstCarriedInput + list.carried]);
            Expansion inside(context_, node.name);
            ValueId scanned = model_.addValue(node.name + "/list");
            node.outputs.push_back(scanned);
            body.outputs.push_back(
                {list.split ? tensor(list.element) : packSequence(inside, {Listed{tensor(list.element)}})});
            inside.appendTo(body);
            if (!first.isEmptyList()) {
                const ValueId front = list.split ? joinSequence(after, first, 0, true) : packSequence(after, first);
                scanned = after.add({"Concat", {front, scanned}, {{"axis", int64_t{0}}}});
            }
            if (list.split) list.split->whole = after.moveAxis(scanned, 0, list.split->axis);
            define(node.outputs[list.carried], list.split ? Sequence{*list.split} : Sequence{Packed{scanned}});
            packedLists += list.split ? 0 : 1;
        }
        std::ranges::sort(positions, std::greater());
        for (const size_t position : positions) {
            const auto erase = [&](auto& items, size_t first) {
                items.erase(items.begin() + static_cast<int64_t>(first + position));
            };
            erase(node.inputs, kFirstCarriedInput);
            erase(node.outputs, 0);
            erase(body.inputs, kFirstCarriedInput);
            erase(body.outputs, kFirstCarriedOutput);
        }
        makeLoop(node, packedLists);
    }

    /// A Loop over the first input's elements, whose results are lists of any shapes.
    void lowerMap(Node& node, Graph& graph) {
        NodeReader reader = checkedReader(node);
        const auto declared = reader.required<SubgraphRef>("body");
        reader.requireAllRead();
        if (declared.inputCount != reader.inputCount() || declared.outputCount != node.outputs.size()) {
            failModel("the body has {} inputs and {} outputs, expected {} and {}", declared.inputCount,
                      declared.outputCount, reader.inputCount(), node.outputs.size());
        }
        Graph& body = node.subgraphs[0];
        const ValueId iteration = model_.addValue(node.name + "/iteration");
        const ValueId condition = model_.addValue(node.name + "/condition");
        Expansion before(context_, node.name);
        Expansion inside(context_, node.name);
        const ValueId count = sequenceLength(before, tensors(node.inputs[0]));
        for (size_t k = 0; k < body.inputs.size(); ++k) {
            ValueId element = node.inputs[k];
            if (element == kNoValue) failModel("input {} is missing", k);
            if (sequences_.contains(element)) {
                element = sequenceAt(inside, {Packed{packSequence(before, tensors(element))}}, iteration);
            }
            inside.bind(body.inputs[k].value, element);
        }
        lower(body);
        Graph loopBody{.inputs = {{iteration}, {condition}}, .outputs = {{condition}}, .nodes = {}};
        inside.appendTo(loopBody);
        std::ranges::move(body.nodes, std::back_inserter(loopBody.nodes));
        for (size_t k = 0; k < body.outputs.size(); ++k) {
            loopBody.outputs.push_back({packSequence(inside, {Listed{tensor(body.outputs[k].value)}})});
            definePacked(node.outputs[k], Kind::Tensors);
        }
        inside.appendTo(loopBody);
        body = std::move(loopBody);
        node.inputs = {count};
        makeLoop(node, std::ssize(node.outputs));
        prepareLayer(node);
        before.appendTo(graph);
        graph.nodes.push_back(std::move(node));
    }

    void makeLoop(Node& node, int64_t packedLists) const {
        const Graph& body = node.subgraphs[0];
        node.op = context_.registry.find(packedLists > 0 ? kInternalDomain : "", "Loop", kNewestOpset);
        node.attributes = {{"body", SubgraphRef{0, body.inputs.size(), body.outputs.size()}}};
        if (packedLists > 0) node.attributes.push_back({"lists", packedLists});
    }

    /// Makes a subgraph give the packed form of an output. An element becomes an optional if `kind` is one.
    void packResult(Graph& graph, size_t output, Kind kind, const Node& owner) {
        Expansion expansion(context_, owner.name);
        const ValueId value = graph.outputs[output].value;
        const Sequence result =
            kind == Kind::Tensors || isOptional(value) ? sequence(value) : wrapped(value, expansion);
        if (result.kind != kind) failModel("'{}' has another type than the value that it stands for", nameOf(value));
        graph.outputs[output] = {packSequence(expansion, result)};
        expansion.appendTo(graph);
    }

    /// Defines `value` as a packed sequence, and replaces it with a new value for the bytes.
    void definePacked(ValueId& value, Kind kind) {
        if (value == kNoValue) return;
        const ValueId bytes = model_.addValue(nameOf(value) + "/packed");
        define(std::exchange(value, bytes), {Packed{bytes}, kind});
    }

    Sequence wrapped(ValueId value, Expansion& expansion) {
        if (!sequences_.contains(value)) return {Listed{value}, Kind::OptionalTensor};
        return {Listed{packSequence(expansion, tensors(value))}, Kind::OptionalSequence};
    }

    void defineUnwrapped(ValueId output, const Sequence& optional, Expansion& expansion) {
        const ValueId element = optionalElement(expansion, optional);
        optional.kind == Kind::OptionalSequence ? define(output, {Packed{element}}) : expansion.bind(output, element);
    }

    void define(ValueId value, Sequence result) {
        if (value != kNoValue) sequences_.emplace(value, std::move(result));
    }

    bool isOptional(ValueId value) const {
        return sequences_.contains(value) && sequences_.at(value).kind != Kind::Tensors;
    }
    const std::string& nameOf(ValueId value) const { return model_.values[value].name; }

    /// These three check what a value is. An optional counts as a sequence for the second.
    ValueId tensor(ValueId value) const {
        if (sequences_.contains(value))
            failModel("'{}' is a sequence or an optional, expected a tensor", nameOf(value));
        return value;
    }

    const Sequence& sequence(ValueId value) {
        const auto found = sequences_.find(value);
        if (found == sequences_.end()) failModel("'{}' is a tensor, expected a sequence", nameOf(value));
        if (const auto* elements = std::get_if<Listed>(&found->second.form)) listedElements_ += elements->size();
        if (listedElements_ > kMostListedElements) {
            failUnsupported("lists that are built node by node, past the limit of {} elements in all",
                            kMostListedElements);
        }
        return found->second;
    }

    const Sequence& tensors(ValueId value) {
        if (isOptional(value)) failModel("'{}' is an optional, expected a sequence", nameOf(value));
        return sequence(value);
    }

    const ImportContext& context_;
    Model& model_;
    std::unordered_map<ValueId, Sequence> sequences_;
    size_t listedElements_ = 0;
};

}  // namespace

void listSequenceOperators(std::vector<TranslatedOperator>& list) {
    const auto add = [&](std::string_view name, std::string_view inputs, int since, int until = kNewestOpset) {
        list.push_back(
            {{{name, inputs, name == "SequenceMap" ? "outputs..." : "output", kAllTypes, since, until}, {}}});
    };
    add("SequenceEmpty", "", 11);
    add("SequenceConstruct", "inputs...", 11);
    add("SplitToSequence", "input split?", 11);
    add("SequenceInsert", "input_sequence tensor position?", 11);
    add("SequenceErase", "input_sequence position?", 11);
    add("SequenceAt", "input_sequence position", 11);
    add("SequenceLength", "input_sequence", 11);
    add("ConcatFromSequence", "input_sequence", 11);
    add("SequenceMap", "input_sequence additional_inputs...?", 17);
    add("Optional", "input?", 15);
    // From opset 18 on, these two have layers for plain tensors.
    add("OptionalHasElement", "input", 15, 17);
    add("OptionalGetElement", "input", 15, 17);
}

void lowerSequences(const ImportContext& context) { SequenceLowering(context).run(); }

}  // namespace gyre::engine
