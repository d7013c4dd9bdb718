// What gyre does to the process around it: its threads, its children and its limits.

#include <gyre/tensor_io.hpp>

#include "core/cpu_limits.hpp"
#include "core/thread_pool.hpp"
#include "support/catch.hpp"
#include "support/files.hpp"
#include "support/model_builder.hpp"
#include "support/tensors.hpp"
#include "threads/models.hpp"

#ifdef __linux__
#include <fcntl.h>
#include <sched.h>
#include <sys/resource.h>
#include <sys/wait.h>
#include <unistd.h>

#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <filesystem>
#include <map>
#include <thread>

namespace gyre::test {
namespace {

int countThreads() {
    const std::filesystem::directory_iterator tasks("/proc/self/task");
    return static_cast<int>(std::distance(begin(tasks), end(tasks)));
}

/// Runs `work` in a child that then calls exit(), and gives its result. A child that hangs or crashes gives -1.
int resultInChild(const std::function<int()>& work) {
    constexpr unsigned kPatienceSeconds = 120;
    std::fflush(nullptr);
    const pid_t child = fork();
    if (child == 0) {
        alarm(kPatienceSeconds);
        std::exit([&]() noexcept { return work(); }());
    }
    int status = 0;
    waitpid(child, &status, 0);
    return WIFEXITED(status) ? WEXITSTATUS(status) : -1;
}

/// Calls `visit` on a worker.
void onWorker(const std::function<void()>& visit) {
    for (std::atomic<bool> isDone = false; !isDone;) {
        engine::ThreadPool(2).run(2, [&](int64_t, int worker) {
            if (worker == 1 && !isDone.exchange(true)) visit();
            std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
    }
}

// A child starts with one thread, so it shows how many its work needs.

TEST_CASE("Many Nets share one set of threads", "[threads][process]") {
    CHECK(resultInChild([] {
              const Tensor picture = randomPicture(16);
              std::vector<Net> nets;
              for (int k = 0; k < 20; ++k) run(nets.emplace_back(pictureNet(2 + k % 2)), {picture});
              return countThreads();
          }) == 3);
}

TEST_CASE("A float64 product runs on the threads that were asked for", "[threads][process]") {
    const int threads = GENERATE(1, 3);
    CHECK(resultInChild([&] {
              const Tensor x = randomTensor({200, 200}, DataType::Float64);
              runNode({.op = "MatMul", .inputs = {x, x}, .constantsFrom = 2, .threads = threads});
              return countThreads();
          }) == threads);
}

TEST_CASE("A child of fork() may run, change, destroy or just keep its parent's Net", "[threads][process]") {
    static Net net = pictureNet(3);
    const Tensor picture = randomPicture(24);
    const Tensor expected = run(net, {picture})[0];
    const auto threadsOfRightRun = [&] {
        return IsCloseTo(expected, 1e-5).match(run(net, {picture})[0]) ? countThreads() : 0;
    };

    CHECK(resultInChild([] { return 0; }) == 0);
    CHECK(resultInChild(threadsOfRightRun) == 3);
    CHECK(resultInChild([&] {
              net.setNumThreads(2);
              return threadsOfRightRun();
          }) == 2);
    CHECK(resultInChild([] {
              net = Net();
              return 0;
          }) == 0);
    CHECK(resultInChild([&] { return threadsOfRightRun() + resultInChild(threadsOfRightRun); }) == 6);
    CHECK_THAT(run(net, {picture})[0], IsEqualTo(expected));
}

TEST_CASE("A child gets workers even if another thread held them at the fork", "[threads][process]") {
    int result = -1;
    std::atomic<bool> isHeld = false;
    std::atomic<bool> isOver = false;
    std::thread holder([&] {
        engine::ThreadPool(16).run(16, [&](int64_t, int) {
            isHeld = true;
            while (!isOver) std::this_thread::sleep_for(std::chrono::milliseconds(1));
        });
    });
    while (!isHeld) std::this_thread::yield();
    result = resultInChild([] {
        onWorker([] {});
        // The other thread's memory would look leaked to exit().
        _exit(countThreads());
        return 0;
    });
    isOver = true;
    holder.join();
    CHECK(result == 2);
}

TEST_CASE("Workers may use all the cores although a pinned thread started them", "[threads][process]") {
    const auto countCores = [] {
        cpu_set_t cores{};
        sched_getaffinity(0, sizeof cores, &cores);
        return std::min(CPU_COUNT(&cores), 100);
    };
    CHECK(resultInChild([&] {
              int cores = 0;
              onThreads(1, [&](int) {
                  cpu_set_t one{};
                  CPU_SET(sched_getcpu(), &one);
                  sched_setaffinity(0, sizeof one, &one);
                  onWorker([&] { cores = countCores(); });
              });
              return cores;
          }) == countCores());
}

std::optional<int> quotaWith(const std::string& groups, const std::string& mounts,
                             std::map<std::string, std::string> files) {
    const ScratchFolder root;
    files["proc/self/cgroup"] = groups;
    files["proc/self/mountinfo"] = "22 1 8:1 / / rw,relatime shared:1 - ext4 /dev/sda1 rw\n" + mounts;
    for (const auto& [name, text] : files) {
        std::filesystem::create_directories(std::filesystem::path(root / name).parent_path());
        writeFile(root / name, text + "\n");
    }
    return engine::readCpuQuota(root / "");
}

TEST_CASE("The CPU quota is the tightest of a cgroup v2 and its ancestors, rounded up", "[threads]") {
    const std::string mounts = "30 22 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate";
    CHECK(quotaWith("0::/", mounts, {{"cg/cpu.max", "200000 100000"}}) == 2);
    CHECK(quotaWith("0::/", mounts, {{"cg/cpu.max", "1000 100000"}}) == 1);
    CHECK(quotaWith("0::/", mounts, {{"cg/cpu.max", "max 100000"}}) == std::nullopt);
    CHECK(quotaWith("0::/pod/job:1/task", mounts,
                    {{"cg/pod/cpu.max", "250000 100000"},
                     {"cg/pod/job:1/cpu.max", "max 100000"},
                     {"cg/pod/job:1/task/cpu.max", "800000 100000"},
                     {"cg/other/cpu.max", "100000 100000"}}) == 3);
    CHECK(quotaWith("", "", {}) == std::nullopt);
}

TEST_CASE("The CPU quota of cgroup v1 is found inside and outside a container", "[threads]") {
    const std::string groups = "5:cpuset:/other\n4:cpu,cpuacct:/docker/a1\n0::/";
    const auto mountOf = [](const std::string& group) {
        return "31 22 0:27 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n32 22 0:28 " + group +
               " /cg/cpu,cpuacct rw - cgroup cgroup rw,cpu,cpuacct";
    };
    const auto filesIn = [](const std::string& folder, const std::string& quota) {
        return std::map<std::string, std::string>{{folder + "/cpu.cfs_quota_us", quota},
                                                  {folder + "/cpu.cfs_period_us", "50000"}};
    };
    CHECK(quotaWith(groups, mountOf("/docker/a1"), filesIn("cg/cpu,cpuacct", "200000")) == 4);
    CHECK(quotaWith(groups, mountOf("/"), filesIn("cg/cpu,cpuacct/docker/a1", "75000")) == 2);
    CHECK(quotaWith(groups, mountOf("/"), filesIn("cg/cpu,cpuacct/docker/a1", "-1")) == std::nullopt);
}

TEST_CASE("A program that is killed while it writes a file leaves none", "[threads][process]") {
    const ScratchFolder folder;
    CHECK(resultInChild([&] {
              const rlimit none{0, 0};
              const rlimit small{1024, 1024};
              setrlimit(RLIMIT_CORE, &none);
              setrlimit(RLIMIT_FSIZE, &small);
              std::signal(SIGXFSZ, SIG_DFL);
              writeTensor(folder / "large.npy", randomTensor({4096}));
              return 0;
          }) == -1);
    // Only some file systems have files without names.
    if (const int unnamed = open((folder / "").c_str(), O_WRONLY | O_TMPFILE, 0600); unnamed >= 0) {
        close(unnamed);
        CHECK(std::filesystem::is_empty(folder / ""));
    }
}

}  // namespace
}  // namespace gyre::test
#endif
