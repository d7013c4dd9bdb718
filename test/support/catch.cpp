#include "support/catch.hpp"

#include <gyre/error.hpp>

#include "core/types.hpp"

#include <cmath>
#include <cstring>

namespace gyre::test {
namespace {

std::string describeIndex(int64_t position, const Shape& shape) {
    Shape index = shape;
    for (size_t axis = shape.size(); axis-- > 0; position /= shape[axis]) index[axis] = position % shape[axis];
    return toString(index);
}

bool isClose(double got, double want, double tolerance) {
    if (!std::isfinite(want)) return got == want || (std::isnan(got) && std::isnan(want));
    return std::abs(got - want) <= tolerance * (1 + std::abs(want));
}

}  // namespace

IsCloseTo::IsCloseTo(Tensor expected, double tolerance) : expected_(std::move(expected)), tolerance_(tolerance) {}

bool IsCloseTo::match(const Tensor& actual) const {
    const DataType type = actual.type();
    const bool isFloat = engine::contains(engine::kFloats, type);
    const bool typesAgree = type == expected_.type() || (isFloat && expected_.type() == DataType::Float64);
    difference_.clear();
    if (!typesAgree || actual.shape() != expected_.shape()) return false;
    if (actual.empty()) return true;

    const Tensor gotValues = actual.convertedTo(DataType::Float64);
    const Tensor wantValues = expected_.convertedTo(DataType::Float64);
    const double* got = gotValues.data<double>();
    const double* want = wantValues.data<double>();
    // Large 64-bit integers can differ and yet round to one double.
    const bool comparesBits = !isFloat && tolerance_ == 0;
    const auto* gotBits = static_cast<const char*>(actual.data());
    const auto* wantBits = static_cast<const char*>(expected_.data());
    const size_t width = sizeOf(type);
    int64_t wrong = 0;
    for (int64_t k = 0, count = actual.total(); k < count; ++k) {
        const bool agrees = comparesBits ? std::memcmp(gotBits + k * width, wantBits + k * width, width) == 0
                                         : isClose(got[k], want[k], tolerance_);
        if (agrees || wrong++ > 0) continue;
        difference_ = fmt::format("at {} it has {} for {}", describeIndex(k, actual.shape()), got[k], want[k]);
    }
    if (wrong > 0) difference_ = fmt::format(", but {} values differ: {}", wrong, difference_);
    return wrong == 0;
}

std::string IsCloseTo::describe() const {
    return fmt::format("is within {} of the expected {}{}", tolerance_, gyre::toString(expected_), difference_);
}

Outcome outcomeOf(const std::function<void()>& call) {
    try {
        call();
        return {};
    } catch (const ModelError& error) {
        return {"ModelError", error.what()};
    } catch (const UnsupportedError& error) {
        return {"UnsupportedError", error.what()};
    } catch (const InputError& error) {
        return {"InputError", error.what()};
    } catch (const ResourceError& error) {
        return {"ResourceError", error.what()};
    } catch (const CancelledError& error) {
        return {"CancelledError", error.what()};
    } catch (const std::exception& error) {
        return {"std::exception", error.what()};
    }
}

IsRefusal::IsRefusal(std::string error, std::vector<std::string> phrases)
    : error_(std::move(error)), phrases_(std::move(phrases)) {}

bool IsRefusal::match(const Outcome& outcome) const {
    for (const std::string& phrase : phrases_) {
        if (outcome.message.find(phrase) == std::string::npos) return false;
    }
    // "Error" stands for any of gyre's.
    return outcome.error == error_ || (error_ == "Error" && outcome.error.ends_with("Error"));
}

std::string IsRefusal::describe() const {
    std::string text = "is " + error_ + " saying";
    for (const std::string& phrase : phrases_) text += " \"" + phrase + "\"";
    return text;
}

}  // namespace gyre::test
