#include "bench/report.hpp"

#include "json.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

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

/// The time that the steps take, over the time that they stand for.
double realTimeFactor(const BenchReport& report) { return report.mean() / report.signalMilliseconds; }

}  // namespace

void printText(const BenchReport& report, const BenchOptions& options) {
    for (const auto& [name, tensor] : report.inputs) {
        const bool isRandom = std::ranges::count(report.randomInputs, name) > 0;
        fmt::print("input {}: {}{}\n", name, toString(tensor), isRandom ? ", random" : "");
    }
    if (options.layers) printLayers(report.layers);
    const char* const unit = options.stream ? "step" : "call";
    fmt::print("load {:.1f} ms, first {} {:.1f} ms{}\n", report.loadMilliseconds, unit, report.firstCallMilliseconds,
               options.stream ? "" : fmt::format(", arena {:.2f} MB", static_cast<double>(report.arenaBytes) / 1e6));
    fmt::print("median {:.4f} ms over {} {}s (fastest {:.4f}, 90th percentile {:.4f})\n", report.median(),
               report.times.size(), unit, report.times.front(), report.percentile(0.9));
    if (report.signalMilliseconds > 0) {
        fmt::print("real-time factor {:.3g}: a step stands for {:g} ms, and takes {:.4f} on average\n",
                   realTimeFactor(report), report.signalMilliseconds, report.mean());
    } else if (options.stream) {
        fmt::print("for the real-time factor, give --rate, and --hop if a step isn't one sample for each position\n");
    }
}

void printAsJson(const BenchReport& report, const BenchOptions& options) {
    Json json = {{"median_ms", report.median()},
                 {"min_ms", report.times.front()},
                 {"mean_ms", report.mean()},
                 {"p90_ms", report.percentile(0.9)},
                 {"calls", report.times.size()},
                 {"load_ms", report.loadMilliseconds},
                 {"first_call_ms", report.firstCallMilliseconds},
                 {"inputs", Json::object()},
                 {"random_inputs", report.randomInputs}};
    for (const NamedTensor& input : report.inputs) json["inputs"][input.name] = toJson(input.tensor.shape());
    if (options.stream) {
        const bool isKnown = report.signalMilliseconds > 0;
        json["signal_ms"] = isKnown ? Json(report.signalMilliseconds) : Json();
        json["real_time_factor"] = isKnown ? Json(realTimeFactor(report)) : Json();
    } else {
        json["arena_bytes"] = report.arenaBytes;
    }
    if (options.layers) json["layers"] = Json::array();
    const double total = totalMilliseconds(report.layers);
    for (const LayerProfile& layer : report.layers) {
        json["layers"].push_back({{"name", layer.name},
                                  {"type", layer.type},
                                  {"kernel", layer.kernel},
                                  {"device", layer.device},
                                  {"fallback_reason", layer.fallbackReason},
                                  {"output_shape", toJson(layer.outputShape)},
                                  {"ms", layer.milliseconds},
                                  {"share", ratio(layer.milliseconds, total)},
                                  {"gflops", gigaflops(layer)}});
    }
    printJson(json);
}

}  // namespace gyre::command
