// The trace has shown that each score is one function of its query, its key and their positions. Exporters spell masks
// in too many ways to recognise, so what that function hides is found by running it on made-up data.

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
constexpr size_t kMostSampleBytes = size_t{256} << 20;

/// The made-up data. A mask may be computed from the frames, as from a flag for padding or the number of a document.
enum class Pattern : uint8_t { Ones, Zeros, Runs };
constexpr int64_t kRunLength = 3;

/// A local value with an axis of queries and one of keys.
struct Grid {
    enum class Kind : uint8_t { Scores, Weights, Flags };

    ValueId local;
    size_t queryAxis;
    size_t keyAxis;
    Kind kind;
};

/// For each query, the range of keys that it sees in any head of any sample. It is reversed if there are none.
using Sight = std::vector<RowRange>;

/// Widens `seen` by the keys that one row of a grid doesn't hide.
void addRow(const std::vector<double>& row, Grid::Kind kind, RowRange& seen) {
    // A softmax makes equal weights, or NaN, of a row that is masked whole. The scores show such a row for what it is.
    const auto differs = [&](double weight) { return weight < row[0] || weight > row[0]; };
    if (kind == Grid::Kind::Weights && std::ranges::none_of(row, differs)) return;
    const double lowest = std::max(std::ranges::max(row), 0.0) - kMaskingGap;
    for (int64_t key = 0; key < std::ssize(row); ++key) {
        const bool isHidden = kind == Grid::Kind::Scores ? row[key] < lowest : row[key] == 0;
        if (!isHidden) seen = {std::min(seen.first, key), std::max(seen.last, key + 1)};
    }
}

void addSight(const Tensor& tensor, const Grid& grid, Sight& sight) {
    const Shape& shape = tensor.shape();
    const int64_t keyStride = totalOf(shape, grid.keyAxis + 1, shape.size());
    const int64_t queryStride = totalOf(shape, grid.queryAxis + 1, shape.size());
    const int64_t keys = shape[grid.keyAxis];
    const std::vector<double> values = tensor.convertedTo(DataType::Float64).toVector<double>();
    std::vector<double> row(static_cast<size_t>(keys));
    for (int64_t index = 0; index < tensor.total() / keys; ++index) {
        const int64_t first = index / keyStride * keyStride * keys + index % keyStride;
        for (int64_t key = 0; key < keys; ++key) row[key] = values[first + key * keyStride];
        addRow(row, grid.kind, sight[first / queryStride % shape[grid.queryAxis]]);
    }
}

/// Of one row, for an input that has rows.
TensorSpec specOf(const SegmentInput& input, const TracedModel& traced, const Pipeline& pipeline) {
    using Kind = SegmentInput::Kind;
    if (input.kind == Kind::Positions) return {DataType::Int64, Shape()};
    if (input.kind == Kind::Model) return traced.spec(traced.model.graph.inputs[input.index].value);
    return input.kind == Kind::Register ? pipeline.registers[input.index].spec : pipeline.queues[input.index].row;
}

class MaskTest {
public:
    MaskTest(const SegmentGraph& graph, std::vector<Grid> grids, const TracedModel& traced, const Pipeline& pipeline)
        : segment_(graph.segment),
          grids_(std::move(grids)),
          traced_(traced),
          pipeline_(pipeline),
          scheduler_(programOf(graph), {}) {}

    /// Over these patterns together.
    Sight sightOf(RowRange queries, std::initializer_list<Pattern> patterns) {
        Sight sight(static_cast<size_t>(queries.size()), {kEndless, 0});
        for (const Pattern pattern : patterns) {
            std::vector<Tensor> inputs;
            for (const SegmentInput& input : segment_.inputs)
                inputs.push_back(sampleFor(input, input.rowsOf(queries), pattern));
            const std::vector<TensorView> views(inputs.begin(), inputs.end());
            std::vector<Tensor> results(grids_.size());
            scheduler_.run(views, results, ThreadPool::serial());
            for (size_t k = 0; k < grids_.size(); ++k) addSight(results[k], grids_[k], sight);
        }
        return sight;
    }

private:
    std::shared_ptr<const Program> programOf(const SegmentGraph& graph) const {
        std::vector<ValueId> outputs;
        for (const Grid& grid : grids_) outputs.push_back(grid.local);
        return graph.compile(outputs, {});
    }

    Tensor sampleFor(const SegmentInput& input, RowRange rows, Pattern pattern) const {
        using Kind = SegmentInput::Kind;
        if (input.kind == Kind::Positions) {
            Tensor positions(DataType::Int64, {rows.size()});
            std::iota(positions.data<int64_t>(), positions.data<int64_t>() + rows.size(), rows.first);
            return positions;
        }
        TensorSpec spec = specOf(input, traced_, pipeline_);
        if (input.kind == Kind::Rows) spec = {spec.type, shapeOfRows(spec, rows.size())};
        checkMemory(spec.byteSize(), kMostSampleBytes);
        Tensor sample(DataType::UInt8, spec.shape);
        const int64_t count = input.kind == Kind::Rows ? rows.size() : 1;
        for (int64_t row = 0; row < count; ++row) {
            const bool isSet =
                pattern == Pattern::Runs ? (rows.first + row) / kRunLength % 2 == 0 : pattern == Pattern::Ones;
            std::fill_n(sample.data<uint8_t>() + row * (sample.total() / count), sample.total() / count, isSet ? 1 : 0);
        }
        return sample.convertedTo(spec.type);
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
            sight = test.sightOf({end - kFarRows, end}, {Pattern::Ones});
            if (sight[0].first > 0)
                sight = test.sightOf({end - kFarRows, end}, {Pattern::Ones, Pattern::Zeros, Pattern::Runs});
        } catch (...) {
            caughtFault();  // past the end of a table of positions, or too large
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
    const Grid grid{mask, rank - 2, rank - 1, type == DataType::Bool ? Grid::Kind::Flags : Grid::Kind::Scores};
    graph.add(std::move(node));
    return grid;
}

std::vector<Grid> addProduct(SegmentGraph& graph, size_t index, const TracedModel& traced) {
    graph.compute(index);
    std::vector<Grid> grids;
    const auto addGrid = [&](ValueId value, Grid::Kind kind) {
        grids.push_back({graph.require(value), traced.time(value).axis, traced.time(value).keyAxis, kind});
    };
    for (const ValueId input : traced.entry(index).node->inputs) {
        if (input == kNoValue || !traced.time(input).hasKeys()) continue;
        addGrid(input, Grid::Kind::Weights);
        for (const ValueId scores : traced.time(input).scores) addGrid(scores, Grid::Kind::Scores);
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

    const Sight sight = test.sightOf({0, std::min(kNearPositions, graph.segment.ticks.at(traced.proof.probe))},
                                     {Pattern::Ones, Pattern::Zeros, Pattern::Runs});
    int64_t nearReach = 1;
    for (int64_t query = 0; query < std::ssize(sight); ++query) {
        if (sight[query].last > query + 1 || sight.size() < 2)
            refuseStream(describe(*entry.node) + " lets each position see later ones");
        nearReach = std::max(nearReach, query + 1 - sight[query].first);
    }
    const int64_t reach = findReach(test, nearReach);
    for (size_t k = 0; k < graph.segment.inputs.size(); ++k) {
        SegmentInput& input = graph.segment.inputs[k];
        if (input.countsKeys) input.window = {.span = reach, .padBefore = reach - 1};
        const TensorSpec spec = specOf(input, traced, pipeline);
        const bool hasRows = input.kind == SegmentInput::Kind::Rows || input.kind == SegmentInput::Kind::Positions;
        graph.declareInput(k, spec.type, hasRows ? shapeOfRows(spec, -1) : spec.shape);
    }
    const ValueId result = entry.node->outputs[0];
    if (traced.spec(result).type != DataType::Float64) graph.attended = graph.require(result);
}

}  // namespace gyre::engine
