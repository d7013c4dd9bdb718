#pragma once

// gyre::compat has the names of cv::dnn and no others. So `using namespace cv; using namespace gyre::compat;` is
// unambiguous, whereas gyre itself has an Error and a DataType, as cv has.

#include <gyre/all_layers.hpp>
#include <gyre/blob.hpp>
#include <gyre/decoding.hpp>
#include <gyre/model.hpp>
#include <gyre/net.hpp>
#include <gyre/tensor_io.hpp>

namespace gyre::compat {

// Nets
using gyre::Net, gyre::readNet, gyre::readNetFromONNX, gyre::readTensorFromONNX, gyre::EngineType, gyre::ENGINE_AUTO,
    gyre::ENGINE_CLASSIC, gyre::ENGINE_NEW;

// Back ends and targets
using gyre::Backend, gyre::Target, gyre::getAvailableBackends, gyre::getAvailableTargets, gyre::DNN_BACKEND_DEFAULT,
    gyre::DNN_BACKEND_HALIDE, gyre::DNN_BACKEND_INFERENCE_ENGINE, gyre::DNN_BACKEND_OPENCV, gyre::DNN_BACKEND_VKCOM,
    gyre::DNN_BACKEND_CUDA, gyre::DNN_BACKEND_WEBNN, gyre::DNN_BACKEND_TIMVX, gyre::DNN_BACKEND_CANN,
    gyre::DNN_TARGET_CPU, gyre::DNN_TARGET_OPENCL, gyre::DNN_TARGET_OPENCL_FP16, gyre::DNN_TARGET_MYRIAD,
    gyre::DNN_TARGET_VULKAN, gyre::DNN_TARGET_FPGA, gyre::DNN_TARGET_CUDA, gyre::DNN_TARGET_CUDA_FP16,
    gyre::DNN_TARGET_HDDL, gyre::DNN_TARGET_NPU, gyre::DNN_TARGET_CPU_FP16, gyre::DNN_TARGET_CPU_INT8;

// Layers
using gyre::Dict, gyre::DictValue, gyre::LayerParams, gyre::Layer, gyre::LayerFactory, gyre::BaseConvolutionLayer,
    gyre::ConvolutionLayer, gyre::GRULayer, gyre::LSTMLayer, gyre::RNNLayer, gyre::MatShape, gyre::MatType, gyre::shape,
    gyre::total;

// Pictures
using gyre::blobFromImage, gyre::blobFromImages, gyre::blobFromImageWithParams, gyre::blobFromImagesWithParams,
    gyre::imagesFromBlob, gyre::Image2BlobParams, gyre::DataLayout, gyre::DNN_LAYOUT_NCHW, gyre::DNN_LAYOUT_NHWC,
    gyre::ImagePaddingMode, gyre::DNN_PMODE_NULL, gyre::DNN_PMODE_CROP_CENTER, gyre::DNN_PMODE_LETTERBOX;

// Boxes
using gyre::NMSBoxes, gyre::NMSBoxesBatched, gyre::softNMSBoxes, gyre::SoftNMSMethod;

// Whole tasks
using gyre::Model, gyre::ClassificationModel, gyre::DetectionModel, gyre::KeypointsModel, gyre::SegmentationModel,
    gyre::TextDetectionModel, gyre::TextDetectionModel_DB, gyre::TextDetectionModel_EAST, gyre::TextRecognitionModel;

}  // namespace gyre::compat
