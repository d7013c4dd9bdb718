#pragma once

#include <gyre/net.hpp>

#include <vector>

/// Finds the lines of text in a frame with one of PP-OCR's detectors, in reading order. A line runs along its
/// rectangle's width.
std::vector<cv::RotatedRect> findLines(gyre::Net& detector, const cv::Mat& frame);

/// Cuts a line out of the frame, and turns it level.
cv::Mat cutOut(const cv::Mat& frame, const cv::RotatedRect& line);
