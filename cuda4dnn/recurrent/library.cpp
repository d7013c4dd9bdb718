#include "cuda4dnn/recurrent/library.hpp"

#include "core/capture_gate.hpp"
#include "cuda4dnn/nodes/paths_taken.hpp"
#include "cuda4dnn/runtime/dnn_rnn.hpp"
#include "cuda4dnn/runtime/timing.hpp"

#include <algorithm>
#include <bit>
#include <cmath>

namespace gyre::cuda4dnn::recurrent {
namespace {

using engine::TensorView;

/// How far the two may differ: by rounding, which float16 operands make coarser.
constexpr float kFloatTolerance = 1e-4F;
constexpr float kHalfTolerance = 1e-2F;
/// cuDNN must win by more than the noise of one timing.
constexpr float kWinningShare = 0.95F;

std::optional<DnnRnn::Mode> modeOf(const Work& work) {
    const Cell& cell = work.cell;
    const Cell::Activations& activations = cell.activations[0];
    if (!std::isinf(cell.clip) || !std::isinf(cell.cellClip) || cell.forgetBias != 0 || cell.inputForget ||
        work.peepholes.position != Work::kNone || cell.activations[work.directions - 1] != activations) {
        return std::nullopt;
    }
    if (cell.kind == Cell::Kind::Rnn && activations.candidate.kind == engine::Activation::Kind::Relu) {
        return DnnRnn::Mode::Relu;
    }
    if (activations != Cell::Activations{}) return std::nullopt;
    if (cell.kind == Cell::Kind::Gru && cell.linearBeforeReset) return DnnRnn::Mode::Gru;
    if (cell.kind == Cell::Kind::Lstm) return DnnRnn::Mode::Lstm;
    return cell.kind == Cell::Kind::Rnn ? std::optional(DnnRnn::Mode::Tanh) : std::nullopt;
}

/// cuDNN takes constant weights, full lengths, X and Y as dense [steps, batch, features], and states as dense
/// [directions, batch, units].
bool suitsLibrary(const Work& work, const Site& site) {
    const auto lies = [&](const Work::Layout& layout, int64_t steps, int64_t sample, int64_t direction) {
        return (steps == 1 || layout.step == work.batch * sample) && (work.batch == 1 || layout.sample == sample) &&
               (work.directions == 1 || layout.direction == direction) && layout.feature == 1;
    };
    const auto isConstant = [&](const Work::Gates& gates) {
        return gates.position == Work::kNone || site.in.isKnown(gates.position);
    };
    return work.steps * work.batch != 0 && !work.reverses && !work.sumsDirections && work.lengths == Work::kNone &&
           isConstant(work.input) && isConstant(work.recurrent) && isConstant(work.inputBias) &&
           site.in[work.x.position].type == DataType::Float32 && work.everyH.position != Work::kNone &&
           work.everyC.position == Work::kNone && lies(work.x.layout, work.steps, work.input.depth, 0) &&
           lies(work.everyH.layout, work.steps, work.directions * work.units, work.units) &&
           lies(work.states, 1, work.units, work.batch * work.units);
}

/// All of a layer's weights where cuDNN wants them.
struct LibraryWeights final : engine::PackedWeight {
    size_t byteSize() const override { return bytes; }

    std::shared_ptr<void> space;
    size_t bytes = 0;
    /// It is cached with R, under the addresses of these forms of W and B. While it lives, no others can take those.
    std::shared_ptr<const void> others[2];
};

/// Nothing if cuDNN doesn't say where they go.
std::shared_ptr<void> packForLibrary(const DnnRnn& rnn, const Work& work, std::span<const Tensor> plain,
                                     CudaQueue& queue) {
    const std::shared_ptr<void> space = queue.device().allocate(rnn.weightBytes());
    check(cudaMemsetAsync(space.get(), 0, rnn.weightBytes(), queue.stream()), "clearing weights");
    const std::pair<const Work::Gates&, DnnRnn::Part> parts[] = {{work.input, DnnRnn::Part::Input},
                                                                 {work.recurrent, DnnRnn::Part::Recurrent},
                                                                 {work.inputBias, DnnRnn::Part::InputBias},
                                                                 {work.recurrentBias, DnnRnn::Part::RecurrentBias}};
    for (const auto& [gates, part] : parts) {
        if (gates.position == Work::kNone) continue;
        PackKernel kernel{.layout = gates,
                          .directions = static_cast<int>(work.directions),
                          .units = static_cast<int>(work.units),
                          .target = {space.get()},
                          .rowStride = static_cast<int>(gates.depth)};
        for (int direction = 0; direction < work.directions; ++direction) {
            for (int gate = 0; gate < gates.gates; ++gate) {
                // cuDNN's GRU has the reset gate first.
                const int number = work.cell.kind == Cell::Kind::Gru && gate < 2 ? 1 - gate : gate;
                const std::optional<int> first = rnn.offsetOf(queue.dnn(), space.get(), part, direction, number);
                if (!first) return nullptr;
                kernel.firsts[direction][gate] = *first;
            }
        }
        packConstant(kernel, plain[gates.position], queue);
    }
    return space;
}

/// What cuDNN can't take on the day, as for its alignment, goes to gyre's own node.
class LibraryNode final : public CudaNode {
public:
    LibraryNode(std::shared_ptr<RecurrentNode> own, const Work& work, DnnRnn rnn, std::shared_ptr<void> weights)
        : own_(std::move(own)), work_(work), rnn_(std::move(rnn)), weights_(std::move(weights)) {}

    const std::shared_ptr<void>& weights() const { return weights_; }
    size_t weightBytes() const { return rnn_.weightBytes(); }
    void share(std::shared_ptr<void> weights) { weights_ = std::move(weights); }

    std::string kernelName() const override {
        return taken_.describe(Path::Library, [&](Path path) -> std::string {
            if (path == Path::Own) return own_->kernelName();
            return rnn_.isPersistent() ? "cuDNN, persistent" : "cuDNN";
        });
    }
    size_t workspaceBytes() const override { return std::max(own_->workspaceBytes(), rnn_.workspaceBytes()); }
    bool reads(size_t input) const override { return own_->reads(input); }

    bool runLibrary(const NodeArgs& args, CudaQueue& queue) const {
        return rnn_.run(queue.dnn(), {.x = args.in[work_.x.position].data,
                                      .initialH = args.in[work_.initialH].data,
                                      .initialC = args.in[work_.initialC].data,
                                      .y = args.out[work_.everyH.position].data,
                                      .finalH = args.out[work_.finalH].data,
                                      .finalC = args.out[work_.finalC].data,
                                      .weights = weights_.get(),
                                      .workspace = args.workspace});
    }

private:
    enum class Path { Library, Own };

    void enqueue(const NodeArgs& args, CudaQueue& queue) override {
        const bool isTaken = runLibrary(args, queue);
        if (!isTaken) own_->forward(args);
        taken_.add(isTaken ? Path::Library : Path::Own);
    }

    std::shared_ptr<RecurrentNode> own_;
    Work work_;
    DnnRnn rnn_;
    std::shared_ptr<void> weights_;
    PathsTaken<Path> taken_;
};

/// Runs nodes on tensors of the layer's shapes, with inputs that are random but the same each time.
class Trial {
public:
    Trial(const RecurrentNode& own, const Site& site, CudaQueue& queue)
        : queue_(queue),
          context_{.settings = &site.in.settings()},
          inputs_(site.in.begin(), site.in.end()),
          outputs_(site.out.begin(), site.out.end()),
          in_(inputs_, context_),
          out_(outputs_) {
        uint32_t seed = 1;
        for (size_t input = 0; input < inputs_.size(); ++input) {
            if (!inputs_[input].present() || !own.reads(input)) continue;
            std::vector<float> values(static_cast<size_t>(inputs_[input].total()));
            for (float& value : values) value = static_cast<float>(seed = seed * 1664525 + 1013904223) * 0x1p-31F - 1;
            inputs_[input].data = keep(queue.device().upload(values.data(), inputs_[input].byteSize()));
        }
        for (TensorView& output : outputs_) {
            if (output.present()) output.data = keep(queue.device().allocate(output.byteSize()));
        }
    }
    Trial(const Trial&) = delete;
    Trial& operator=(const Trial&) = delete;
    ~Trial() { cudaStreamSynchronize(queue_.stream()); }

    /// For that node. The outputs are NaN until it writes them.
    NodeArgs prepare(const engine::BackendNode& node) {
        queue_.synchronize();
        workspace_.reset();
        workspace_ = queue_.device().allocate(node.workspaceBytes());
        for (const TensorView& output : outputs_) {
            if (output.present())
                check(cudaMemsetAsync(output.data, 0xff, output.byteSize(), queue_.stream()), "timing");
        }
        return {in_, out_, {}, workspace_.get(), nullptr, queue_};
    }

    /// All the outputs, one after another.
    std::vector<float> results() const {
        std::vector<float> values;
        for (const TensorView& output : outputs_) {
            if (!output.present()) continue;
            const size_t first = values.size();
            values.resize(first + static_cast<size_t>(output.total()));
            check(cudaMemcpyAsync(&values[first], output.data, output.byteSize(), cudaMemcpyDeviceToHost,
                                  queue_.stream()),
                  "timing");
            queue_.synchronize();
        }
        return values;
    }

private:
    void* keep(std::shared_ptr<void> block) { return blocks_.emplace_back(std::move(block)).get(); }

    CudaQueue& queue_;
    engine::LayerContext context_;
    std::vector<TensorView> inputs_;
    std::vector<TensorView> outputs_;
    Inputs in_;
    Outputs out_;
    std::vector<std::shared_ptr<void>> blocks_;
    std::shared_ptr<void> workspace_;
};

/// Which of cuDNN's algorithms won, if any.
using Verdict = std::optional<DnnRnn::Algorithm>;
using Key = std::array<int64_t, 8>;

/// Layers with the same key share a verdict.
Key keyOf(const CudaDevice& device, const DnnRnn::Form& form) {
    return {device.number(), static_cast<int64_t>(form.mode),
            form.half,       form.directions,
            form.inputSize,  form.units,
            form.batch,      static_cast<int64_t>(std::bit_width(static_cast<unsigned>(form.steps)))};
}

/// The algorithms against gyre's own node.
class Contest {
public:
    Contest(const std::shared_ptr<RecurrentNode>& own, const Work& work, const Site& site, const DnnRnn::Form& form)
        : own_(own), work_(work), site_(site), form_(form), plain_(site.in.size()) {
        // Fetched here, since a weight's lock must not be taken while the trial queue is held.
        for (const size_t input : {work.input.position, work.recurrent.position, work.inputBias.position}) {
            if (input != Work::kNone) plain_[input] = site.in[input].weight->plain();
        }
    }

    /// Without `times`, the first algorithm that is right wins.
    void enter(DnnRnn::Algorithm algorithm, bool times, CudaQueue& queue) {
        std::optional<DnnRnn> rnn = DnnRnn::describe(queue.dnn(), form_, algorithm);
        if (!rnn) return;
        wasHeld_ = true;
        const std::shared_ptr<void> weights = packForLibrary(*rnn, work_, plain_, queue);
        if (!weights) return;
        const auto rival = std::make_shared<LibraryNode>(own_, work_, std::move(*rnn), weights);

        Trial trial(*own_, site_, queue);
        const NodeArgs args = trial.prepare(*rival);
        if (!rival->runLibrary(args, queue)) return;
        const std::vector<float> results = trial.results();
        const std::optional<float> time =
            times ? stopwatch_.milliseconds(queue, [&] { return rival->runLibrary(args, queue); }) : 0.0F;
        if (!time) return;
        if (expected_.empty()) runOwn(trial, times, queue);
        if (*time >= timeToBeat_ || !isExpected(results) || !keepsNaN(*rival, trial, queue)) return;
        timeToBeat_ = *time;
        winner_ = rival;
        verdict_ = algorithm;
    }

    bool wasHeld() const { return wasHeld_; }
    Verdict verdict() const { return verdict_; }
    const Stopwatch& stopwatch() const { return stopwatch_; }

    /// With the weights that other plans have, if they do.
    NodePtr winner() const {
        if (!winner_) return own_;
        const std::shared_ptr<const void> w = own_->inputWeights().constant(), b = own_->inputBias().constant();
        const engine::WeightFormat format{
            "cuDNN's recurrent weights",
            {static_cast<int64_t>(*verdict_), static_cast<int64_t>(form_.mode), form_.half, form_.directions,
             work_.recurrent.unitStride, reinterpret_cast<intptr_t>(w.get()), reinterpret_cast<intptr_t>(b.get())},
            &site_.device};
        const auto shared = site_.in[work_.recurrent.position].weight->derived<LibraryWeights>(format, [&] {
            const auto weights = std::make_shared<LibraryWeights>();
            weights->space = winner_->weights();
            weights->bytes = winner_->weightBytes();
            weights->others[0] = w;
            weights->others[1] = b;
            return weights;
        });
        winner_->share(shared->space);
        return winner_;
    }

private:
    void runOwn(Trial& trial, bool times, CudaQueue& queue) {
        const NodeArgs args = trial.prepare(*own_);
        own_->forward(args);
        expected_ = trial.results();
        if (!times) return;
        const std::optional<float> time = stopwatch_.milliseconds(queue, [&] {
            own_->forward(args);
            return true;
        });
        if (time) timeToBeat_ = *time * kWinningShare;
    }

    /// A Relu that is a maximum would turn NaN into 0. This overwrites the trial's X.
    bool keepsNaN(const LibraryNode& rival, Trial& trial, CudaQueue& queue) const {
        const NodeArgs args = trial.prepare(rival);
        const TensorView& x = args.in[work_.x.position];
        check(cudaMemsetAsync(x.data, 0xff, x.byteSize(), queue.stream()), "timing");
        return rival.runLibrary(args, queue) &&
               std::ranges::all_of(trial.results(), [](float y) { return std::isnan(y); });
    }

    /// NaN never passes.
    bool isExpected(const std::vector<float>& results) const {
        const float tolerance = form_.half ? kHalfTolerance : kFloatTolerance;
        return std::equal(results.begin(), results.end(), expected_.begin(), [&](float result, float expected) {
            return std::abs(result - expected) <= tolerance * (1 + std::abs(expected));
        });
    }

    std::shared_ptr<RecurrentNode> own_;
    const Work& work_;
    const Site& site_;
    DnnRnn::Form form_;
    /// By position.
    std::vector<Tensor> plain_;

    bool wasHeld_ = false;
    std::vector<float> expected_;
    float timeToBeat_ = INFINITY;
    std::shared_ptr<LibraryNode> winner_;
    Verdict verdict_;
    Stopwatch stopwatch_;
};

}  // namespace

NodePtr quickerOfLibraryAnd(const std::shared_ptr<RecurrentNode>& own, const Work& work, const Site& site) {
    // Where R fits in a block or a cluster, a trial kernel of this design beat cuDNN by 1.5 to 3.7 times on an H200.
    // So small layers are spared the trial.
    const std::optional<Team>& team = own->schedule().team;
    const std::optional<DnnRnn::Mode> mode = modeOf(work);
    if ((team && team->exchange != Exchange::Grid) || !mode || !suitsLibrary(work, site) || tuning() == Tuning::Off)
        return own;

    // Never destroyed, since a Net may plan at exit.
    static auto& verdicts = *new Winners<Key, Verdict>;
    const DnnRnn::Form form{.mode = *mode,
                            .steps = static_cast<int>(work.steps),
                            .batch = static_cast<int>(work.batch),
                            .inputSize = static_cast<int>(work.input.depth),
                            .units = static_cast<int>(work.units),
                            .directions = static_cast<int>(work.directions),
                            .half = site.operandType() == DataType::Float16};
    const Key key = keyOf(site.device, form);
    const bool isTuned = tuning() == Tuning::Timed;
    const std::optional<Verdict> known = isTuned ? verdicts.find(key) : std::nullopt;
    const bool times = isTuned && !known;
    if ((known && !*known) || (times && !engine::capturesAreAllowed())) return own;

    Contest contest(own, work, site, form);
    try {
        site.device.withTrialQueue([&](CudaQueue& queue) {
            for (const DnnRnn::Algorithm algorithm : {DnnRnn::Algorithm::Standard, DnnRnn::Algorithm::Persistent}) {
                if (!known || **known == algorithm) contest.enter(algorithm, times, queue);
            }
        });
    } catch (...) {
        // The trial's memory is more than the layer needs. Any worse fault will show again when the layer runs.
        engine::caughtFault();
        return own;
    }
    if (times && contest.wasHeld()) verdicts.add(key, contest.verdict(), contest.stopwatch());
    return contest.winner();
}

}  // namespace gyre::cuda4dnn::recurrent
