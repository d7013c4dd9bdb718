#include "runtime/stream/decoder.hpp"

#include <algorithm>
#include <bit>
#include <cstring>

namespace gyre::engine {
namespace {

/// The walks for this many shapes of the frames are kept. Each is a few hundred bytes.
constexpr size_t kWalksKept = 64;

std::shared_ptr<const Program> programOf(Model&& edited, const Registry& registry) {
    const auto model = std::make_shared<const Model>(std::move(edited));
    return std::make_shared<const Program>(model, model->graph, registry);
}

/// Whether the layers can work with this result of the prologue, in a step that ends with so many keys.
bool suits(const Tensor& result, Handover kind, int64_t keys) {
    const Shape& shape = result.shape();
    if (kind == Handover::Mask) return !shape.empty() && shape[shape.size() - 1] == keys;
    return kind == Handover::Plain ||
           std::ranges::count(std::span(result.data<int64_t>(), result.total()), keys - 1) == result.total();
}

}  // namespace

std::unique_ptr<const Decoder> Decoder::of(std::shared_ptr<const Program> whole, std::span<const PairedPorts> pairs,
                                           std::span<const ValueFacts> inputs, const ModelFacts& facts,
                                           const Compiler& compiler) {
    NodeEvaluator evaluate = compiler.evaluator();
    std::optional<SplitDecoder> split =
        splitDecoder(*whole->model, pairs, inputs, facts, compiler.registry(), evaluate);
    if (!split) return nullptr;
    return std::make_unique<const Decoder>(
        Decoder{std::move(split->caches), std::move(split->growingAxes), std::move(split->measured),
                std::move(split->handovers), std::move(split->groupKeys),
                programOf(std::move(split->prologue), compiler.registry()),
                programOf(std::move(split->layers), compiler.registry()), std::move(whole), std::move(evaluate)});
}

int64_t capacityFor(int64_t steps) {
    // Below this, the plans would cost more than the memory that they save.
    constexpr uint64_t kLeastCapacity = 64;
    return static_cast<int64_t>(std::bit_ceil(std::max(static_cast<uint64_t>(steps), kLeastCapacity)));
}

Tensor resizedCache(const Tensor& cache, int64_t steps, DataType type, int64_t room, size_t memoryLimit) {
    const Shape& shape = cache.shape();
    const TensorSpec spec(type, {shape[0], shape[1], room, shape[3]});
    checkMemory(spec.byteSize(), memoryLimit);
    Tensor resized = TensorStorage::uninitialized(type, spec.shape);
    for (int64_t head = 0; head < shape[0] * shape[1] && steps * shape[3] > 0; ++head) {
        const auto* source = static_cast<const std::byte*>(cache.data()) +
                             head * shape[kCacheStepAxis] * shape[3] * sizeOf(cache.type());
        auto* target = static_cast<std::byte*>(resized.data()) + head * room * shape[3] * sizeOf(type);
        convertElements(source, cache.type(), target, type, steps * shape[3]);
    }
    return resized;
}

DecoderRunner::DecoderRunner(const Decoder& decoder, const PlanOptions& options, const std::shared_ptr<Arena>& arena)
    : decoder_(decoder),
      memoryLimit_(options.settings.memoryLimit),
      prologue_(decoder.prologue, options, arena),
      layers_(decoder.layers, options, arena),
      prologueInputs_(decoder.prologue->inputs.size()),
      prologueResults_(decoder.prologue->outputs.size()),
      masks_(prologueResults_.size()),
      layerInputs_(decoder.layers->inputs.size()),
      layerResults_(decoder.layers->outputs.size()) {}

DecoderRunner::Sizes DecoderRunner::walk(std::span<const TensorView> inputs) const {
    std::vector<ValueFacts> specs;
    for (const TensorView& input : inputs) specs.push_back({input});
    const Model& model = *decoder_.whole->model;
    const ModelFacts facts = walkShapes(model, specs, decoder_.evaluate, ForeignCode::Skipped);
    Sizes sizes{key_};
    if (!facts.failure.empty()) return sizes;
    for (const ValueId value : decoder_.measured) {
        if (!sizes.measured.emplace_back(facts.spec(value)).present()) return sizes;
    }
    const auto totalOf = [&](const PairedPorts& cache) {
        const Shape& shape = facts.shape(model.graph.outputs[cache.output].value);
        return shape.size() == 4 ? shape[kCacheStepAxis] : -1;
    };
    const int64_t past = *past_.data<int64_t>();
    const int64_t total = totalOf(decoder_.caches[0]);
    const auto growsAlike = [&](const PairedPorts& cache) {
        return inputs[cache.input].shape[kCacheStepAxis] == past && totalOf(cache) == total;
    };
    const auto fillsGrowth = [&](ValueId keys) {
        return facts.shape(keys).size() == 3 && facts.shape(keys)[1] == total - past;
    };
    if (total > past && std::ranges::all_of(decoder_.caches, growsAlike) &&
        std::ranges::all_of(decoder_.groupKeys, fillsGrowth)) {
        sizes.added = total - past;
    }
    return sizes;
}

const DecoderRunner::Sizes& DecoderRunner::sizesFor(std::span<const TensorView> inputs) {
    key_.clear();
    for (size_t k = 0; k < inputs.size(); ++k) {
        key_.insert(key_.end(), {static_cast<int64_t>(inputs[k].type), static_cast<int64_t>(inputs[k].rank())});
        for (size_t axis = 0; axis < inputs[k].rank(); ++axis) {
            key_.push_back(inputs[k].shape[axis] - (axis == decoder_.growingAxes[k] ? *past_.data<int64_t>() : 0));
        }
    }
    if (const auto known = std::ranges::find(knownSizes_, key_, &Sizes::key); known != knownSizes_.end()) return *known;
    if (knownSizes_.size() == kWalksKept) knownSizes_.clear();
    return knownSizes_.emplace_back(walk(inputs));
}

std::optional<int64_t> DecoderRunner::begin(std::span<const TensorView> inputs, ThreadPool& pool) {
    const int64_t past = *past_.data<int64_t>() = inputs[decoder_.caches[0].input].shape[kCacheStepAxis];
    sizes_ = &sizesFor(inputs);
    if (!sizes_->added || prologueResults_.empty()) return sizes_->added;

    std::ranges::copy(inputs, prologueInputs_.begin());
    for (size_t k = 0; k < sizes_->measured.size(); ++k)
        prologueInputs_[inputs.size() + k] = {sizes_->measured[k], nullptr};
    try {
        prologue_.run(prologueInputs_, prologueResults_, pool);
    } catch (...) {
        // The whole model will show whether the fault is the caller's, and report it in the model's own terms.
        if (caughtFault().fault == Fault::Input) return std::nullopt;
        throw;
    }
    for (size_t k = 0; k < prologueResults_.size(); ++k) {
        if (!suits(prologueResults_[k], decoder_.handovers[k], past + *sizes_->added)) return std::nullopt;
    }
    return sizes_->added;
}

/// A mask with its rows as long as the caches' room. What lies past the keys has no effect.
const Tensor& DecoderRunner::padded(size_t result, int64_t capacity) {
    const Tensor& mask = prologueResults_[result];
    Shape shape = mask.shape();
    const size_t keyBytes = std::exchange(shape[shape.size() - 1], capacity) * sizeOf(mask.type());
    const size_t rowBytes = capacity * sizeOf(mask.type());
    Tensor& wide = masks_[result];
    if (wide.type() != mask.type() || wide.shape() != shape) {
        checkMemory(TensorSpec(mask.type(), shape).byteSize(), memoryLimit_);
        wide = Tensor(mask.type(), shape);
    }
    for (size_t row = 0; row < wide.byteSize() / rowBytes; ++row) {
        std::memcpy(static_cast<std::byte*>(wide.data()) + row * rowBytes,
                    static_cast<const std::byte*>(mask.data()) + row * keyBytes, keyBytes);
    }
    return wide;
}

bool DecoderRunner::finish(std::span<const TensorView> inputs, std::span<const Tensor* const> rooms,
                           std::span<Tensor> results, ThreadPool& pool) {
    auto next = std::ranges::copy(inputs, layerInputs_.begin()).out;
    for (size_t k = 0; k < rooms.size(); ++k) layerInputs_[decoder_.caches[k].input] = TensorView(*rooms[k]);
    *next++ = TensorView(past_);
    for (size_t k = 0; k < prologueResults_.size(); ++k) {
        *next++ = TensorView(decoder_.handovers[k] == Handover::Mask ? padded(k, rooms[0]->shape()[kCacheStepAxis])
                                                                     : prologueResults_[k]);
    }
    std::swap_ranges(results.begin(), results.end(), layerResults_.begin());
    try {
        layers_.run(layerInputs_, layerResults_, pool);
    } catch (...) {
        std::swap_ranges(results.begin(), results.end(), layerResults_.begin());
        throw;
    }
    std::swap_ranges(results.begin(), results.end(), layerResults_.begin());

    // The walk was for another length of the caches, so the run must bear out the shapes that the prologue was given.
    return std::ranges::equal(sizes_->measured, std::span(layerResults_).subspan(results.size()),
                              [](const TensorSpec& assumed, const Tensor& found) {
                                  return std::ranges::equal(assumed.shape,
                                                            std::span(found.data<int64_t>(), found.total()));
                              });
}

}  // namespace gyre::engine
