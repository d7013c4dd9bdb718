#include "kernels/typed_loops.hpp"

#include "core/types.hpp"
#include "kernels/elementwise_kernels.hpp"
#include "support/catch.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <cmath>

namespace gyre::test {
namespace {

using enum DataType;

TEST_CASE("Conversions on vectors saturate and treat NaN as the plain ones do", "[kernels]") {
    // Only the second block of floats holds values that don't fit int32.
    Tensor numbers = randomTensor({1100}, Float64, -400, 400);
    int64_t place = 600;
    for (const double value : {0.0, -0.0, 0.5, double{NAN}, double{INFINITY}, 0x1p31, -0x1p31, 3e9, -1e19, 1e19}) {
        numbers.data<double>()[place++] = value;
    }
    int checked = 0;
    for (const DataType from : {Bool, UInt8, Int8, Int16, Int32, Int64, Float32, Float64}) {
        const Tensor source = numbers.convertedTo(from);
        for (const DataType to : {Bool, UInt8, Int32, Int64, Float32, Float64}) {
            if (kernels::findConversionLoop(from, to) == nullptr) continue;
            CAPTURE(source, toString(to));
            ++checked;
            forEachSimdTarget([&] {
                Tensor result(to, source.shape());
                kernels::findConversionLoop(from, to)(source.data(), result.data(), source.total());
                CHECK_THAT(result, IsEqualTo(source.convertedTo(to)));
            });
        }
    }
    CHECK(checked > 20);
}

TEST_CASE("Comparisons on vectors are false for NaN", "[kernels]") {
    using enum engine::ElementOp;
    for (const DataType type : {UInt8, Int32, Int64, Float32, Float64}) {
        Tensor left = randomTensor({203}, Int32, 0, 3).convertedTo(Float64);
        const Tensor right = randomTensor({203}, Int32, 0, 3).convertedTo(Float64);
        if (engine::contains(engine::kFloats, type)) left.data<double>()[70] = left.data<double>()[202] = NAN;
        for (const engine::ElementOp op : {Equal, Less, LessOrEqual, Greater, GreaterOrEqual}) {
            CAPTURE(toString(type), static_cast<int>(op));
            Tensor expected(Bool, left.shape());
            for (int64_t k = 0; k < left.total(); ++k) {
                expected.data<bool>()[k] =
                    kernels::evaluateStep({op}, left.data<double>()[k], right.data<double>()[k]) != 0;
            }
            forEachSimdTarget([&] {
                Tensor result(Bool, left.shape());
                kernels::findStepLoop(op, type)(left.convertedTo(type).data(), right.convertedTo(type).data(),
                                                result.data(), left.total());
                CHECK_THAT(result, IsEqualTo(expected));
            });
        }
    }
}

}  // namespace
}  // namespace gyre::test
