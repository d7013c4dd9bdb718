#include "layers/quantized/product_inputs.hpp"

#include "layers/quantized/byte_follower.hpp"
#include "layers/shape/layout.hpp"

#include <algorithm>

namespace gyre::engine {

ProductInputs ProductInputs::givenBy(const NodeReader& node) const {
    ProductInputs given = *this;
    for (size_t* index :
         {&given.a.zeroPoint, &given.b.zeroPoint, &given.y.scale, &given.y.zeroPoint, &given.bias, &given.realBias}) {
        if (!node.hasInput(*index)) *index = kNoInput;
    }
    return given;
}

DataType ProductInputs::resultType(const Inputs& in) const {
    if (in.has(y.scale)) return in.has(y.zeroPoint) ? in[y.zeroPoint].type : in[a.values].type;
    return in.has(b.scale) ? DataType::Float32 : DataType::Int32;
}

void ProductEpilogue::Lookup::append(const kernels::ByteTable& next, DataType type) {
    if (table) {
        for (uint8_t& entry : *table) entry = next[entry];
    } else {
        table = next;
    }
    const int32_t first = type == DataType::Int8 ? INT8_MIN : 0, last = first + UINT8_MAX;
    const auto resultOf = [&](int32_t number) {
        const uint8_t bits = (*table)[static_cast<uint8_t>(number)];
        return type == DataType::Int8 ? int32_t{static_cast<int8_t>(bits)} : int32_t{bits};
    };
    const int32_t lowest = resultOf(first), highest = resultOf(last);
    bool onlyLimits = lowest <= highest;
    for (int32_t k = first; onlyLimits && k <= last; ++k) onlyLimits = resultOf(k) == std::clamp(k, lowest, highest);
    limits = onlyLimits ? std::optional(std::pair(lowest, highest)) : std::nullopt;
}

const kernels::ByteTable* ProductEpilogue::Lookup::bind(kernels::ByteRounding& rounding) const {
    if (!limits) return table ? &*table : nullptr;
    rounding.lowest = limits->first;
    rounding.highest = limits->second;
    return nullptr;
}

ProductEpilogue::ProductEpilogue(const ProductInputs& at) : at_(at) {
    if (at.realBias != kNoInput) real_.addBias(at.realBias);
}

bool ProductEpilogue::absorb(const Inputs& in, const TensorSpec& out, std::optional<size_t> columnAxis,
                             const Follower& follower) {
    const auto* bytes = dynamic_cast<const ByteFollower*>(&follower.layer);
    if (bytes == nullptr) return real_.absorb(in, out, columnAxis, follower);
    const TensorSpec& result = follower.output;
    if (result.shape != out.shape || !result.hasStrides(out.strides)) return false;
    const ByteFollower::Step step = bytes->byteStep(follower.in, follower.link, result);
    if (const auto* form = std::get_if<Quantization>(&step)) {
        if (out.type != DataType::Float32) return false;
        quantization_ = *form;
        return true;
    }
    if (result.type != out.type) return false;
    if (const auto* table = std::get_if<kernels::ByteTable>(&step)) {
        (residualInput_ ? late_ : early_).append(*table, out.type);
        return true;
    }
    const auto* addition = std::get_if<ByteFollower::Addition>(&step);
    if (addition == nullptr || residualInput_) return false;
    residual_ = {.sum = addition->sum, .isLeft = addition->other < follower.link};
    residualInput_ = in.size() + addition->other - (residual_.isLeft ? 0 : 1);
    return true;
}

void ProductEpilogue::writeScales(const Inputs& in, float aScale, int64_t first, int64_t step,
                                  std::span<float> scales) const {
    const TensorView& bScales = in[at_.b.scale];
    if (!bScales.present()) return;
    const bool isShared = bScales.total() == 1;
    kernels::combineScales(aScale, bScales.as<float>() + (isShared ? 0 : first), isShared ? 0 : step,
                           scaleAt(in[at_.y.scale], 0), scales.data(), std::ssize(scales));
}

kernels::IntegerEpilogue ProductEpilogue::bind(const Inputs& in, const TensorView& out, std::span<const float> scales,
                                               int64_t row) const {
    const int64_t columns = std::ssize(scales);
    kernels::IntegerEpilogue epilogue{.type = out.type,
                                      .result = addressOf(out, row * columns),
                                      .stride = columns,
                                      .scales = scales.data(),
                                      .real = real_.bind(in, columns).from(row, 0),
                                      .rounding = {out.type, integerAt(in[at_.y.zeroPoint], 0)},
                                      .residual = residual_};
    if (quantization_) {
        epilogue.quantizeBy = quantization_->scale;
        epilogue.rounding.zeroPoint = quantization_->zeroPoint;
    }
    epilogue.table = early_.bind(epilogue.rounding);
    if (residualInput_) epilogue.residual.data = addressOf(in[*residualInput_], row * columns);
    epilogue.lateTable = late_.bind(epilogue.residual.sum.rounding);
    return epilogue;
}

}  // namespace gyre::engine
