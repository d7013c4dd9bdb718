#pragma once

#include "core/function_ref.hpp"
#include "core/sizes.hpp"

#include <optional>
#include <vector>

namespace gyre::engine {

/// An integer as a function of one length n >= 0. It is affine but for rounding: it repeats with a period, and gains a
/// constant amount in each. That covers the lengths that strides, padding and exporters' arithmetic make of n.
/// Whatever has no such form is unknown, and so is everything that is computed from it.
class Size {
public:
    /// A constant.
    Size(int64_t value = 0) : values_{value} {}  // NOLINT(google-explicit-constructor)
    /// factor * n
    static Size proportional(int64_t factor);
    static Size unknown();

    bool operator==(const Size&) const = default;
    bool isKnown() const { return !values_.empty(); }
    bool isConstant() const { return period() == 1 && gain_ == 0; }
    bool grows() const { return gain_ > 0; }
    int64_t period() const { return std::ssize(values_); }
    /// What it gains in each period.
    int64_t gain() const { return gain_; }
    /// The size must be known.
    int64_t at(int64_t n) const;

    friend Size operator+(const Size& left, const Size& right);
    friend Size operator-(const Size& left, const Size& right) { return left + right * -1; }
    friend Size operator*(const Size& left, const Size& right);
    /// Rounds down.
    Size dividedBy(int64_t divisor) const;
    /// Unknown unless both grow equally fast, or the same one is the smaller for every n from `from` on.
    static Size min(const Size& left, const Size& right, int64_t from);

    /// Whether it is at least `bound` for every n from `from` on.
    bool staysAtLeast(int64_t bound, int64_t from) const;
    /// Whether it never falls as n rises.
    bool isMonotone() const;
    /// For a monotone size that grows: the least n at which it is `value` or more.
    int64_t firstReaching(int64_t value) const;
    /// For a size that doesn't grow.
    int64_t highest() const;
    /// How many times as fast as `unit` it grows, if that is a whole number.
    std::optional<int64_t> rateOver(const Size& unit) const;

private:
    /// The size with these values for n in [0, period), in its shortest period.
    static Size tabulate(int64_t period, FunctionRef<int64_t(int64_t n)> value);

    /// For n in [0, period).
    std::vector<int64_t> values_;
    int64_t gain_ = 0;
};

}  // namespace gyre::engine
