#include "core/memory.hpp"
#include "kernels/integer/gemm.hpp"
#include "support/catch.hpp"
#include "support/dot_paths.hpp"
#include "support/tensors.hpp"

namespace gyre::test {
namespace {

using kernels::BytePanels;

/// With slack after them. A third are at the ends of the range, where sums of pairs would saturate.
std::vector<uint8_t> randomBits(int64_t count, int64_t lowest, int64_t highest) {
    std::vector<uint8_t> bits(static_cast<size_t>(count) + engine::kReadableSlack);
    for (uint8_t& byte : bits) {
        const int64_t spread = (highest - lowest) / 4;
        byte = static_cast<uint8_t>(std::clamp(randomInt(lowest - spread, highest + spread), lowest, highest));
    }
    return bits;
}

TEST_CASE("8-bit products are exact on every path, and their weights unpack", "[quantized]") {
    forEachDotPath([] {
        for (int trial = 0; trial < 28; ++trial) {
            const int64_t rows = trial % 7 == 1 ? randomInt(47, 230) : randomInt(1, 14);
            const int64_t depth = trial % 7 == 2 ? randomInt(570, 1200) : randomInt(0, 13);
            const int64_t columns = randomInt(1, trial % 7 <= 2 ? 20 : 135);
            // Full range with zero points, full range without, 7 bits, and 7 bits with a few extremes.
            const int kind = trial % 4;
            const bool isSigned = kind == 1 || randomInt(0, 1) == 0;
            const int64_t half = kind >= 2 ? 64 : 128, middle = isSigned ? 0 : half;
            CAPTURE(rows, depth, columns, kind, isSigned);
            const std::vector<uint8_t> a = randomBits(rows * depth, 0, 255);
            std::vector<uint8_t> b = randomBits(depth * columns, middle - half, middle + half - 1);
            for (int64_t k = 0; kind == 3 && k < depth; k += randomInt(1, 12)) {
                b[k * columns + randomInt(0, columns - 1)] = static_cast<uint8_t>(middle + 127);
            }
            const std::vector<uint8_t> zeros =
                kind == 0 ? randomBits(columns, 0, 255) : randomBits(columns, middle, middle);
            const auto aZero = static_cast<int32_t>(randomInt(0, 255));
            const auto numberOf = [&](uint8_t bits) { return isSigned ? int{static_cast<int8_t>(bits)} : int{bits}; };

            std::vector<int32_t> want(static_cast<size_t>(rows * columns)), got(want.size());
            for (int64_t at = 0; at < rows * columns; ++at) {
                const int64_t row = at / columns, column = at % columns;
                for (int64_t k = 0; k < depth; ++k) {
                    want[at] +=
                        (a[row * depth + k] - aZero) * (numberOf(b[k * columns + column]) - numberOf(zeros[column]));
                }
            }
            const kernels::ByteMatrix matrix{.data = b.data(),
                                             .isSigned = isSigned,
                                             .columns = columns,
                                             .channels = depth,
                                             .zeroPoints = zeros.data(),
                                             .zeroPointStep = 1};
            const std::shared_ptr<void> memory = engine::allocateBytes(BytePanels::bytesFor(matrix));
            const BytePanels panels = BytePanels::pack(matrix, memory.get());
            if (kind == 2) CHECK(panels.isNarrow());
            engine::ThreadPool pool(1 + trial % 3);
            kernels::gemm({a.data(), depth}, rows, aZero, panels, {.result = got.data(), .stride = columns}, pool);
            CHECK(got == want);

            std::vector<uint8_t> unpacked = b;
            std::fill_n(unpacked.begin(), depth * columns, 0);
            panels.unpack(matrix, unpacked.data());
            CHECK(unpacked == b);
        }
    });
}

}  // namespace
}  // namespace gyre::test
