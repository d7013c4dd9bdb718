#include "outputs/summary.hpp"

#include "elements.hpp"

namespace gyre::command {

void Summary::add(const Tensor& part) {
    for (std::int64_t first = 0; first < part.total(); first += kBlockElements) {
        for (const double value : doublesOf(part, first, kBlockElements)) {
            if (!std::isfinite(value)) {
                ++(std::isnan(value) ? nans : infinities);
                continue;
            }
            ++finite;
            least = std::min(least, value);
            greatest = std::max(greatest, value);
            sum += value;
        }
    }
}

}  // namespace gyre::command
