#pragma once

#include "samples/run_sample.hpp"

#include <nlohmann/json.hpp>
#include <opencv2/core.hpp>

#include <sstream>

namespace gyre::test {

using Json = nlohmann::json;

/// What a sample prints with --json: one object for each frame.
inline std::vector<Json> jsonOf(const std::string& name, Arguments arguments) {
    arguments.emplace_back("--json");
    std::istringstream text(outputOf(name, arguments));
    std::vector<Json> frames;
    for (std::string line; std::getline(text, line);) frames.push_back(Json::parse(line));
    return frames;
}

inline cv::Rect boxOf(const Json& item) { return {item["box"][0], item["box"][1], item["box"][2], item["box"][3]}; }

}  // namespace gyre::test
