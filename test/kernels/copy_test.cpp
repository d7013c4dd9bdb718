#include "kernels/copy.hpp"

#include "reference/positions.hpp"
#include "support/catch.hpp"
#include "support/layouts.hpp"
#include "support/simd.hpp"
#include "support/tensors.hpp"

#include <cstring>

namespace gyre::test {
namespace {

/// Axes in a random order, some reversed, some with gaps, and in a source some broadcast.
struct RandomLayout {
    RandomLayout(const Shape& shape, bool isSource) : strides(shape) {
        length = randomChoice({1, 1, 1, 2});
        for (const int64_t axis : randomPermutation(shape.size())) {
            const int64_t twist = randomInt(0, 11);
            strides[axis] = twist == 0 && isSource ? 0 : twist == 1 ? -length : length;
            if (twist == 1) first += length * (shape[axis] - 1);
            length *= shape[axis] + (twist == 2 ? 1 : 0);
        }
    }

    int64_t offsetOf(const reference::Position& position) const {
        int64_t offset = first;
        for (size_t axis = 0; axis < position.size(); ++axis) offset += position[axis] * strides[axis];
        return offset;
    }

    engine::Strides strides;
    int64_t first = 0;
    int64_t length = 1;
};

void checkCopy(const Shape& shape, int64_t size, engine::ThreadPool& pool) {
    const RandomLayout from(shape, true), to(shape, false);
    CAPTURE(shape, size, from.strides, to.strides);
    const std::vector<uint8_t> source = randomTensor({from.length * size}, DataType::UInt8, 1, 255).toVector<uint8_t>();
    std::vector<uint8_t> got(to.length * size), want(got);
    reference::forEachPosition(shape, [&](const reference::Position& position) {
        std::memcpy(&want[to.offsetOf(position) * size], &source[from.offsetOf(position) * size], size);
    });
    kernels::StridedCopy(size, shape, from.strides, to.strides)
        .run(&source[from.first * size], &got[to.first * size], pool);
    CHECK((got == want));
}

TEST_CASE("A strided copy writes each element and nothing else, between any layouts", "[copy]") {
    forEachSimdTarget([] {
        for (int trial = 0; trial < 400; ++trial) {
            Shape shape = randomShape(randomInt(0, 4), 1, 4);
            for (size_t axis = 0; axis < shape.size() && axis < 2; ++axis)
                shape[axis] = randomInt(1, randomFlag() ? 4 : 40);
            checkCopy(shape, randomChoice({4, 4, 4, 1, 2, 8}), engine::ThreadPool::serial());
        }
    });
}

TEST_CASE("Threads share a large strided copy", "[copy]") {
    engine::ThreadPool pool(3);
    for (const Shape& shape :
         {Shape{50001}, Shape{3, 15001}, Shape{201, 215}, Shape{2, 70, 301}, Shape{30, 5, 9, 33}}) {
        for (int trial = 0; trial < 3; ++trial) checkCopy(shape, 4, pool);
    }
}

TEST_CASE("Every float16 is widened and narrowed alike on each target", "[copy]") {
    Tensor halves(DataType::Float16, {1 << 16});
    for (int bits = 0; bits < 1 << 16; ++bits)
        static_cast<uint16_t*>(halves.data())[bits] = static_cast<uint16_t>(bits);
    const Tensor reals = randomTensor({1001}, DataType::Float32, -7e4, 7e4);
    forEachSimdTarget([&] {
        for (const Tensor& source : {halves, reals}) {
            Tensor target(source.type() == DataType::Float16 ? DataType::Float32 : DataType::Float16, source.shape());
            kernels::convert(source.data(), source.type(), target.data(), target.type(), source.total(),
                             engine::ThreadPool::serial());
            CHECK_THAT(target, IsEqualTo(source.convertedTo(target.type())));
        }
    });
}

}  // namespace
}  // namespace gyre::test
