#pragma once

#include <gyre/export.hpp>

#include <array>
#include <cstddef>
#include <cstdint>
#include <initializer_list>
#include <string>
#include <vector>

namespace gyre {

/// The sizes of a tensor's axes, outermost first. Rank 0 is a scalar; more than kMaxRank axes is an UnsupportedError.
class GYRE_API Shape {
public:
    static constexpr std::size_t kMaxRank = 12;

    Shape() = default;
    Shape(std::initializer_list<std::int64_t> sizes) : Shape(sizes.begin(), sizes.end()) {}
    Shape(const std::vector<std::int64_t>& sizes) : Shape(sizes.data(), sizes.data() + sizes.size()) {}
    Shape(const std::int64_t* first, const std::int64_t* last);

    std::size_t size() const { return rank_; }
    bool empty() const { return rank_ == 0; }
    std::int64_t operator[](std::size_t axis) const { return sizes_[axis]; }
    std::int64_t& operator[](std::size_t axis) { return sizes_[axis]; }
    const std::int64_t* begin() const { return sizes_.data(); }
    const std::int64_t* end() const { return sizes_.data() + rank_; }
    std::int64_t* begin() { return sizes_.data(); }
    std::int64_t* end() { return sizes_.data() + rank_; }
    void push_back(std::int64_t size);

    /// The number of elements.
    std::int64_t total() const {
        std::uint64_t product = 1;
        for (const std::int64_t size : *this) product *= static_cast<std::uint64_t>(size);
        return static_cast<std::int64_t>(product);
    }

private:
    std::size_t rank_ = 0;
    std::array<std::int64_t, kMaxRank> sizes_{};
};

GYRE_API bool operator==(const Shape& left, const Shape& right);
inline bool operator!=(const Shape& left, const Shape& right) { return !(left == right); }

/// As in "[1, 3, 224, 224]".
GYRE_API std::string toString(const Shape& shape);

}  // namespace gyre
