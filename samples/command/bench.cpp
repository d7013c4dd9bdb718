#include "common.hpp"
#include "json.hpp"
#include "random_inputs.hpp"

#include <algorithm>
#include <chrono>
#include <functional>

namespace gyre::command {
namespace {

using Clock = std::chrono::steady_clock;

/// The first call plans and packs; the second finds the memory already touched.
constexpr std::size_t kWarmUpCalls = 2;
constexpr double kWarmUpShare = 0.1;
constexpr std::size_t kFewestTimedCalls = 5;

double millisecondsSince(Clock::time_point start) {
    return std::chrono::duration<double, std::milli>(Clock::now() - start).count();
}

/// Each call's milliseconds, in order.
std::vector<double> timeCalls(const std::function<void()>& call, double seconds, std::size_t fewest) {
    std::vector<double> times;
    for (const auto begin = Clock::now(); times.size() < fewest || millisecondsSince(begin) < 1000 * seconds;) {
        const auto start = Clock::now();
        call();
        times.push_back(millisecondsSince(start));
    }
    return times;
}

/// An input of another type than the model's has to be converted.
bool canLend(const Net& net, const NamedTensor& given) {
    return std::ranges::any_of(net.inputs(), [&](const TensorInfo& input) {
        return input.name == given.name && input.type == given.tensor.type();
    });
}

struct Report {
    double percentile(double share) const { return times[static_cast<std::size_t>(share * (times.size() - 1))]; }
    double median() const { return (times[times.size() / 2] + times[(times.size() - 1) / 2]) / 2; }

    std::vector<NamedTensor> inputs;
    double loadMilliseconds = 0;
    double firstCallMilliseconds = 0;
    std::size_t arenaBytes = 0;
    /// Sorted.
    std::vector<double> times;
    /// With median times.
    std::vector<LayerProfile> layers;
};

/// Asking for a profile disturbs the caches, so these calls are apart from those that give the median.
std::vector<LayerProfile> medianProfile(const Net& net, const std::function<void()>& call, double seconds) {
    std::vector<LayerProfile> layers = net.profile();
    std::vector<std::vector<double>> times(layers.size());
    const auto callAndNote = [&] {
        call();
        const std::vector<LayerProfile> latest = net.profile();
        for (std::size_t k = 0; k < layers.size(); ++k)
            times[k].push_back(k < latest.size() ? latest[k].milliseconds : 0);
    };
    timeCalls(callAndNote, seconds, kFewestTimedCalls);
    for (std::size_t k = 0; k < layers.size(); ++k) {
        std::sort(times[k].begin(), times[k].end());
        layers[k].milliseconds = times[k][times[k].size() / 2];
    }
    return layers;
}

double totalMilliseconds(const std::vector<LayerProfile>& layers) {
    double total = 0;
    for (const LayerProfile& layer : layers) total += layer.milliseconds;
    return total;
}

double ratio(double part, double whole) { return whole > 0 ? part / whole : 0; }

double gigaflops(const LayerProfile& layer) {
    return ratio(static_cast<double>(layer.flops), 1e6 * layer.milliseconds);
}

void printLayers(const std::vector<LayerProfile>& layers) {
    const double total = totalMilliseconds(layers);
    std::size_t typeWidth = 8;
    std::size_t kernelWidth = 6;
    std::map<std::string, LayerProfile> byType;
    for (const LayerProfile& layer : layers) {
        typeWidth = std::max(typeWidth, layer.type.size());
        kernelWidth = std::max(kernelWidth, layer.kernel.size());
        byType[layer.type].milliseconds += layer.milliseconds;
        byType[layer.type].flops += layer.flops;
    }
    const auto figures = [&](const LayerProfile& layer) {
        return fmt::format("{:>10.4f} {:>6.1f}% {:>8.1f}", layer.milliseconds, 100 * ratio(layer.milliseconds, total),
                           gigaflops(layer));
    };
    const std::string heading = fmt::format("{:>10} {:>7} {:>8}  operator", "ms", "share", "GFLOP/s");
    fmt::print("\n{}{:{}}  {:<{}}  device  {:<22}  name\n", heading, "", typeWidth - 8, "kernel", kernelWidth,
               "output");
    for (const LayerProfile& layer : layers) {
        fmt::print("{}  {:<{}}  {:<{}}  {:<6}  {:<22}  {}{}\n", figures(layer), layer.type, typeWidth, layer.kernel,
                   kernelWidth, layer.device, toString(layer.outputShape), layer.name,
                   layer.fallbackReason.empty() ? "" : " (on the CPU: " + layer.fallbackReason + ")");
    }

    std::multimap<double, std::string, std::greater<>> slowestFirst;
    for (const auto& [type, sum] : byType) slowestFirst.emplace(sum.milliseconds, figures(sum) + "  " + type);
    fmt::print("\n{}\n", heading);
    for (const auto& [milliseconds, line] : slowestFirst) fmt::print("{}\n", line);
    fmt::print("{:>10.4f} in {} layers\n\n", total, layers.size());
}

void printText(const Report& report, bool withLayers) {
    for (const NamedTensor& input : report.inputs) fmt::print("input {}: {}\n", input.name, toString(input.tensor));
    if (withLayers) printLayers(report.layers);
    fmt::print("load {:.1f} ms, first call {:.1f} ms, arena {:.2f} MB\n", report.loadMilliseconds,
               report.firstCallMilliseconds, static_cast<double>(report.arenaBytes) / 1e6);
    fmt::print("median {:.4f} ms over {} calls (fastest {:.4f}, 90th percentile {:.4f})\n", report.median(),
               report.times.size(), report.times.front(), report.percentile(0.9));
}

Json toJson(const Report& report, bool withLayers) {
    Json json = {{"median_ms", report.median()},       {"min_ms", report.times.front()},
                 {"p90_ms", report.percentile(0.9)},   {"calls", report.times.size()},
                 {"load_ms", report.loadMilliseconds}, {"first_call_ms", report.firstCallMilliseconds},
                 {"arena_bytes", report.arenaBytes},   {"inputs", Json::object()}};
    for (const NamedTensor& input : report.inputs) json["inputs"][input.name] = command::toJson(input.tensor.shape());
    if (withLayers) json["layers"] = Json::array();
    const double total = totalMilliseconds(report.layers);
    for (const LayerProfile& layer : report.layers) {
        json["layers"].push_back({{"name", layer.name},
                                  {"type", layer.type},
                                  {"kernel", layer.kernel},
                                  {"device", layer.device},
                                  {"fallback_reason", layer.fallbackReason},
                                  {"output_shape", command::toJson(layer.outputShape)},
                                  {"ms", layer.milliseconds},
                                  {"share", ratio(layer.milliseconds, total)},
                                  {"gflops", gigaflops(layer)}});
    }
    return json;
}

}  // namespace

void bench(const ModelOptions& model, const BenchOptions& options) {
    Report report;
    const auto start = Clock::now();
    ModelOptions withoutDeadline = model;
    withoutDeadline.timeout = 0;
    Net net = loadNet(withoutDeadline);
    report.loadMilliseconds = millisecondsSince(start);
    // Here the timeout limits each call, since --seconds says how long to go on.
    net.setTimeLimit(std::chrono::duration<double>(model.timeout));
    report.inputs = readInputs(options.inputs);
    addRandomInputs(net, report.inputs);

    std::vector<const NamedTensor*> copied;
    std::vector<const NamedTensor*> lent;
    for (const NamedTensor& input : report.inputs) {
        (options.copyInputs || !canLend(net, input) ? copied : lent).push_back(&input);
    }
    std::vector<Tensor> outputs;
    const std::function<void()> call = [&] {
        outputs.clear();
        for (const NamedTensor* input : copied) net.setInput(input->tensor, input->name);
        for (const NamedTensor* input : lent) net.lendInput(input->tensor, input->name);
        net.forward(outputs);
    };
    report.firstCallMilliseconds = timeCalls(call, kWarmUpShare * options.seconds, kWarmUpCalls).front();
    report.times = timeCalls(call, options.seconds, kFewestTimedCalls);
    std::ranges::sort(report.times);
    report.arenaBytes = net.arenaBytes();
    if (options.layers && model.backend == "cuda") {
        // The layers of a replayed graph have no times of their own.
        net.enablePass("replay", false);
        call();
    }
    if (options.layers) report.layers = medianProfile(net, call, options.seconds);

    if (options.json) return printJson(toJson(report, options.layers));
    printText(report, options.layers);
}

}  // namespace gyre::command
