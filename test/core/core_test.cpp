#include "core/memory.hpp"
#include "core/subnormals.hpp"
#include "core/thread_pool.hpp"
#include "core/weight.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <algorithm>
#include <atomic>
#include <cmath>
#include <stdexcept>
#include <thread>

namespace gyre::test {
namespace {

using engine::ThreadPool;

TEST_CASE("A Tensor refuses what would misread it", "[core]") {
    const Tensor tensor = counting({2, 3});
    CHECK_REFUSED(tensor.data<int>(), InputError, "float32[2, 3]", "int32");
    CHECK_REFUSED(tensor.reshaped({4, 2}), InputError, "6 elements", "has 8");
    CHECK_REFUSED(floats({3}, {1, 2}), InputError, "3 elements", "2 values");
    CHECK_REFUSED(Tensor(DataType::Float32, {2, -1}), InputError, "[2, -1]");
    CHECK_REFUSED(Tensor(DataType::Float32, {int64_t{1} << 40, int64_t{1} << 40}), ResourceError, "large");
    CHECK_REFUSED(Tensor(DataType::Float32, {int64_t{1} << 44}), ResourceError, "70.4 TB");
    CHECK_REFUSED(Shape(std::vector<int64_t>(13, 1)), UnsupportedError, "12");
}

TEST_CASE("Every float16 survives the way through float32, and the numbers between round to even", "[core]") {
    Tensor halves(DataType::Float16, {0x7c01});
    auto* bits = static_cast<uint16_t*>(halves.data());
    for (int64_t k = 0; k < halves.total(); ++k) bits[k] = static_cast<uint16_t>(k);
    const Tensor widened = halves.convertedTo(DataType::Float32);
    CHECK(widened.data<float>()[1] == std::ldexp(1.F, -24));
    CHECK(widened.data<float>()[0x7bff] == 65504);
    CHECK(std::isinf(widened.data<float>()[0x7c00]));
    const Tensor narrowed = widened.convertedTo(DataType::Float16);
    CHECK(std::equal(bits, bits + halves.total(), static_cast<const uint16_t*>(narrowed.data())));
    CHECK_THAT(floats({4}, {2049, 2051, -65519, 65520}).convertedTo(DataType::Float16).convertedTo(DataType::Float32),
               IsEqualTo(floats({4}, {2048, 2052, -65504, INFINITY})));
}

TEST_CASE("The pool runs each task once, on a worker that nothing else is using", "[core]") {
    ThreadPool pool(GENERATE(1, 2, 5));
    std::vector<std::atomic<int>> busy(pool.threads());
    std::atomic<int> clashes = 0;
    for (int call = 0; call < 500; ++call) {
        std::vector<std::atomic<int>> runs(randomInt(0, 40));
        pool.run(static_cast<int64_t>(runs.size()), [&](int64_t task, int worker) {
            clashes += busy.at(worker)++;
            pool.run(2, [&](int64_t, int innerWorker) {
                ++runs[task];
                clashes += runs.size() > 1 ? innerWorker : 0;
            });
            --busy[worker];
        });
        REQUIRE(std::vector<int>(runs.begin(), runs.end()) == std::vector<int>(runs.size(), 2));
    }
    CHECK(clashes == 0);
}

TEST_CASE("A task's exception reaches the caller, and the pool goes on", "[core]") {
    ThreadPool pool(3);
    const auto failing = [](int64_t task, int) {
        if (task == 7) throw std::runtime_error("seven");
    };
    CHECK_THROWS_AS(pool.run(9, failing), std::runtime_error);
    std::atomic<int64_t> covered = 0;
    pool.parallelFor(1000, 1e4, [&](int64_t first, int64_t last, int) { covered += last - first; });
    CHECK(covered == 1000);
}

TEST_CASE("A weight is packed once for each format, and isn't kept plain as well", "[core]") {
    struct Reversed final : engine::PackedWeight {
        size_t byteSize() const override { return values.size() * sizeof(float); }
        bool canUnpack() const override { return true; }
        void unpack(Tensor& plain) const override {
            ++unpacked;
            std::reverse_copy(values.begin(), values.end(), plain.data<float>());
        }
        std::vector<float> values;
        mutable int unpacked = 0;
    };
    int packed = 0;
    const auto pack = [&](const Tensor& plain) {
        ++packed;
        auto form = std::make_shared<Reversed>();
        form->values = plain.toVector<float>();
        std::ranges::reverse(form->values);
        return form;
    };
    const engine::WeightPtr weight = engine::makeWeight(counting({5000}));
    const auto form = weight->packed<Reversed>({.name = "reversed"}, pack);
    CHECK(weight->packed<Reversed>({.name = "reversed"}, pack) == form);
    CHECK(packed == 1);
    CHECK_THAT(weight->plain(), IsEqualTo(counting({5000})));
    CHECK(form->unpacked == 1);
    CHECK(weight->packed<Reversed>({.name = "reversed", .parameters = {1}}, pack) != form);
}

}  // namespace
#if defined(__x86_64__)
TEST_CASE("A pool's tasks flush subnormal numbers exactly while their caller does", "[core][threads]") {
    engine::ThreadPool pool(2);
    const auto countFlushingTasks = [&] {
        std::atomic<int> flushing{0};
        pool.run(8, [&](int64_t, int) {
            std::this_thread::sleep_for(std::chrono::milliseconds(2));  // so that the worker gets its share
            volatile float tiny = 1e-40F;
            flushing += tiny * 1e10F == 0 ? 1 : 0;
        });
        return flushing.load();
    };
    {
        const engine::FlushSubnormals flush;
        CHECK(countFlushingTasks() == 8);
    }
    CHECK(countFlushingTasks() == 0);
}
#endif

}  // namespace gyre::test
