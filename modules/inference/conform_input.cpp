#include "inference/conform_input.hpp"

#include "core/types.hpp"
#include "kernels/copy.hpp"
#include "runtime/block_pool.hpp"

#include <algorithm>
#include <cmath>
#include <cstring>

namespace gyre::engine {

namespace {

std::string_view adviceFor(const Shape& shape, const Shape& declared) {
    if (shape.size() + 1 == declared.size() && fits(shape, Shape(declared.begin() + 1, declared.end()))) {
        return ": the first dimension, usually the batch, is missing";
    }
    Shape rotated = shape;
    if (shape.size() >= 3) std::rotate(rotated.end() - 3, rotated.end() - 1, rotated.end());
    const bool isPicture =
        declared.size() == 4 && (fits(rotated, declared) || fits(rotated, {declared.begin() + 1, declared.end()}));
    if (isPicture) {
        return ": the channels come last (NHWC), but belong before the rows (NCHW), as blobFromImage puts them";
    }
    return shape.size() == declared.size() ? ": to try the model on other sizes, call setInputShape first" : "";
}

/// The first element of `source` whose value is not that of `converted`.
std::optional<double> findChanged(const Tensor& source, const Tensor& converted) {
    const Tensor before = source.convertedTo(DataType::Float64);
    const Tensor after = converted.convertedTo(DataType::Float64);
    const double* first = before.data<double>();
    const double* changed = std::mismatch(first, first + before.total(), after.data<double>()).first;
    return changed != first + before.total() ? std::optional(*changed) : std::nullopt;
}

/// Counts in blocks of a fixed size, which the compiler vectorises.
template <typename Bits>
bool hasInfinity(const Tensor& tensor, Bits infinity) {
    constexpr int64_t kBlock = 64;
    const auto isInfinite = [&](int64_t index) {
        Bits bits;
        std::memcpy(&bits, static_cast<const char*>(tensor.data()) + index * sizeof bits, sizeof bits);
        return static_cast<Bits>(bits << 1) == static_cast<Bits>(infinity << 1);
    };
    const int64_t total = tensor.total();
    Bits found = 0;
    int64_t first = 0;
    for (; first + kBlock <= total; first += kBlock) {
        for (int64_t k = 0; k < kBlock; ++k) found |= static_cast<Bits>(isInfinite(first + k));
    }
    for (; first < total; ++first) found |= static_cast<Bits>(isInfinite(first));
    return found != 0;
}

bool hasInfinity(const Tensor& tensor) {
    switch (tensor.type()) {
        case DataType::Float16: return hasInfinity<uint16_t>(tensor, 0x7C00);
        case DataType::Float32: return hasInfinity<uint32_t>(tensor, 0x7F80'0000);
        default: return hasInfinity<uint64_t>(tensor, 0x7FF0'0000'0000'0000);
    }
}

/// Whether some finite value of `from` is too large for the floating-point type `to`.
bool canOverflow(DataType from, DataType to) {
    return to == DataType::Float16 ? sizeOf(from) > 1 : to == DataType::Float32 && from == DataType::Float64;
}

}  // namespace

Tensor Converter::convert(const Tensor& tensor, DataType type) const {
    Tensor result =
        memory != nullptr ? memory->take(type, tensor.shape()) : TensorStorage::uninitialized(type, tensor.shape());
    kernels::convert(tensor.data(), tensor.type(), result.data(), type, tensor.total(), *threads);
    return result;
}

std::optional<double> findOverflow(const Tensor& source, const Tensor& result) {
    if (!hasInfinity(result)) return std::nullopt;
    const Tensor wideSource = source.convertedTo(DataType::Float64);
    const Tensor wideResult = result.convertedTo(DataType::Float64);
    const double* before = wideSource.data<double>();
    const double* after = wideResult.data<double>();
    for (int64_t k = 0, total = source.total(); k < total; ++k) {
        if (std::isfinite(before[k]) && std::isinf(after[k])) return before[k];
    }
    return std::nullopt;
}

Tensor convertChecked(const Tensor& tensor, DataType type, std::string_view kind, std::string_view name,
                      const Converter& converter) {
    if (tensor.type() == type) return tensor;
    Tensor converted = converter.convert(tensor, type);
    std::optional<double> misfit;
    if (!contains(kFloats, type)) {
        misfit = findChanged(tensor, converted);
    } else if (canOverflow(tensor.type(), type)) {
        misfit = findOverflow(tensor, converted);
    }
    if (misfit) failInput("the {} '{}' holds {}, which doesn't fit its type, {}", kind, name, *misfit, type);
    return converted;
}

bool fits(const Shape& shape, const Shape& declared) {
    return std::ranges::equal(shape, declared,
                              [](int64_t size, int64_t wanted) { return wanted < 0 || size == wanted; });
}

void checkInputShape(DataType type, const Shape& shape, const TensorInfo& input) {
    if (!input.shape || fits(shape, *input.shape)) return;
    failInput("the input '{}' is {}{}, expected {}{}{}", input.name, type == DataType::Undefined ? "" : toString(type),
              shape, toString(input),
              shape.size() == input.shape->size() ? "" : fmt::format(" of rank {}", input.shape->size()),
              adviceFor(shape, *input.shape));
}

Tensor conformInput(const Tensor& tensor, const TensorInfo& input, const Converter& converter) {
    if (tensor.type() == DataType::Undefined) failInput("the input '{}' was given no tensor", input.name);
    checkInputShape(tensor.type(), tensor.shape(), input);
    if (tensor.type() == input.type || input.type == DataType::Undefined) return tensor;
    const auto bothIn = [&](TypeSet types) { return contains(types, tensor.type()) && contains(types, input.type); };
    if (bothIn(kFloats) || bothIn(kIntegers)) return convertChecked(tensor, input.type, "input", input.name, converter);
    failInput("the input '{}' is {}, expected {}", input.name, toString(tensor), toString(input));
}

}  // namespace gyre::engine
