#include "check/comparison.hpp"

#include "common.hpp"
#include "elements.hpp"

#include <cmath>
#include <cstring>

namespace gyre::command {
namespace {

double errorOf(double value, double right) {
    if (value == right || (std::isnan(value) && std::isnan(right))) return 0;
    return std::isfinite(value) && std::isfinite(right) ? std::abs(value - right) : INFINITY;
}

/// Large 64-bit integers may differ although they round to one double.
bool differsBeyondDouble(const Tensor& tensor, const Tensor& right, std::int64_t position) {
    if (isFloat(tensor.type()) || tensor.type() != right.type() || sizeOf(tensor.type()) != 8) return false;
    return std::memcmp(static_cast<const char*>(tensor.data()) + 8 * position,
                       static_cast<const char*>(right.data()) + 8 * position, 8) != 0;
}

}  // namespace

Comparison compare(const std::string& name, const Tensor& tensor, const Tensor& right, Tolerance tolerance) {
    Comparison result{.name = name, .type = tensor.type(), .shape = tensor.shape(), .rightShape = right.shape()};
    if (!result.hasSameShape()) return result;
    if (!isFloat(tensor.type())) tolerance.relative = 0;
    double squaredError = 0;
    double squaredLength = 0;
    double worstExcess = 0;
    for (std::int64_t first = 0; first < tensor.total(); first += kBlockElements) {
        const std::vector<double> values = doublesOf(tensor, first, kBlockElements);
        const std::vector<double> rights = doublesOf(right, first, kBlockElements);
        for (std::size_t k = 0; k < values.size(); ++k) {
            const std::int64_t position = first + static_cast<std::int64_t>(k);
            double error = errorOf(values[k], rights[k]);
            if (error == 0 && differsBeyondDouble(tensor, right, position)) error = 1;
            const double size = std::isfinite(rights[k]) ? std::abs(rights[k]) : 0;
            if (error == 0 && !std::isfinite(rights[k])) ++result.notFinite;
            result.maxError = std::max(result.maxError, error);
            squaredError += error * error;
            squaredLength += size * size;

            const double excess = error - (tolerance.absolute + tolerance.relative * size);
            if (excess > 0) ++result.outside;
            if (excess <= worstExcess) continue;
            worstExcess = excess;
            result.worstIndex = unravel(position, tensor.shape());
            result.worstValue = values[k];
            result.worstRightValue = rights[k];
        }
    }
    result.relativeError = squaredError == 0 ? 0 : std::sqrt(squaredError / squaredLength);
    return result;
}

}  // namespace gyre::command
