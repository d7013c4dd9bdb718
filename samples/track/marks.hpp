#pragma once

#include <opencv2/core.hpp>

/// Marks the model's two answers, in pixels: a green ring for the one with state, and a red cross for the one without.
void drawMarks(cv::Mat& frame, const cv::Point& withState, const cv::Point& without);

/// Adds a strip below the frame that says what the marks mean.
void addLegend(cv::Mat& frame);
