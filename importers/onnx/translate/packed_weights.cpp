#include "importer/translate/packed_weights.hpp"

#include "importer/byte_source.hpp"

#include <algorithm>
#include <bit>
#include <map>
#include <numeric>

namespace gyre::engine {
namespace {

/// The sizes of block that com.microsoft's operators take are the powers of two from the first of these on. A larger
/// block than the second would save under a tenth of the memory, and pad more.
constexpr int64_t kSmallestBlock = 16;
constexpr int64_t kLargestBlock = 128;

/// A 4-bit matrix with its scales and zero points, as DequantizeLinear reads them.
struct QuantizedMatrix {
    ValueId codes;
    ValueId scales;
    ValueId zeros;
    /// Along each axis, the number of elements that share a scale.
    std::array<int64_t, 2> shared;
    DataType resultType;
    /// The value in question is the transpose of the stored matrix.
    bool isTransposed = false;
};

/// The same in com.microsoft's form: rows of unsigned codes, with a scale and a zero point for each block of a row.
struct BlockedRows {
    int64_t rows;
    int64_t length;
    int64_t block;
    ValueId codes = kNoValue;
    ValueId scales = kNoValue;
    /// kNoValue if they are all 8.
    ValueId zeros = kNoValue;
};

enum class Use { Product, Lookup };

int64_t intAttribute(const Node& node, std::string_view name, int64_t fallback) {
    const auto* value = findAttribute<int64_t>(node.attributes, name);
    return value != nullptr ? *value : fallback;
}

float floatAttribute(const Node& node, std::string_view name) {
    const auto* value = findAttribute<float>(node.attributes, name);
    return value != nullptr ? *value : 1;
}

/// Adding 8 makes a signed code unsigned, and cancels against the same shift of the zero point.
int signFlip(const PackedConstant& constant) { return constant.type->kind == NarrowType::Kind::Signed ? 8 : 0; }

void putCode(uint8_t* row, int64_t index, int code) { row[index / 2] |= static_cast<uint8_t>(code << (index % 2 * 4)); }

/// Bytes of that shape, whose last axis holds `length` unsigned codes. `strides` lead through `stored` from row to row,
/// and along a row.
Tensor packRows(const Tensor& stored, int flip, int64_t length, std::array<int64_t, 2> strides, const Shape& shape) {
    const auto* source = stored.data<uint8_t>();
    Tensor packed(DataType::UInt8, shape);
    auto* target = packed.data<uint8_t>();
    const int64_t rowBytes = shape[shape.size() - 1];
    const int64_t rows = packed.total() / rowBytes;
    // A transposition reads a band of the stored rows at a time, which stays in the cache.
    const int64_t band = strides[1] == 1 ? length : 128;
    for (int64_t first = 0; first < length; first += band) {
        const int64_t last = std::min(first + band, length);
        for (int64_t row = 0; row < rows; ++row) {
            for (int64_t k = first; k < last; ++k) {
                putCode(target + row * rowBytes, k, codeAt(source, 4, row * strides[0] + k * strides[1]) ^ flip);
            }
        }
    }
    return packed;
}

class Settler {
public:
    Settler(const ImportContext& context, const PackedConstants& constants)
        : context_(context), model_(context.model), constants_(constants), readers_(model_.values.size()) {}

    void run() {
        countReaders(model_.graph);
        rewrite(model_.graph);
        dropUnread(model_.graph);
        refreshCaptures(model_.graph);
        // The calls of a function share its constants.
        std::map<WeightPtr, WeightPtr> widened;
        for (const auto& [value, packed] : constants_) {
            WeightPtr& constant = model_.values[value].constant;
            if (constant == nullptr) continue;
            WeightPtr& wide = widened[constant];
            if (wide == nullptr) wide = makeWeight(widen(*packed.type, constant->plain(), packed.shape));
            constant = wide;
        }
    }

private:
    void countReaders(const Graph& graph) {
        for (const Node& node : graph.nodes) {
            for (const ValueId input : node.inputs) {
                if (input != kNoValue) ++readers_[input];
            }
            for (const Graph& subgraph : node.subgraphs) countReaders(subgraph);
        }
        for (const Port& output : graph.outputs) ++readers_[output.value];
    }

    /// Frees the file's bytes as soon as their last reader is rewritten, so that a load doesn't hold the weights twice.
    void release(ValueId value) {
        if (value == kNoValue || --readers_[value] > 0) return;
        if (const auto found = sources_.find(value); found != sources_.end()) {
            for (const ValueId input : found->second) release(input);
        } else if (!context_.settable.contains(value)) {
            model_.values[value].constant = nullptr;
        }
    }

    void dropUnread(Graph& graph) {
        for (Node& node : graph.nodes) {
            for (Graph& subgraph : node.subgraphs) dropUnread(subgraph);
        }
        std::erase_if(graph.nodes, [&](const Node& node) {
            return node.outputs.size() == 1 && sources_.contains(node.outputs[0]) && readers_[node.outputs[0]] == 0;
        });
    }

    void rewrite(Graph& graph) {
        for (Node& node : std::exchange(graph.nodes, {})) {
            for (Graph& subgraph : node.subgraphs) rewrite(subgraph);
            try {
                Expansion expansion(context_, node.name);
                const ValueId result = replacement(node, expansion);
                if (result == kNoValue) {
                    noteMatrix(node);
                    graph.nodes.push_back(std::move(node));
                    continue;
                }
                expansion.bind(node.outputs[0], result);
                expansion.appendTo(graph);
            } catch (...) {
                rethrowAt(describe(node), Fault::Model);
            }
        }
    }

    void noteMatrix(const Node& node) {
        std::optional<QuantizedMatrix> matrix;
        if (node.op->info.name == "DequantizeLinear") {
            matrix = describeMatrix(node.input(0), node.input(1), node.input(2), intAttribute(node, "axis", 1),
                                    intAttribute(node, "block_size", 0));
            const int64_t type = intAttribute(node, "output_dtype", 0);
            if (matrix && type != 0) matrix->resultType = dataTypeFromOnnx(type);
        } else if (node.is("Transpose") && matrices_.contains(node.inputs[0])) {
            const auto* order = findAttribute<std::vector<int64_t>>(node.attributes, "perm");
            if (order != nullptr && *order != std::vector<int64_t>{1, 0}) return;
            matrix = matrices_.at(node.inputs[0]);
            if (std::exchange(matrix->isTransposed, true)) return;
        }
        if (!matrix) return;
        matrices_.emplace(node.outputs[0], *matrix);
        sources_.emplace(node.outputs[0], node.inputs);
    }

    /// Empty unless all is constant and fits together. DequantizeLinear then reports what is wrong.
    std::optional<QuantizedMatrix> describeMatrix(ValueId codes, ValueId scales, ValueId zeros, int64_t axis,
                                                  int64_t block) const {
        const auto packed = constants_.find(codes);
        const WeightPtr& scale = model_.values[scales].constant;
        if (packed == constants_.end() || scale == nullptr) return std::nullopt;
        const Shape& shape = packed->second.shape;
        if (shape.size() != 2 || shape.total() == 0) return std::nullopt;
        if (scale->type() != DataType::Float32 && scale->type() != DataType::Float16) return std::nullopt;
        const bool isPerTensor = scale->shape().total() == 1;
        if (zeros != kNoValue) {
            const auto zero = constants_.find(zeros);
            if (zero == constants_.end() || zero->second.type != packed->second.type) return std::nullopt;
            if (isPerTensor ? zero->second.shape.total() != 1 : zero->second.shape != scale->shape())
                return std::nullopt;
        }
        QuantizedMatrix matrix{codes, scales, zeros, {shape[0], shape[1]}, scale->type()};
        if (isPerTensor) return matrix;
        if (axis < -2 || axis > 1 || block < 0) return std::nullopt;
        const size_t along = resolveAxis(axis, 2);
        Shape expected = {shape[along]};
        matrix.shared[along] = std::clamp<int64_t>(block, 1, shape[along]);
        if (block > 0) {
            matrix.shared[1 - along] = 1;
            expected = shape;
            expected[along] = ceilDiv(shape[along], matrix.shared[along]);
        }
        return scale->shape() == expected ? std::optional(matrix) : std::nullopt;
    }

    /// Gives the value that replaces the node's output, or kNoValue if the node stays.
    ValueId replacement(const Node& node, Expansion& expansion) {
        if (node.is("GatherBlockQuantized", kMicrosoftDomain)) return replaceBlockGather(node, expansion);
        const bool isProduct = node.is("MatMul") || node.is("Gemm");
        if (!isProduct && !(node.is("Gather") && intAttribute(node, "axis", 0) == 0)) return kNoValue;
        const ValueId weight = node.inputs[isProduct ? 1 : 0];
        const auto found = matrices_.find(weight);
        if (found == matrices_.end()) return kNoValue;
        const bool readsRows = !isProduct || intAttribute(node, "transB", 0) != 0;
        const std::optional<BlockedRows> rows =
            blockedRows(found->second, readsRows != found->second.isTransposed ? 1 : 0,
                        isProduct ? Use::Product : Use::Lookup, expansion);
        if (!rows) return kNoValue;
        release(weight);
        return isProduct ? multiply(node, *rows, expansion) : lookUp(node.inputs[1], *rows, expansion);
    }

    static ValueId multiply(const Node& node, const BlockedRows& rows, Expansion& expansion) {
        const auto times = [&](ValueId value, float factor) {
            return factor == 1
                       ? value
                       : expansion.add({"Mul", {value, expansion.constant(Tensor(Shape(), std::vector{factor}))}});
        };
        const ValueId a =
            intAttribute(node, "transA", 0) != 0 ? expansion.add({"Transpose", {node.inputs[0]}}) : node.inputs[0];
        const ValueId product =
            expansion.add({"MatMulNBits",
                           {a, rows.codes, rows.scales, rows.zeros},
                           {{"K", rows.length}, {"N", rows.rows}, {"bits", int64_t{4}}, {"block_size", rows.block}},
                           kMicrosoftDomain});
        const ValueId scaled = times(product, floatAttribute(node, "alpha"));
        const float beta = floatAttribute(node, "beta");
        return node.input(2) == kNoValue || beta == 0 ? scaled : expansion.plus(scaled, times(node.input(2), beta));
    }

    static ValueId lookUp(ValueId indices, const BlockedRows& rows, Expansion& expansion) {
        // GatherBlockQuantized gives zeros for an index that is out of range. A Gather of the rows' numbers refuses it.
        std::vector<int64_t> numbers(rows.rows);
        std::iota(numbers.begin(), numbers.end(), 0);
        return expansion.add(
            {"GatherBlockQuantized",
             {rows.codes, expansion.add({"Gather", {expansion.ints(numbers), indices}}), rows.scales, rows.zeros},
             {{"bits", int64_t{4}}, {"block_size", rows.block}},
             kMicrosoftDomain});
    }

    /// The layer takes only unsigned codes in bytes, so each row must fill whole bytes.
    ValueId replaceBlockGather(const Node& node, Expansion& expansion) {
        enum Input { Data, Indices, Scales, Zeros };
        const auto data = constants_.find(node.inputs[Data]);
        if (data == constants_.end()) return kNoValue;
        const Shape& shape = data->second.shape;
        const int64_t axis = intAttribute(node, "quantize_axis", 1);
        const int64_t block = intAttribute(node, "block_size", 128);
        if (intAttribute(node, "bits", 4) != 4) failModel("data is {}, but bits is not 4", data->second.type->name);
        Shape blocks = shape;
        int64_t& along = blocks[resolveAxis(axis, shape.size(), "quantize_axis")];
        along = ceilDiv(along, block);
        const auto zeros = constants_.find(node.input(Zeros));
        const bool areZerosFit =
            node.input(Zeros) == kNoValue ||
            (zeros != constants_.end() && zeros->second.shape == blocks && zeros->second.type == data->second.type);
        if (shape.total() == 0 || shape[shape.size() - 1] % 2 != 0 || !areZerosFit) {
            const ValueId table = expansion.add({"DequantizeLinear",
                                                 {node.inputs[Data], node.inputs[Scales], node.input(Zeros)},
                                                 {{"axis", axis}, {"block_size", block}}});
            return expansion.add(
                {"Gather", {table, node.inputs[Indices]}, {{"axis", intAttribute(node, "gather_axis", 0)}}});
        }
        const auto asBytes = [&](ValueId value, const Shape& sizes) {
            Shape byteShape = sizes;
            const int64_t length = sizes[sizes.size() - 1];
            byteShape[sizes.size() - 1] = ceilDiv(length, 2);
            const Tensor stored =
                value != kNoValue ? model_.values[value].constant->plain() : Tensor(DataType::UInt8, byteShape);
            release(value);
            return expansion.constant(packRows(stored, signFlip(data->second), length, {length, 1}, byteShape));
        };
        return expansion.add({"GatherBlockQuantized",
                              {asBytes(node.inputs[Data], shape), node.inputs[Indices], node.inputs[Scales],
                               asBytes(node.input(Zeros), blocks)},
                              node.attributes,
                              kMicrosoftDomain});
    }

    /// The rows run along `axis` of the stored matrix. Empty if the operator for that use can't take them.
    std::optional<BlockedRows> blockedRows(const QuantizedMatrix& matrix, size_t axis, Use use, Expansion& expansion) {
        const Shape& shape = constants_.at(matrix.codes).shape;
        const auto shared = static_cast<uint64_t>(matrix.shared[axis]);
        const uint64_t block = matrix.shared[axis] == shape[axis]
                                   ? std::max<uint64_t>(std::bit_ceil(shared), kSmallestBlock)
                                   : uint64_t{1} << std::countr_zero(shared);
        BlockedRows rows{shape[1 - axis], shape[axis], std::min(static_cast<int64_t>(block), kLargestBlock)};
        if (rows.block < kSmallestBlock || (use == Use::Lookup && rows.length % 2 != 0)) return std::nullopt;

        const auto [entry, isNew] = blocked_.try_emplace(
            {matrix.codes, matrix.scales, matrix.zeros, matrix.shared, matrix.resultType, axis, use}, rows);
        if (isNew) {
            const int64_t blocks = ceilDiv(rows.length, rows.block);
            const Shape bytes = {rows.rows, (use == Use::Lookup ? rows.length : blocks * rows.block) / 2};
            const std::array<int64_t, 2> strides = {shape[1], 1};
            const Tensor codes =
                packRows(model_.values[matrix.codes].constant->plain(), signFlip(constants_.at(matrix.codes)),
                         rows.length, {strides[1 - axis], strides[axis]}, bytes);
            entry->second.codes =
                expansion.constant(use == Use::Lookup ? codes : codes.reshaped({rows.rows, blocks, rows.block / 2}));
            addParameters(matrix, axis, entry->second, expansion);
        }
        return entry->second;
    }

    void addParameters(const QuantizedMatrix& matrix, size_t axis, BlockedRows& rows, Expansion& expansion) const {
        const PackedConstant& constant = constants_.at(matrix.codes);
        const Tensor givenScales = context_.fixedConstant(matrix.scales)->plain().convertedTo(DataType::Float32);
        const Tensor givenZeros = matrix.zeros != kNoValue ? model_.values[matrix.zeros].constant->plain() : Tensor();
        const std::array<int64_t, 2> strides = {ceilDiv(constant.shape[1], matrix.shared[1]), 1};
        const int64_t blocks = ceilDiv(rows.length, rows.block);
        Tensor scales(DataType::Float32, {rows.rows, blocks});
        Tensor zeros(DataType::UInt8, {rows.rows, ceilDiv(blocks, 2)});
        bool areZerosDefault = true;
        for (int64_t row = 0; row < rows.rows; ++row) {
            float* rowScales = scales.data<float>() + row * blocks;
            uint8_t* rowZeros = zeros.data<uint8_t>() + row * zeros.shape()[1];
            for (int64_t block = 0; block < blocks; ++block) {
                const int64_t given = row / matrix.shared[1 - axis] * strides[1 - axis] +
                                      block * rows.block / matrix.shared[axis] * strides[axis];
                rowScales[block] = givenScales.data<float>()[given];
                const int zero =
                    (givenZeros.empty() ? 0 : codeAt(givenZeros.data<uint8_t>(), 4, given)) ^ signFlip(constant);
                putCode(rowZeros, block, zero);
                areZerosDefault = areZerosDefault && zero == 8;
            }
        }
        rows.scales = expansion.constant(scales.convertedTo(matrix.resultType));
        if (!areZerosDefault) rows.zeros = expansion.constant(zeros);
    }

    const ImportContext& context_;
    Model& model_;
    const PackedConstants& constants_;
    std::vector<int32_t> readers_;
    /// The outputs of DequantizeLinear, and of a Transpose after it, and the inputs of those nodes.
    std::unordered_map<ValueId, QuantizedMatrix> matrices_;
    std::unordered_map<ValueId, std::vector<ValueId>> sources_;
    /// Layers may share a matrix.
    std::map<std::tuple<ValueId, ValueId, ValueId, std::array<int64_t, 2>, DataType, size_t, Use>, BlockedRows>
        blocked_;
};

}  // namespace

void settlePackedWeights(const ImportContext& context, const PackedConstants& constants) {
    if (!constants.empty()) Settler(context, constants).run();
}

}  // namespace gyre::engine
