#pragma once

#include "detection.hpp"

#include <gyre/net.hpp>

/// Prepares a frame for one kind of model, runs the model and decodes its outputs.
using Detector = Candidates (*)(gyre::Net& net, const cv::Mat& frame, float threshold);

Candidates detectWithYuNet(gyre::Net& net, const cv::Mat& frame, float threshold);
Candidates detectWithFastestDet(gyre::Net& net, const cv::Mat& frame, float threshold);
Candidates detectWithYolo(gyre::Net& net, const cv::Mat& frame, float threshold);

/// Tells the kinds apart by the inputs and outputs that the model declares. Null if it is none of them.
Detector detectorFor(const gyre::Net& net);
