#include "core/inputs.hpp"

#include "core/operator_info.hpp"

namespace gyre::engine {
namespace {

std::string followedBy(std::string_view meaning) { return meaning.empty() ? "" : ": " + std::string(meaning); }

template <typename T>
std::vector<T> flattened(const Tensor& tensor) {
    std::vector<T> values(static_cast<size_t>(tensor.total()));
    convertElements(tensor.data(), tensor.type(), values.data(), kDataTypeOf<T>, tensor.total());
    return values;
}

}  // namespace

const TensorView TensorList::kAbsent;

std::string Inputs::name(size_t index) const {
    return context_->info != nullptr ? Signature(context_->info->inputs).name(index) : fmt::format("input {}", index);
}

void Inputs::expect(size_t index, const Shape& shape, std::string_view meaning) const {
    expectPresent(index);
    if ((*this)[index].shape != shape) {
        failInput("{} is {}, expected {}{}{}", name(index), (*this)[index].shape, meaning, meaning.empty() ? "" : " = ",
                  shape);
    }
}

void Inputs::expectRank(size_t index, size_t rank, std::string_view meaning) const {
    expectPresent(index);
    if ((*this)[index].rank() != rank) {
        failInput("{} is {}, expected rank {}{}", name(index), (*this)[index].shape, rank, followedBy(meaning));
    }
}

void Inputs::expectRankAtLeast(size_t index, size_t rank, std::string_view meaning) const {
    expectPresent(index);
    if ((*this)[index].rank() < rank) {
        failInput("{} is {}, expected rank {} or more{}", name(index), (*this)[index].shape, rank, followedBy(meaning));
    }
}

void Inputs::expectType(size_t index, TypeSet types) const {
    if (has(index) && !contains(types, (*this)[index].type)) {
        failModel("{} is {}, expected {}", name(index), (*this)[index].type, typeNames(types));
    }
}

void Inputs::expectSameType(size_t index, size_t other) const {
    if (has(index) && has(other) && (*this)[index].type != (*this)[other].type) {
        failModel("{} is {}, expected {} like {}", name(index), (*this)[index].type, (*this)[other].type, name(other));
    }
}

Tensor Inputs::value(size_t index) const {
    expectPresent(index);
    if (!isKnown(index)) throw ValueNeeded{index};
    return (*this)[index].weight->plain();
}

std::vector<int64_t> Inputs::ints(size_t index) const {
    expectType(index, kIntegers);
    return flattened<int64_t>(value(index));
}

std::vector<double> Inputs::numbers(size_t index) const { return flattened<double>(value(index)); }

int64_t Inputs::integer(size_t index) const {
    expectOneElement(index);
    return ints(index).front();
}

double Inputs::number(size_t index) const {
    expectOneElement(index);
    return numbers(index).front();
}

void Inputs::expectPresent(size_t index) const {
    if (!has(index)) failModel("the input {} is missing", name(index));
}

void Inputs::expectOneElement(size_t index) const {
    expectPresent(index);
    if ((*this)[index].total() != 1) failInput("{} is {}, expected one element", name(index), (*this)[index].shape);
}

}  // namespace gyre::engine
