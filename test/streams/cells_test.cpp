// What holds for a stream of each recurrent operator, over random sizes, layouts and cuts.

#include "streams/sequences.hpp"
#include "support/allocations.hpp"
#include "support/catch.hpp"
#include "support/tensors.hpp"

#include <thread>

namespace gyre::test {

TEST_CASE("Any cutting into chunks gives what the whole sequence gives", "[streams]") {
    const std::string op = GENERATE(from_range(kCellOperators));
    for (int trial = 0; trial < 12; ++trial) {
        const Cell cell = Cell::withRandomFormat(op);
        CAPTURE(op, trial, cell.format);
        Net net = cell.stacked(randomInt(1, 40)).load();
        net.enableFusion(trial % 4 != 0);
        const Tensor sequence = randomTensor(cell.shape(randomInt(2, 30), randomInt(1, 5), 3));
        const Tensor whole = run(net, {sequence})[0];

        Stream stream = net.openStream();
        for (const int64_t longest : {1, 4, 30}) {
            const std::vector<Tensor> chunks = cutAlong(sequence, cell.timeAxis(), longest);
            CHECK_THAT(joinAlong(feed(stream, chunks), cell.timeAxis()), IsCloseTo(whole, 1e-5));
            CHECK(stream.steps() == chunks.size());
            stream.reset();
        }
    }
}

TEST_CASE("A forked or restored stream continues exactly as the original", "[streams]") {
    const std::string op = GENERATE(from_range(kCellOperators));
    for (int trial = 0; trial < 6; ++trial) {
        const Cell cell = Cell::withRandomFormat(op);
        CAPTURE(op, trial, cell.format);
        const ModelBuilder model = cell.stacked(randomInt(1, 40));
        const int64_t batch = randomInt(1, 3);
        const auto chunks = [&](int64_t steps) {
            return cutAlong(randomTensor(cell.shape(steps, batch, 3)), cell.timeAxis(), 3);
        };
        Stream original = model.load().openStream();
        feed(original, chunks(trial * 2));

        Stream fork = original.fork();
        Stream detour = original.fork();
        Net other = model.load();
        Stream restored = other.openStream();
        feed(restored, chunks(trial % 2));
        restored.restore(original.save());
        CHECK(restored.steps() == original.steps());

        const std::vector<Tensor> rest = chunks(8);
        feed(detour, chunks(8));
        const Tensor expected = joinAlong(feed(original, rest), cell.timeAxis());
        CHECK_THAT(joinAlong(feed(fork, rest), cell.timeAxis()), IsEqualTo(expected));
        CHECK_THAT(joinAlong(feed(restored, rest), cell.timeAxis()), IsEqualTo(expected));
        CHECK(restored.save() == original.save());
    }
}

TEST_CASE("Streams that join and leave a batch give what they give one by one", "[streams]") {
    const Cell cell = Cell::withRandomFormat(GENERATE(from_range(kCellOperators)));
    const int threads = GENERATE(1, 3);
    CAPTURE(cell.op, cell.format, threads);
    Net net = cell.stacked(19).load();
    net.setNumThreads(threads);
    std::vector<Stream> together;
    std::vector<Stream> alone;
    for (int k = 0; k < 12; ++k) {
        together.push_back(net.openStream());
        alone.push_back(net.openStream());
    }

    for (int round = 0; round < 20; ++round) {
        std::vector<Stream*> present;
        std::vector<Tensor> frames;
        std::vector<Tensor> expected;
        for (size_t k = 0; k < together.size(); ++k) {
            if (randomInt(0, 9) == 0) {
                together[k] = net.openStream();
                alone[k].reset();
            }
            if (randomInt(0, 3) == 0) continue;
            present.push_back(&together[k]);
            frames.push_back(randomTensor(cell.shape(randomInt(1, 2), k < 8 ? 1 : 2, 3)));
            expected.push_back(alone[k].step(frames.back()));
        }
        const std::vector<Tensor> outputs = Stream::stepTogether(present, frames);
        REQUIRE(outputs.size() == expected.size());
        for (size_t k = 0; k < outputs.size(); ++k) {
            CHECK_THAT(outputs[k], IsCloseTo(expected[k], 1e-5));
            CHECK(present[k]->batchObstacle().empty());
        }
    }
}

TEST_CASE("Every cut of a saved state, and every flipped bit, is refused and changes nothing", "[streams]") {
    const Cell cell = Cell::withRandomFormat(GENERATE(from_range(kCellOperators)));
    CAPTURE(cell.op, cell.format);
    Stream stream = cell.stacked(2).load().openStream();
    stream.step(randomTensor(cell.shape(3, 1, 3)));
    const std::vector<unsigned char> saved = stream.save();
    stream.step(randomTensor(cell.shape(1, 1, 3)));
    const std::vector<unsigned char> before = stream.save();

    for (auto end = saved.begin(); end != saved.end(); ++end) {
        CHECK_REFUSED(stream.restore(std::vector(saved.begin(), end)), InputError, "cut short");
    }
    for (size_t bit = 0; bit < 8 * saved.size(); ++bit) {
        std::vector<unsigned char> damaged = saved;
        damaged[bit / 8] ^= 1U << bit % 8;
        CHECK_REFUSED(stream.restore(damaged), InputError, bit < 128 ? "saved state" : "checksum");
    }
    CHECK(stream.save() == before);
}

TEST_CASE("A steady step allocates nothing", "[streams]") {
    const bool isExposed = GENERATE(false, true);
    const bool isCallers = GENERATE(false, true);
    CAPTURE(isExposed, isCallers);
    Stream stream = (isExposed ? gruWithExposedState() : Cell().stacked()).load().openStream();
    std::vector<float> memory(3);
    const std::vector<Tensor> frames = {isCallers ? Tensor::wrap(DataType::Float32, {1, 1, 3}, memory.data())
                                                  : randomTensor({1, 1, 3})};
    Tensor output;
    std::vector<Tensor> outputs;
    const auto stepForOne = [&] {
        for (int k = 0; k < 5; ++k) output = stream.step(frames[0]);
    };
    stepForOne();
    CHECK(countAllocations(stepForOne) == 0);
    output = {};
    const auto stepForAll = [&] {
        for (int k = 0; k < 5; ++k) stream.step(frames, outputs);
    };
    stepForAll();
    CHECK(countAllocations(stepForAll) == 0);
}

TEST_CASE("Many streams of one Net run on several threads at once", "[streams][threads]") {
    constexpr int kThreads = 4;
    const bool isExposed = GENERATE(false, true);
    const ModelBuilder model = isExposed ? gruWithExposedState() : Cell().stacked(96);
    const Tensor sequence = randomTensor({24, 1, 3});
    const Tensor whole = model.load().openStream().step(sequence);
    Net net = model.load();
    net.setNumThreads(2);
    Stream ancestor = net.openStream();
    const Tensor start = ancestor.step(sliceAlong(sequence, 0, 0, 4));

    // Each thread has a fork, which shares state with the others', a restored stream, and streams of its own.
    std::vector<std::vector<Tensor>> results(kThreads);
    const auto work = [&](int thread) {
        std::vector<Stream> streams;
        streams.push_back(ancestor.fork());
        streams.emplace_back(net.openStream()).restore(ancestor.save());
        for (int k = 0; k < 6; ++k) streams.emplace_back(net.openStream()).step(sliceAlong(sequence, 0, 0, 4));
        std::vector<std::vector<Tensor>> parts(streams.size(), {start});
        const int64_t length = thread % 2 + 1;
        for (int64_t first = 4; first < 24; first += length) {
            const std::vector<Tensor> frames(streams.size(), sliceAlong(sequence, 0, first, length));
            std::vector<Tensor> outputs;
            if (first % 3 == 0) outputs = Stream::stepTogether(addressesOf(streams), frames);
            for (size_t k = 0; k < streams.size(); ++k) {
                parts[k].push_back(outputs.empty() ? streams[k].step(frames[k]) : outputs[k]);
            }
        }
        for (const std::vector<Tensor>& own : parts) results[thread].push_back(joinAlong(own, 0));
    };
    std::vector<std::thread> threads;
    threads.reserve(kThreads);
    for (int thread = 0; thread < kThreads; ++thread) threads.emplace_back(work, thread);
    for (std::thread& thread : threads) thread.join();
    for (const std::vector<Tensor>& own : results) {
        for (const Tensor& result : own) CHECK_THAT(result, IsCloseTo(whole, 1e-5));
    }
}

}  // namespace gyre::test
