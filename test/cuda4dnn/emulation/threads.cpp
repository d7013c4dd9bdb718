// The threads that are ready form a stack, so those that a barrier has just released run before any others. One warp,
// or one block, thus gets as far ahead as it may, which is when a missing barrier shows.

#include "cuda4dnn/emulation/threads.hpp"

#include "cuda4dnn/emulation/emulation.hpp"
#include "cuda4dnn/emulation/fiber.hpp"

#include <algorithm>
#include <array>
#include <memory>
#include <numeric>
#include <span>
#include <utility>
#include <vector>

namespace gyre::emulation {
namespace {

/// Rounds in which every thread that can run only spins, before that counts as a deadlock.
constexpr int kMostIdleRounds = 100;

struct Block;

struct Thread {
    Block* block = nullptr;
    uint3 index{};
    unsigned number = 0;
    /// Null before it starts and after it ends.
    Fiber* fiber = nullptr;
    const char* waitsAt = nullptr;
    unsigned clusterArrivals = 0;

    /// Its part in an exchange within its warp.
    unsigned mask = 0;
    unsigned source = 0;
    uint64_t given = 0;
    uint64_t received = 0;
};

struct Block {
    uint3 index{};
    std::vector<Thread> threads;
    size_t unfinished = 0;
    std::vector<unsigned char> shared;
    std::vector<Thread*> waiting;
    int barrierLine = 0;
    /// For each warp, the lanes that wait in an exchange.
    std::vector<unsigned> exchanging;
};

uint3 indexIn(const dim3& sizes, size_t number) {
    return {static_cast<unsigned>(number % sizes.x), static_cast<unsigned>(number / sizes.x % sizes.y),
            static_cast<unsigned>(number / sizes.x / sizes.y)};
}

size_t volumeOf(const dim3& sizes) { return size_t{sizes.x} * sizes.y * sizes.z; }

/// Orders a stack, whose last item is taken first.
template <typename T>
void arrange(std::span<T> items, uint32_t& seed) {
    if (machine().order == Order::Ascending) std::reverse(items.begin(), items.end());
    if (machine().order != Order::Shuffled) return;
    for (size_t left = items.size(); left > 1; --left) {
        seed = seed * 1664525 + 1013904223;
        std::swap(items[left - 1], items[uint64_t{seed} * left >> 32]);
    }
}

/// The blocks that are resident at once.
class Scheduler {
public:
    Scheduler(const Grid& grid, const std::function<void()>& body)
        : grid_(grid), body_(body), blocks_(grid.residentBlocks) {
        for (Block& block : blocks_) {
            block.threads.resize(volumeOf(grid.threads));
            block.exchanging.resize((block.threads.size() + kWarpLanes - 1) / kWarpLanes);
            for (unsigned number = 0; number < block.threads.size(); ++number) {
                block.threads[number] = {.block = &block, .index = indexIn(grid.threads, number), .number = number};
            }
        }
    }

    static Scheduler& active() { return *active_; }

    void run() {
        active_ = this;
        std::vector<size_t> waves(volumeOf(grid_.blocks) / blocks_.size());
        std::iota(waves.begin(), waves.end(), size_t{0});
        arrange(std::span(waves), seed_);
        for (; !waves.empty() && fault_.empty(); waves.pop_back()) runWave(waves.back() * blocks_.size());
        active_ = nullptr;
        if (fault_.empty()) return;
        reportFault(fault_);
        idle_.clear();
        fibers_.clear();
    }

    Thread& current() { return *current_; }

    void syncBlock(int line) {
        Block& block = *current_->block;
        if (!block.waiting.empty() && block.barrierLine != line) {
            fail("threads of a block wait at different __syncthreads, on lines " + std::to_string(block.barrierLine) +
                 " and " + std::to_string(line));
        }
        block.barrierLine = line;
        block.waiting.push_back(current_);
        if (block.waiting.size() == block.threads.size()) release(block.waiting);
        wait("__syncthreads");
    }

    uint64_t exchangeInWarp(unsigned mask, uint64_t value, unsigned source) {
        Thread& self = *current_;
        const unsigned warp = self.number / kWarpLanes;
        const std::span lanes = std::span(self.block->threads).subspan(size_t{warp} * kWarpLanes);
        if (lanes.size() < kWarpLanes) mask &= (1u << lanes.size()) - 1;
        const unsigned own = 1u << self.number % kWarpLanes;
        if ((mask & own) == 0 || (mask >> source & 1) == 0) fail("a shuffle's mask lacks its reader or its source");
        self.mask = mask;
        self.source = source;
        self.given = value;
        unsigned& arrived = self.block->exchanging[warp];
        arrived |= own;
        if ((arrived & mask) == mask) {
            arrived &= ~mask;
            const size_t first = ready_.size();
            for (unsigned left = mask; left != 0; left &= left - 1) {
                Thread& lane = lanes[static_cast<size_t>(__builtin_ctz(left))];
                if (lane.mask != mask) fail("the lanes of a shuffle disagree on its mask");
                lane.received = lanes[lane.source].given;
                ready_.push_back(&lane);
            }
            arrange(std::span(ready_).subspan(first), seed_);
        }
        wait("a shuffle or __syncwarp");
        return self.received;
    }

    void* sharedMemoryOfRank(void* own, unsigned rank) {
        if (!grid_.isClustered || rank >= blocks_.size()) fail("the cluster has no block of that rank");
        if (clusterPhase_ == 0) fail("another block's shared memory is used before that block is known to have begun");
        if (blocks_[rank].unfinished == 0) fail("the shared memory of a block that has ended is used");
        return blocks_[rank].shared.data() + (static_cast<unsigned char*>(own) - current_->block->shared.data());
    }

    void arriveInCluster() {
        if (!grid_.isClustered) fail("a cluster's barrier is used in a launch without clusters");
        if (current_->clusterArrivals++ != clusterPhase_) fail("a thread arrives twice at a cluster's barrier");
        idleRounds_ = 0;
        if (++clusterArrivals_ < blocks_.size() * blocks_[0].threads.size()) return;
        clusterArrivals_ = 0;
        ++clusterPhase_;
        release(waitingInCluster_);
    }

    void waitInCluster() {
        if (current_->clusterArrivals == clusterPhase_) {
            ready_.push_back(current_);
        } else {
            waitingInCluster_.push_back(current_);
        }
        wait("a cluster's barrier");
    }

    void yieldWhileSpinning() {
        spinning_.push_back(current_);
        current_->waitsAt = "a spin on memory";
        current_->fiber->suspend();
    }

private:
    void runWave(size_t firstBlock) {
        clusterPhase_ = 0;
        clusterArrivals_ = 0;
        for (Block& block : blocks_) {
            block.index = indexIn(grid_.blocks, firstBlock++);
            block.unfinished = block.threads.size();
            block.shared.assign(grid_.sharedBytes, 0xff);
            for (Thread& thread : block.threads) {
                thread.clusterArrivals = 0;
                ready_.push_back(&thread);
            }
        }
        arrange(std::span(ready_), seed_);
        while (fault_.empty()) {
            if (ready_.empty() && ++idleRounds_ < kMostIdleRounds) release(spinning_);
            if (ready_.empty()) return findStuckThread();
            takeNext();
            if (current_->fiber == nullptr) current_->fiber = idleFiber();
            current_->fiber->resume();
        }
    }

    void takeNext() {
        current_ = ready_.back();
        ready_.pop_back();
        threadIdx = current_->index;
        blockIdx = current_->block->index;
    }

    /// A fiber goes straight on to threads that haven't begun, so a kernel without barriers never switches.
    static void work() {
        while (true) {
            Scheduler& self = active();
            self.body_();
            Fiber* fiber = std::exchange(self.current_->fiber, nullptr);
            --self.current_->block->unfinished;
            self.idleRounds_ = 0;
            if (!self.ready_.empty() && self.ready_.back()->fiber == nullptr) {
                self.takeNext();
                self.current_->fiber = fiber;
            } else {
                idle_.push_back(fiber);
                fiber->suspend();
            }
        }
    }

    static Fiber* idleFiber() {
        if (idle_.empty()) return fibers_.emplace_back(std::make_unique<Fiber>(&work)).get();
        Fiber* fiber = idle_.back();
        idle_.pop_back();
        return fiber;
    }

    void release(std::vector<Thread*>& threads) {
        std::sort(threads.begin(), threads.end(), [](const Thread* left, const Thread* right) {
            return left->block != right->block ? left->block < right->block : left->number < right->number;
        });
        arrange(std::span(threads), seed_);
        ready_.insert(ready_.end(), threads.begin(), threads.end());
        threads.clear();
    }

    void wait(const char* place) {
        idleRounds_ = 0;
        current_->waitsAt = place;
        current_->fiber->suspend();
    }

    /// The thread is never resumed.
    void fail(std::string&& message) {
        fault_ = std::exchange(message, {});
        current_->fiber->suspend();
    }

    void findStuckThread() {
        for (const Block& block : blocks_) {
            for (size_t number = 0; block.unfinished != 0 && fault_.empty(); ++number) {
                if (block.threads[number].fiber == nullptr) continue;
                fault_ = "thread " + std::to_string(number) + " of block " + std::to_string(block.index.x) +
                         " waits for ever at " + block.threads[number].waitsAt;
            }
        }
    }

    static inline Scheduler* active_ = nullptr;
    static inline std::vector<std::unique_ptr<Fiber>> fibers_;
    static inline std::vector<Fiber*> idle_;
    static inline uint32_t seed_ = 1;

    const Grid& grid_;
    const std::function<void()>& body_;
    std::vector<Block> blocks_;
    Thread* current_ = nullptr;
    std::vector<Thread*> ready_;
    std::vector<Thread*> spinning_;
    std::vector<Thread*> waitingInCluster_;
    size_t clusterArrivals_ = 0;
    unsigned clusterPhase_ = 0;
    int idleRounds_ = 0;
    std::string fault_;
};

}  // namespace

void runGrid(const Grid& grid, const std::function<void()>& thread) {
    gridDim = grid.blocks;
    blockDim = grid.threads;
    ++counts().kernels;
    Scheduler(grid, thread).run();
}

unsigned ownLane() { return Scheduler::active().current().number % kWarpLanes; }
void syncBlock(int line) { Scheduler::active().syncBlock(line); }
uint64_t exchangeInWarp(unsigned mask, uint64_t value, unsigned source) {
    return Scheduler::active().exchangeInWarp(mask, value, source);
}
void* dynamicSharedMemory() { return Scheduler::active().current().block->shared.data(); }
void* sharedMemoryOfRank(void* own, unsigned rank) { return Scheduler::active().sharedMemoryOfRank(own, rank); }
void arriveInCluster() { Scheduler::active().arriveInCluster(); }
void waitInCluster() { Scheduler::active().waitInCluster(); }
void yieldWhileSpinning() { Scheduler::active().yieldWhileSpinning(); }

}  // namespace gyre::emulation
