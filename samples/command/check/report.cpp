#include "check/report.hpp"

#include "json.hpp"

#include <algorithm>

namespace gyre::command {
namespace {

void printComparison(const Comparison& result) {
    fmt::print("{:<7}  {}: {}{}", result.agrees() ? "agrees" : "DIFFERS", result.name, toString(result.type),
               toString(result.shape));
    if (!result.hasSameShape()) return fmt::print(", expected the shape {}\n", toString(result.rightShape));
    fmt::print(", max error {:.3g}, relative error {:.3g}{}\n", result.maxError, result.relativeError,
               result.notFinite > 0 ? fmt::format(", {} NaN or infinite on both sides", result.notFinite) : "");
    if (result.agrees()) return;
    fmt::print("{:9}{} of {} values are beyond the tolerance; the worst, at {}, is {:.7g} for {:.7g}\n", "",
               result.outside, result.shape.total(), toString(result.worstIndex), result.worstValue,
               result.worstRightValue);
}

Json toJson(const Comparison& result) {
    Json json = {{"name", result.name},
                 {"agrees", result.agrees()},
                 {"type", toString(result.type)},
                 {"shape", command::toJson(result.shape)},
                 {"expected_shape", command::toJson(result.rightShape)}};
    if (!result.hasSameShape()) return json;
    json["max_error"] = result.maxError;
    json["relative_error"] = result.relativeError;
    json["not_finite"] = result.notFinite;
    json["beyond_tolerance"] = result.outside;
    if (result.agrees()) return json;
    json["worst"] = {{"index", command::toJson(result.worstIndex)},
                     {"value", result.worstValue},
                     {"expected", result.worstRightValue}};
    return json;
}

}  // namespace

void printText(const CheckReport& report) {
    fmt::print("{} against {}, within {:g} + {:g} * |value|\n", report.tested, report.reference,
               report.tolerance.absolute, report.tolerance.relative);
    for (const auto& [name, tensor] : report.madeUp) fmt::print("random input {}: {}\n", name, toString(tensor));
    for (const Comparison& result : report.comparisons) printComparison(result);
    if (!report.unchecked.empty()) fmt::print("no value is expected of {}\n", listNames(report.unchecked));
    if (report.plainRunAgrees) {
        fmt::print("\nA plain run on the CPU agrees with this run, so no pass, precision or back end is the cause.\n");
    }
    if (!report.first) return;
    fmt::print("\nThe first tensor that differs from {} comes from {} '{}':\n", report.firstReference,
               report.origin.nodeType, report.origin.nodeName);
    printComparison(*report.first);
}

void printAsJson(const CheckReport& report) {
    Json json = {{"agrees", std::ranges::all_of(report.comparisons, &Comparison::agrees)},
                 {"tested", report.tested},
                 {"reference", report.reference},
                 {"atol", report.tolerance.absolute},
                 {"rtol", report.tolerance.relative},
                 {"random_inputs", namesOf(report.madeUp)},
                 {"outputs", Json::array()},
                 {"unchecked", report.unchecked},
                 {"first_difference", Json()}};
    for (const Comparison& result : report.comparisons) json["outputs"].push_back(toJson(result));
    if (report.first) {
        Json& first = json["first_difference"] = toJson(*report.first);
        first["node"] = report.origin.nodeName;
        first["operator"] = report.origin.nodeType;
        first["reference"] = report.firstReference;
    }
    printJson(json);
}

}  // namespace gyre::command
