#include "support/tensors.hpp"

#include "core/types.hpp"

#include <cmath>

namespace gyre::test {
namespace {

/// SplitMix64: unlike the standard distributions, it gives the same values with every library.
uint64_t state = 0;

uint64_t nextBits() {
    uint64_t bits = state += 0x9e3779b97f4a7c15;
    bits = (bits ^ (bits >> 30)) * 0xbf58476d1ce4e5b9;
    bits = (bits ^ (bits >> 27)) * 0x94d049bb133111eb;
    return bits ^ (bits >> 31);
}

}  // namespace

void seedRandom(const std::string& seed) {
    state = 0;
    for (const char letter : seed) state = nextBits() + static_cast<uint8_t>(letter);
}

int64_t randomInt(int64_t low, int64_t high) {
    const uint64_t count = static_cast<uint64_t>(high) - static_cast<uint64_t>(low) + 1;
    return static_cast<int64_t>(static_cast<uint64_t>(low) + (count == 0 ? nextBits() : nextBits() % count));
}

double randomReal(double low, double high) {
    return low + (high - low) * static_cast<double>(nextBits() >> 11) * 0x1p-53;
}

Tensor randomTensor(const Shape& shape, DataType type, double low, double high) {
    Tensor values(DataType::Float64, shape);
    double* const first = values.data<double>();
    double* const last = first + values.total();
    if (engine::contains(engine::kFloats, type)) {
        for (double* value = first; value != last; ++value) *value = randomReal(low, high);
    } else {
        if (!engine::contains(engine::kSigned, type)) low = std::max(low, 0.0);
        for (double* value = first; value != last; ++value) *value = std::floor(randomReal(low, high + 1));
    }
    return values.convertedTo(type);
}

Tensor floats(const Shape& shape, const std::vector<float>& values) { return {shape, values}; }

Tensor ints(const std::vector<int64_t>& values) { return {Shape{std::ssize(values)}, values}; }

Tensor counting(const Shape& shape, DataType type) {
    Tensor values(DataType::Int64, shape);
    int64_t* const elements = values.data<int64_t>();
    for (int64_t k = 0, count = values.total(); k < count; ++k) elements[k] = k;
    return values.convertedTo(type);
}

}  // namespace gyre::test
