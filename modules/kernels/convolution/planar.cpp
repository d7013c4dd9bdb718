// With few filters in a group, or with dense tensors, vectors run along the pixels. A block of the input is copied to
// planes, with its padding, and sorted along each axis by position modulo the stride. Each tap then reads at a fixed
// distance from its output, so the rows of a block are one long run, which has a few useless outputs between the rows.
// A transposed convolution is one such run for each phase of the output, over the taps that reach that phase.

#include "kernels/convolution/methods.hpp"
#include "kernels/convolution/planar_blocks.hpp"
#include "kernels/convolution/planar_tiles.hpp"
#include "kernels/copy.hpp"

#include <array>
#include <cmath>

namespace gyre::kernels {
namespace {

using engine::ceilDiv;
using engine::checkedMultiply;

class PlanarConvolution final : public ConvolutionKernel {
public:
    PlanarConvolution(const ConvolutionShape& shape, int threads)
        : shape_(shape), blocking_(shape), tasks_(tasksFor(planarCycles(shape), threads)) {
        shareAmong(std::min<int64_t>(tasks_, threads));
        const auto& [planes, rows, columns] = blocking_.axes;
        planeFloats_ = checkedMultiply(rows.extent(), columns.extent());
        slotFloats_ = checkedMultiply(planes.extent(), planeFloats_);
        // An odd number of cache lines, so that the channels fall on different sets.
        channelFloats_ = withSlack(checkedMultiply(slotFloats_, planes.slots * rows.slots * columns.slots)) | 16;
        // One more channel has room for the mask of convolveExactly.
        sumsOffset_ = checkedMultiply(channelFloats_, blocking_.groups * shape.groupChannels() + 1);
        if (blocking_.readsInPlace) {
            channelFloats_ = shape.channelStride;
            sumsOffset_ = 0;
        }
        copiedChannels_ = engine::roundUp(ceilDiv(PlanarBlocks::kSmallestFloats, slotFloats_),
                                          shape.channelStride == 1 ? PlanarBlocks::kChannelsPerCacheLine : 1);
        runFloats_ = withSlack(rows.block * columns.extent());
        listTerms();
    }

    std::string name() const override { return "planar"; }
    int64_t scratchFloats() const override {
        return sumsOffset_ +
               std::min(shape_.groupFilters(), PlanarBlocks::kRunFilters) * blocking_.axes[2].period * runFloats_;
    }
    int64_t preparedFloats() const override { return shape_.transposed ? 1 : 0; }
    void prepare(const Panels& weights, float* prepared) const override {
        if (shape_.transposed) *prepared = timesZero(weights.data, shape_.depth() * shape_.filters);
    }

    void run(const float* input, const ConvolutionOperands& operands, float* output, float* scratch,
             engine::ThreadPool& pool) const override {
        // A residual is added to the output afterwards, so the activation has to wait too.
        SplitEpilogue epilogue(operands.epilogue);
        if (epilogue.quick.residual.data) {
            epilogue.rest.residual = epilogue.quick.residual;
            epilogue.rest.activation = operands.epilogue.activation;
            epilogue.quick.activation = {};
            epilogue.hasRest = true;
        }
        const auto& axes = blocking_.axes;
        const std::array counts{shape_.batch, ceilDiv(shape_.groups, blocking_.groups), axes[0].blocks(),
                                axes[1].blocks(), axes[2].blocks()};
        forEachGridPoint(counts, tasks_, pool, [&](const std::array<int64_t, 5>& at, int worker) {
            Block block{.weights = operands.weights.data,
                        .epilogue = epilogue,
                        .image = at[0],
                        .groups = blockOf(at[1], blocking_.groups, shape_.groups),
                        .output = output,
                        .scratch = scratch + worker * scratchFloats(),
                        .isMasked = shape_.transposed && std::isnan(*operands.prepared)};
            for (size_t index = 0; index < axes.size(); ++index) {
                block.positions[index] = blockOf(at[index + 2], axes[index].block, axes[index].positions);
            }
            compute(block, input);
        });
    }

private:
    struct Block {
        const float* weights;
        const SplitEpilogue& epilogue;
        int64_t image;
        IndexRange groups;
        std::array<IndexRange, 3> positions{};
        float* output;
        float* scratch;
        /// Whether the padding must be kept from the weights.
        bool isMasked;
    };

    /// Shrinks the blocks until there are a few for each thread, or as many for each.
    void shareAmong(int64_t threads) {
        const auto isEven = [&] {
            int64_t blocks = shape_.batch * ceilDiv(shape_.groups, blocking_.groups);
            for (const PlanarAxis& axis : blocking_.axes) blocks *= axis.blocks();
            return blocks % threads == 0 || blocks >= 3 * threads;
        };
        while (!isEven() && blocking_.groups > 1) blocking_.groups = ceilDiv(blocking_.groups, 2);
        for (PlanarAxis& axis : blocking_.axes) {
            if (!isEven())
                axis.limitBlock(static_cast<double>(ceilDiv(axis.positions, engine::roundUp(axis.blocks(), threads))));
        }
    }

    void listTerms() {
        const auto& [planes, rows, columns] = blocking_.axes;
        const int64_t taps = shape_.taps();
        const bool byChannel = shape_.hasTransposedWeights;
        const int64_t channelStep = byChannel ? shape_.groupFilters() * taps : shape_.channelStep();
        filterStride_ = byChannel ? taps : shape_.depth();

        std::vector<std::vector<PlanarRun::Term>> phases(
            static_cast<size_t>(planes.period * rows.period * columns.period));
        for (int64_t tap = 0; tap < taps; ++tap) {
            const int64_t line = tap / columns.window.kernel;
            const PlanarAxis::Tap z = planes.tap(line / rows.window.kernel);
            const PlanarAxis::Tap y = rows.tap(line % rows.window.kernel);
            const PlanarAxis::Tap x = columns.tap(tap % columns.window.kernel);
            const int64_t slot = (z.slot * rows.slots + y.slot) * columns.slots + x.slot;
            phases[(z.phase * rows.period + y.phase) * columns.period + x.phase].push_back(
                {slot * slotFloats_ + z.shift * planeFloats_ + y.shift * columns.extent() + x.shift,
                 tap * shape_.tapStep()});
        }
        terms_.reserve(static_cast<size_t>(shape_.depth()));
        phaseStarts_.push_back(0);
        for (const auto& phase : phases) {
            for (int64_t channel = 0; channel < shape_.groupChannels(); ++channel) {
                for (const auto& [source, weight] : phase) {
                    terms_.push_back({channel * channelFloats_ + source, channel * channelStep + weight});
                }
            }
            phaseStarts_.push_back(std::ssize(terms_));
        }
    }

    void compute(const Block& block, const float* input) const {
        const auto& [planes, rows, columns] = blocking_.axes;
        const int64_t groupChannels = shape_.groupChannels();
        const int64_t groupFilters = shape_.groupFilters();
        input += block.image * shape_.batchStride + block.groups.first * groupChannels * shape_.channelStride;
        const float* source = block.scratch;
        if (blocking_.readsInPlace) {
            source = input + block.positions[2].first;
        } else {
            for (int64_t channel = 0, count = block.groups.size() * groupChannels; channel < count;
                 channel += copiedChannels_) {
                copyPlanes(block, input + channel * shape_.channelStride, std::min(copiedChannels_, count - channel),
                           block.scratch + channel * channelFloats_);
            }
        }
        if (block.isMasked) copyPlanes(block, nullptr, 1, block.scratch + sumsOffset_ - channelFloats_);

        PlanarRun run{};
        run.length = (block.positions[1].size() - 1) * columns.extent() + block.positions[2].size();
        run.filterStride = filterStride_;
        run.activation = block.epilogue.quick.activation;
        const IndexRange depths = outputsOf(planes, block.positions[0]);
        for (int64_t group = block.groups.first; group < block.groups.last; ++group) {
            for (int64_t own = 0; own < groupFilters; own += PlanarBlocks::kRunFilters) {
                const int64_t filter = group * groupFilters + own;
                const Epilogue& quick = block.epilogue.quick;
                run.weights = block.weights + group * groupFilters * shape_.depth() + own * filterStride_;
                run.filters = std::min(PlanarBlocks::kRunFilters, groupFilters - own);
                run.scale = quick.scale ? quick.scale + filter : nullptr;
                run.bias = quick.bias ? quick.bias + filter : nullptr;
                for (int64_t z = depths.first, plane = 0, phase = 0; z < depths.last; ++z) {
                    run.source = source + plane * planeFloats_;
                    computePlane(block, run, filter, z, phase);
                    if (++phase < planes.period) continue;
                    phase = 0;
                    ++plane;
                }
            }
            source += groupChannels * channelFloats_;
        }
    }

    static IndexRange outputsOf(const PlanarAxis& axis, IndexRange positions) {
        return {positions.first * axis.period, std::min(positions.last * axis.period, axis.window.output)};
    }

    /// The block's part of plane z of the output, for the run's filters.
    void computePlane(const Block& block, PlanarRun& run, int64_t filter, int64_t z, int64_t planePhase) const {
        const auto& [planes, rows, columns] = blocking_.axes;
        const IndexRange ys = outputsOf(rows, block.positions[1]);
        const IndexRange xs = outputsOf(columns, block.positions[2]);
        const int64_t width = columns.window.output;
        const int64_t pixels = planes.window.output * rows.window.output * width;
        const int64_t offset =
            (block.image * shape_.filters + filter) * pixels + (z * rows.window.output + ys.first) * width + xs.first;
        const bool isOneRun = xs.size() == width || ys.size() == 1;
        const bool storesDirectly =
            rows.period * columns.period == 1 && isOneRun && (ys.size() == 1 || columns.extent() == width);

        float* const sums = block.scratch + sumsOffset_;
        for (int64_t rowPhase = 0; rowPhase < std::min(rows.period, ys.size()); ++rowPhase) {
            const int64_t* const starts = &phaseStarts_[(planePhase * rows.period + rowPhase) * columns.period];
            for (int64_t phase = 0; phase < columns.period; ++phase) {
                run.terms = {terms_.data() + starts[phase], terms_.data() + starts[phase + 1]};
                run.result = storesDirectly ? Result{block.output + offset, pixels}
                                            : Result{sums + phase * runFloats_, columns.period * runFloats_};
                block.isMasked ? convolveExactly(run, block.scratch) : convolveRun(run);
            }
            if (storesDirectly) break;
            interleaveRows({run.filters, rows.period == 1 ? ys.size() : ceilDiv(ys.size() - rowPhase, rows.period),
                            xs.size(), sums, columns.period * runFloats_, columns.extent(),
                            block.output + offset + rowPhase * width, pixels, rows.period * width},
                           columns.period, runFloats_);
        }

        // To the epilogue, consecutive outputs of one filter are a matrix of one column.
        for (int64_t own = 0; block.epilogue.hasRest && own < run.filters; ++own) {
            Epilogue rest = block.epilogue.rest.from(0, filter + own);
            for (int64_t row = 0; row < (isOneRun ? 1 : ys.size()); ++row) {
                const int64_t first = offset + own * pixels + row * width;
                if (rest.residual.data) rest.residual = {block.epilogue.rest.residual.data + first, 1};
                applyEpilogue(rest, {block.output + first, 1}, {block.output + first, 1},
                              (isOneRun ? ys.size() : 1) * xs.size(), 1);
            }
        }
    }

    /// A transposed convolution has no padding, so the zeros around the planes must not meet a weight that isn't
    /// finite. This leaves out the terms at which the mask, which follows the channels in `scratch`, is 0.
    void convolveExactly(const PlanarRun& run, const float* scratch) const {
        const float* const mask = scratch + sumsOffset_ - channelFloats_ + (run.source - scratch) % channelFloats_;
        for (int64_t filter = 0; filter < run.filters; ++filter) {
            const Result sums{run.result.from(filter, 0).data, 1};
            std::fill_n(sums.data, run.length, 0.0f);
            for (const auto& [source, weight] : run.terms) {
                const float* const isInside = mask + source % channelFloats_;
                const float factor = run.weights[filter * run.filterStride + weight];
                for (int64_t x = 0; x < run.length; ++x) {
                    if (isInside[x] != 0) sums.data[x] += factor * run.source[source + x];
                }
            }
            const Epilogue epilogue{.scale = run.scale, .bias = run.bias, .activation = run.activation};
            applyEpilogue(epilogue.from(0, filter), {sums.data, 1}, sums, run.length, 1);
        }
    }

    /// Without an input, it writes ones where the inputs would go.
    void copyPlanes(const Block& block, const float* input, int64_t channels, float* target) const {
        const auto& [planes, rows, columns] = blocking_.axes;
        const auto& [zs, ys, xs] = block.positions;
        const auto readsPadding = [](const PlanarAxis& axis, IndexRange some) {
            return axis.inputAt(0, some.first) < 0 || axis.origin + (some.last - 1) * axis.stride +
                                                              (axis.transposed ? axis.halo : axis.window.span() - 1) >=
                                                          axis.window.input;
        };
        if (!input || readsPadding(planes, zs) || readsPadding(rows, ys) || readsPadding(columns, xs)) {
            std::fill_n(target, channels * channelFloats_, 0.0f);
        }
        for (int64_t line = 0; line < planes.slots * rows.slots; ++line) {
            const IndexRange z = planes.inside(line / rows.slots, zs);
            const IndexRange y = rows.inside(line % rows.slots, ys);
            for (int64_t slot = 0; slot < columns.slots; ++slot, target += slotFloats_) {
                const IndexRange x = columns.inside(slot, xs);
                if (z.size() == 0 || y.size() == 0 || x.size() == 0) continue;
                const int64_t offset = planes.inputAt(line / rows.slots, zs.first + z.first) * planes.inputStride +
                                       rows.inputAt(line % rows.slots, ys.first + y.first) * rows.inputStride +
                                       columns.inputAt(slot, xs.first + x.first) * columns.inputStride;
                copySlot(input ? input + offset : nullptr, {channels, z.size(), y.size(), x.size()},
                         target + z.first * planeFloats_ + y.first * columns.extent() + x.first);
            }
        }
    }

    /// `sizes` are the channels, planes, rows and columns.
    void copySlot(const float* source, const std::array<int64_t, 4>& sizes, float* target) const {
        const auto stepOf = [&](size_t index) {
            return sizes[index + 1] > 1 ? blocking_.axes[index].stride * blocking_.axes[index].inputStride : 1;
        };
        const int64_t pitch = blocking_.axes[2].extent();
        if (!source || (shape_.channelStride == 1 && sizes[0] >= PlanarBlocks::kFewestTransposedChannels)) {
            constexpr float kOne = 1;
            const StridedCopy copy(sizeof(float), Shape(sizes.begin(), sizes.end()),
                                   source ? Shape{1, stepOf(0), stepOf(1), stepOf(2)} : Shape{0, 0, 0, 0},
                                   {channelFloats_, planeFloats_, pitch, 1});
            return copy.run(source ? source : &kOne, target);
        }
        const bool isOneRow = sizes[3] == pitch && stepOf(1) == pitch * stepOf(2);
        for (int64_t plane = 0; plane < sizes[1]; ++plane) {
            gatherRows(
                {sizes[0], isOneRow ? 1 : sizes[2], isOneRow ? sizes[2] * pitch : sizes[3], source + plane * stepOf(0),
                 shape_.channelStride, stepOf(1), target + plane * planeFloats_, channelFloats_, pitch},
                stepOf(2));
        }
    }

    ConvolutionShape shape_;
    PlanarBlocks blocking_;
    int64_t tasks_;
    /// A channel is [slots, planes, rows, columns].
    int64_t planeFloats_;
    int64_t slotFloats_;
    int64_t channelFloats_;
    int64_t sumsOffset_;
    int64_t runFloats_;
    /// So many channels are cleared and then filled while they are in the first cache.
    int64_t copiedChannels_;
    int64_t filterStride_ = 0;
    /// Phase p of the output sums the terms from phaseStarts_[p] to phaseStarts_[p + 1].
    std::vector<PlanarRun::Term> terms_;
    std::vector<int64_t> phaseStarts_;
};

}  // namespace

KernelPtr makePlanar(const ConvolutionShape& shape, const ConvolutionOptions& options) {
    return std::make_shared<PlanarConvolution>(shape, options.threads);
}

}  // namespace gyre::kernels
