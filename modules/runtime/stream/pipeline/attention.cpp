// The trace has shown that each score is one function of its query, its key and their positions. Exporters spell masks
// in too many ways to recognise, so what that function hides is found by running it, on keys and queries that are all
// alike.

#include "runtime/stream/pipeline/attention.hpp"

#include "runtime/scheduler.hpp"
#include "runtime/stream/pipeline/row_queue.hpp"

#include <algorithm>
#include <cmath>
#include <numeric>

namespace gyre::engine {
namespace {

/// A score this far below the best of its row has no weight, whatever the data add. Old models mask with -10,000.
constexpr double kMaskingGap = 1000;
/// The square of scores that shows whether the future is hidden.
constexpr int64_t kNearPositions = 48;
/// Where a few rows of scores show how far back a query sees. The first that the model's tables allow is used.
constexpr int64_t kFarPositions[] = {8192, 1024, 256};
constexpr int64_t kFarRows = 4;

/// A local value with an axis of queries and one of keys.
struct Grid {
    ValueId local;
    size_t queryAxis;
    size_t keyAxis;
    /// Weights hide a key by being 0, and scores by being far below the others.
    bool holdsWeights;
};

/// For each query, the first and the last key that it sees in any head of any sample.
using Sight = std::vector<RowRange>;

void addSight(const Tensor& tensor, const Grid& grid, Sight& sight) {
    const Shape& shape = tensor.shape();
    const int64_t keyStride = totalOf(shape, grid.keyAxis + 1, shape.size());
    const int64_t queryStride = totalOf(shape, grid.queryAxis + 1, shape.size());
    const int64_t keys = shape[grid.keyAxis];
    const Tensor wide = tensor.convertedTo(DataType::Float64);
    for (int64_t row = 0; row < tensor.total() / keys; ++row) {
        const int64_t first = row / keyStride * keyStride * keys + row % keyStride;
        const double* values = wide.data<double>() + first;
        double best = -HUGE_VAL;
        for (int64_t key = 0; key < keys; ++key) best = std::max(best, values[key * keyStride]);
        RowRange& seen = sight[first / queryStride % shape[grid.queryAxis]];
        for (int64_t key = 0; key < keys; ++key) {
            const double value = values[key * keyStride];
            if (grid.holdsWeights ? value == 0 : value < best - kMaskingGap) continue;
            seen = {std::min(seen.first, key), std::max(seen.last, key + 1)};
        }
    }
}

class MaskTest {
public:
    MaskTest(const SegmentGraph& graph, std::vector<Grid> grids, const TracedModel& traced, const Pipeline& pipeline)
        : segment_(graph.segment),
          grids_(std::move(grids)),
          traced_(traced),
          pipeline_(pipeline),
          scheduler_(programOf(graph), {}) {}

    Sight sightOf(RowRange queries) {
        std::vector<Tensor> inputs;
        for (const SegmentInput& input : segment_.inputs) inputs.push_back(sampleFor(input, input.rowsOf(queries)));
        const std::vector<TensorView> views(inputs.begin(), inputs.end());
        std::vector<Tensor> results(grids_.size());
        scheduler_.run(views, results, ThreadPool::serial());
        Sight sight(static_cast<size_t>(queries.size()), {kEndless, 0});
        for (size_t k = 0; k < grids_.size(); ++k) addSight(results[k], grids_[k], sight);
        return sight;
    }

private:
    std::shared_ptr<const Program> programOf(const SegmentGraph& graph) const {
        std::vector<ValueId> outputs;
        for (const Grid& grid : grids_) outputs.push_back(grid.local);
        return graph.compile(outputs, {});
    }

    Tensor sampleFor(const SegmentInput& input, RowRange rows) const {
        using Kind = SegmentInput::Kind;
        if (input.kind == Kind::Positions) {
            Tensor positions(DataType::Int64, {rows.size()});
            std::iota(positions.data<int64_t>(), positions.data<int64_t>() + rows.size(), rows.first);
            return positions;
        }
        TensorSpec spec = input.kind == Kind::Model      ? traced_.spec(traced_.model.graph.inputs[input.index].value)
                          : input.kind == Kind::Register ? pipeline_.registers[input.index].spec
                                                         : pipeline_.queues[input.index].row;
        if (input.kind == Kind::Rows) spec = {spec.type, shapeOfRows(spec, rows.size())};
        Tensor ones(DataType::UInt8, spec.shape);
        std::fill_n(ones.data<uint8_t>(), ones.total(), 1);
        return ones.convertedTo(spec.type);
    }

    const Segment& segment_;
    std::vector<Grid> grids_;
    const TracedModel& traced_;
    const Pipeline& pipeline_;
    Scheduler scheduler_;
};

/// The number of keys that each query sees at most, if that is the same far into the sequence as near its start.
int64_t findReach(MaskTest& test, int64_t nearReach) {
    for (const int64_t end : kFarPositions) {
        Sight sight;
        try {
            sight = test.sightOf({end - kFarRows, end});
        } catch (...) {
            caughtFault();  // past the end of a table of positions
            continue;
        }
        const int64_t reach = end - sight.back().first;
        for (int64_t row = 0; row < kFarRows; ++row) {
            if (end - kFarRows + row + 1 - sight[row].first != reach) return kEndless;
        }
        return reach >= nearReach && reach <= end - kFarRows ? reach : kEndless;
    }
    return kEndless;
}

/// Gives the node a mask that does all its hiding, and returns that mask.
Grid addFusedAttention(SegmentGraph& graph, size_t index, const TracedModel& traced) {
    const NodeFacts& entry = traced.entry(index);
    const FusedAttention& attention = *entry.axes.as<FusedAttention>();
    const ValueId given = entry.node->input(attention.maskInput);
    if (!attention.withoutCausality && (given == kNoValue || !traced.time(given).hasKeys())) {
        refuseStream(describe(*entry.node) + " lets each position see later ones");
    }
    Node node = graph.copyNode(index, Role::Queries, kNoValue, attention.withoutCausality.value_or(NodeEdit()));
    node.inputs.resize(std::max(node.inputs.size(), attention.maskInput + 1), kNoValue);
    ValueId& mask = node.inputs[attention.maskInput];
    const DataType type = given == kNoValue ? DataType::Bool : traced.spec(given).type;
    if (attention.withoutCausality) {
        const ValueId queries = graph.alongAxis(graph.positions(Role::Queries, graph.segment.ticks), 0, 2);
        const ValueId isPast = graph.add({"LessOrEqual", {graph.positions(Role::Keys, graph.segment.ticks), queries}});
        const Tensor hidden =
            type == DataType::Bool ? Tensor(type, Shape()) : Tensor({}, std::vector{-HUGE_VALF}).convertedTo(type);
        mask = given == kNoValue ? isPast : graph.add({"Where", {isPast, mask, graph.constant(hidden)}});
    }
    const size_t rank = std::max<size_t>(given == kNoValue ? 0 : traced.spec(given).rank(), 2);
    const Grid grid{mask, rank - 2, rank - 1, type == DataType::Bool};
    graph.add(std::move(node));
    return grid;
}

std::vector<Grid> addProduct(SegmentGraph& graph, size_t index, const TracedModel& traced) {
    graph.compute(index);
    std::vector<Grid> grids;
    const auto addGrid = [&](ValueId value, bool holdsWeights) {
        grids.push_back({graph.require(value), traced.time(value).axis, traced.time(value).keyAxis, holdsWeights});
    };
    for (const ValueId input : traced.entry(index).node->inputs) {
        if (input == kNoValue || !traced.time(input).hasKeys()) continue;
        addGrid(input, true);
        for (const ValueId scores : traced.time(input).scores) addGrid(scores, false);
    }
    return grids;
}

}  // namespace

void addAttention(SegmentGraph& graph, size_t index, const TracedModel& traced, const Pipeline& pipeline) {
    const NodeFacts& entry = traced.entry(index);
    const bool isFused = entry.axes.as<FusedAttention>() != nullptr;
    MaskTest test(graph,
                  isFused ? std::vector{addFusedAttention(graph, index, traced)} : addProduct(graph, index, traced),
                  traced, pipeline);

    const Sight sight = test.sightOf({0, std::min(kNearPositions, graph.segment.ticks.at(traced.proof.probe))});
    int64_t nearReach = 1;
    for (int64_t query = 0; query < std::ssize(sight); ++query) {
        if (sight[query].last > query + 1 || sight.size() < 2)
            refuseStream(describe(*entry.node) + " lets each position see later ones");
        nearReach = std::max(nearReach, query + 1 - sight[query].first);
    }
    const int64_t reach = findReach(test, nearReach);
    for (SegmentInput& input : graph.segment.inputs) {
        if (input.countsKeys) input.window = {.span = reach, .padBefore = reach - 1};
    }
}

}  // namespace gyre::engine
