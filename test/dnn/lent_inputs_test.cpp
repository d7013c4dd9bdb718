#include <gyre/dnn.hpp>

#include "runtime/block_pool.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"

#include <sys/mman.h>
#include <unistd.h>

#include <algorithm>
#include <deque>
#include <set>
#include <thread>

namespace gyre::test {
namespace {

/// Computes in place wherever the scheduler lets it, and loads its last vector whole.
Net negation(DataType type = DataType::Float32, const std::optional<Shape>& shape = {}) {
    ModelBuilder model;
    model.output(model.node("Neg", {model.input("x", type, shape)}));
    return model.load();
}

Tensor outputOf(Net& net) {
    std::vector<Tensor> outputs;
    net.forward(outputs);
    return outputs[0];
}

Tensor filled(int64_t count, float value) { return floats({count}, std::vector(static_cast<size_t>(count), value)); }

TEST_CASE("Each forward reads a lent input as it then is, and never writes it", "[inputs]") {
    Net net = negation();
    Tensor x = floats({3}, {1, 2, 3});
    net.lendInput(x);
    CHECK_THAT(outputOf(net), IsEqualTo(floats({3}, {-1, -2, -3})));
    x.data<float>()[1] = 7;
    CHECK_THAT(outputOf(net), IsEqualTo(floats({3}, {-1, -7, -3})));

    net.setInput(floats({3}, {4, 5, 6}));
    x.data<float>()[0] = 9;
    CHECK_THAT(outputOf(net), IsEqualTo(floats({3}, {-4, -5, -6})));
    CHECK_THAT(x, IsEqualTo(floats({3}, {9, 7, 3})));

    net.lendInput(cv::Mat(2, 2, CV_32F, cv::Scalar(8)));
    CHECK_THAT(outputOf(net), IsEqualTo(floats({2, 2}, {-8, -8, -8, -8})));

    std::vector<Tensor> outputs;
    net.forward(outputs);
    CHECK(countAllocations([&] {
              for (int round = 0; round < 3; ++round) {
                  outputs.clear();
                  net.forward(outputs);
              }
          }) == 0);
}

TEST_CASE("A result can be lent back as the next input", "[inputs]") {
    Net net = negation();
    net.setInput(cv::Mat(1, 4, CV_32F, cv::Scalar(1)));
    for (int round = 0; round < 5; ++round) {
        const cv::Mat y = net.forward();
        CHECK(y.at<float>(3) == (round % 2 == 0 ? -1 : 1));
        net.lendInput(y);
    }
}

TEST_CASE("Lent memory may end where its mapping does", "[inputs]") {
    const auto page = static_cast<size_t>(getpagesize());
    auto* const pages =
        static_cast<char*>(mmap(nullptr, 2 * page, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
    REQUIRE(mprotect(pages + page, page, PROT_NONE) == 0);
    Net net = negation();
    for (int64_t gap = 0; gap < 20; ++gap) {
        float* const values = reinterpret_cast<float*>(pages + page) - gap - 17;
        net.lendInput(Tensor::wrap(DataType::Float32, {17}, values));
        for (const float value : {1.F, 2.F}) {
            std::fill_n(values, 17, value);
            CHECK_THAT(outputOf(net), IsEqualTo(filled(17, -value)));
        }
    }
    munmap(pages, 2 * page);
}

TEST_CASE("A loan that would need a conversion is refused, and the input stays as it was", "[inputs]") {
    Net net = negation(DataType::Float32, Shape{-1, 2});
    net.setInput(floats({1, 2}, {1, 2}));
    CHECK_REFUSED(net.lendInput(Tensor(DataType::Float64, {1, 2})), InputError, "float64[1, 2]", "use setInput");
    CHECK_REFUSED(net.lendInput(Tensor(DataType::Float32, {1, 3})), InputError, "'x' is float32[1, 3]");
    CHECK_REFUSED(net.lendInput(Tensor()), InputError, "no tensor");
    CHECK_REFUSED(net.lendInput(cv::Mat(3, 4, CV_32F).colRange(0, 2)), InputError, "isn't continuous");
    alignas(float) char bytes[12] = {};
    CHECK_REFUSED(net.lendInput(Tensor::wrap(DataType::Float32, {1, 2}, bytes + 1)), InputError, "isn't aligned");
    CHECK_REFUSED(net.inputTensor({1, 3}), InputError, "'x' is float32[1, 3]");
    CHECK_REFUSED(net.inputTensor({1, 2}, "y"), InputError, "'y'");
    CHECK_THAT(outputOf(net), IsEqualTo(floats({1, 2}, {-1, -2})));
#if CV_VERSION_MAJOR < 5
    CHECK_REFUSED(negation(DataType::Int64).inputBlob({1, 2}), UnsupportedError, "int64", "use inputTensor");
#endif
}

TEST_CASE("An input's buffer starts as zeros, and lasts while its shape does", "[inputs]") {
    Net net = negation(DataType::Int64);
    net.setInput(ints({5, 5}));
    net.inputTensor({2}).data<int64_t>()[0] = 3;
    CHECK_THAT(outputOf(net), IsEqualTo(ints({-3, 0})));
    Tensor buffer = net.inputTensor({2});
    buffer.data<int64_t>()[1] = 4;
    CHECK_THAT(outputOf(net), IsEqualTo(ints({-3, -4})));
    CHECK_THAT(net.inputTensor({3}), IsEqualTo(ints({0, 0, 0})));
    CHECK_THAT(buffer, IsEqualTo(ints({3, 4})));
}

TEST_CASE("blobFromImage writes into an input's buffer, and refuses one of another size", "[inputs]") {
    Net net = negation(DataType::Float32, Shape{1, 3, -1, -1});
    cv::Mat image(9, 7, CV_8UC3);
    for (int frame = 0; frame < 2; ++frame) {
        cv::randu(image, 0, 256);
        blobFromImage(image, net.inputBlob({1, 3, 4, 5}), 0.5, {5, 4});
        CHECK_THAT(outputOf(net), IsEqualTo(toTensor(blobFromImage(image, -0.5, {5, 4}))));
    }
    cv::Mat blob = net.inputBlob({1, 3, 4, 5});
    CHECK_REFUSED(blobFromImage(image, blob), InputError, "float32[1, 3, 9, 7]", "buffer is float32[1, 3, 4, 5]");
}

TEST_CASE("Threads share the copy and the conversion of a large input", "[inputs]") {
    Net net = negation();
    net.setNumThreads(3);
    for (const DataType type : {DataType::Float32, DataType::Float64}) {
        const Tensor x = counting({50'001}, type);
        net.setInput(x);
        const Tensor y = outputOf(net);
        net.setInput(y);
        CHECK_THAT(outputOf(net), IsEqualTo(x.convertedTo(DataType::Float32)));
    }
}

TEST_CASE("Large results reuse the memory of dropped ones, and never of one that is held", "[results]") {
    constexpr int64_t kCount = 20'000;
    constexpr size_t kHeld = 3;
    std::deque<std::pair<Tensor, float>> held;
    std::set<const void*> addresses;
    const auto checkAndDropOldest = [&] {
        const auto& [result, value] = held.front();
        CHECK(std::count(result.data<float>(), result.data<float>() + result.total(), value) == result.total());
        std::thread([dropped = std::move(held.front())]() mutable { dropped = {}; }).join();
        held.pop_front();
    };
    {
        Net net = negation();
        // Taking the memory that malloc would hand out again leaves the reuse to the Net.
        std::vector<Tensor> others;
        for (int round = 0; round < 14; ++round) {
            net.setInput(filled(kCount - round, static_cast<float>(round)));
            held.emplace_back(outputOf(net), static_cast<float>(-round));
            addresses.insert(held.back().first.data());
            if (held.size() > kHeld) checkAndDropOldest();
            others.emplace_back(DataType::Float32, Shape{kCount - round});
        }
    }
    CHECK(addresses.size() <= kHeld + 2);
    while (!held.empty()) checkAndDropOldest();
}

TEST_CASE("A pool gives a block only to tensors of about its size", "[results]") {
    engine::BlockPool pool;
    const void* const large = pool.take(DataType::UInt8, {1 << 20}).data();
    CHECK(pool.take(DataType::UInt8, {600'000}).data() == large);
    CHECK(pool.take(DataType::UInt8, {400'000}).data() != large);
    CHECK(pool.take(DataType::UInt8, {1 << 20}).data() == large);
}

}  // namespace
}  // namespace gyre::test
