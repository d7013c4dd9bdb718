#pragma once

// Values for tests. The generator is seeded once for each test case, from its name.

#include <gyre/tensor.hpp>

#include <initializer_list>
#include <string>
#include <vector>

namespace gyre::test {

void seedRandom(const std::string& seed);

/// Both ends are included.
int64_t randomInt(int64_t low, int64_t high);
double randomReal(double low, double high);
inline bool randomFlag() { return randomInt(0, 1) == 1; }

template <typename T>
T randomChoice(std::initializer_list<T> choices) {
    return choices.begin()[randomInt(0, static_cast<int64_t>(choices.size()) - 1)];
}

/// Uniform. For an integer type, both ends are included.
Tensor randomTensor(const Shape& shape, DataType type = DataType::Float32, double low = -1, double high = 1);

Tensor floats(const Shape& shape, const std::vector<float>& values);
/// An int64 vector.
Tensor ints(const std::vector<int64_t>& values);
/// 0, 1, 2 ... in row-major order.
Tensor counting(const Shape& shape, DataType type = DataType::Float32);

template <typename T>
Tensor scalar(T value) {
    return Tensor(Shape(), std::vector<T>{value});
}

}  // namespace gyre::test
