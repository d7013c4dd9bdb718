#include "graph/trace/size.hpp"

#include <algorithm>
#include <numeric>

namespace gyre::engine {
namespace {

/// The product of all strides along an axis. Four seconds of sound at 16 kHz are fewer positions.
constexpr int64_t kLongestPeriod = 1 << 16;

int64_t floorDiv(int64_t value, int64_t divisor) { return value / divisor - (value % divisor < 0 ? 1 : 0); }

}  // namespace

Size Size::proportional(int64_t factor) {
    Size size;
    size.gain_ = factor;
    return size;
}

Size Size::unknown() {
    Size size;
    size.values_.clear();
    return size;
}

int64_t Size::at(int64_t n) const {
    if (values_.size() == 1) return checkedAdd(values_[0], checkedMultiply(gain_, n));
    return checkedAdd(values_[static_cast<size_t>(n % period())], checkedMultiply(gain_, n / period()));
}

Size Size::tabulate(int64_t period, FunctionRef<int64_t(int64_t)> value) {
    if (period == 0 || period > kLongestPeriod) return unknown();
    std::vector<int64_t> values(static_cast<size_t>(period) + 1);
    for (int64_t n = 0; n <= period; ++n) values[n] = value(n);
    const auto rise = [&](int64_t from, int64_t to) {
        return checkedAdd(values[to], checkedMultiply(values[from], -1));
    };
    const auto repeatsAfter = [&](int64_t shorter) {
        for (int64_t n = 1; n + shorter <= period; ++n) {
            if (rise(n, n + shorter) != rise(0, shorter)) return false;
        }
        return true;
    };
    int64_t shortest = 1;
    while (period % shortest != 0 || !repeatsAfter(shortest)) ++shortest;
    Size size;
    size.gain_ = rise(0, shortest);
    size.values_.assign(values.begin(), values.begin() + shortest);
    return size;
}

Size operator+(const Size& left, const Size& right) {
    return Size::tabulate(std::lcm(left.period(), right.period()),
                          [&](int64_t n) { return checkedAdd(left.at(n), right.at(n)); });
}

Size operator*(const Size& left, const Size& right) {
    if (!left.isConstant() && !right.isConstant()) return Size::unknown();
    return Size::tabulate(left.period() * right.period(),
                          [&](int64_t n) { return checkedMultiply(left.at(n), right.at(n)); });
}

Size Size::dividedBy(int64_t divisor) const {
    if (divisor < 1) return unknown();
    const int64_t periods = divisor / std::gcd(gain_, divisor);
    if (periods > kLongestPeriod) return unknown();
    return tabulate(period() * periods, [&](int64_t n) { return floorDiv(at(n), divisor); });
}

Size Size::min(const Size& left, const Size& right, int64_t from) {
    const Size excess = left - right;
    if (excess.gain_ != 0)
        return excess.staysAtLeast(0, from) ? right : (excess * -1).staysAtLeast(0, from) ? left : unknown();
    return tabulate(std::lcm(left.period(), right.period()),
                    [&](int64_t n) { return std::min(left.at(n), right.at(n)); });
}

bool Size::staysAtLeast(int64_t bound, int64_t from) const {
    for (int64_t n = from; n < from + period(); ++n) {
        if (at(n) < bound) return false;
    }
    return isKnown() && gain_ >= 0;
}

bool Size::isMonotone() const { return isKnown() && std::ranges::is_sorted(values_) && values_.back() <= at(period()); }

int64_t Size::firstReaching(int64_t value) const {
    const int64_t missing = std::max<int64_t>(checkedAdd(value, -values_.back()), 0);
    const int64_t periods = ceilDiv(missing, gain_);
    const auto within = std::ranges::lower_bound(values_, value - periods * gain_);
    return checkedAdd(checkedMultiply(periods, period()), within - values_.begin());
}

int64_t Size::highest() const { return std::ranges::max(values_); }

std::optional<int64_t> Size::rateOver(const Size& unit) const {
    if (!isKnown() || !unit.grows()) return std::nullopt;
    const int64_t own = checkedMultiply(gain_, unit.period());
    const int64_t units = checkedMultiply(unit.gain_, period());
    return own % units == 0 ? std::optional(own / units) : std::nullopt;
}

}  // namespace gyre::engine
