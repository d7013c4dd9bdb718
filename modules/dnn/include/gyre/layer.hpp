#pragma once

// The base of gyre's layer classes and of your own, with cv::dnn's signatures.

#include <gyre/export.hpp>
#include <gyre/layer_params.hpp>

#include <opencv2/core.hpp>

#include <cstdint>
#include <string>
#include <vector>

namespace gyre {

#if CV_VERSION_MAJOR >= 5
using MatShape = cv::MatShape;
#else
using MatShape = std::vector<int>;
#endif

/// An OpenCV type, such as CV_32F.
using MatType = int;

GYRE_API MatShape shape(const cv::Mat& mat);
/// The sizes up to the first negative one.
GYRE_API MatShape shape(int size0, int size1 = -1, int size2 = -1, int size3 = -1);
/// The product of the sizes of axes [start, end); -1 stands for the shape's own start or end.
GYRE_API int total(const MatShape& sizes, int start = -1, int end = -1);

/// A gradient for each input and each blob, in the same type and shape. The gradient of an empty Mat or of a mask is
/// empty.
struct LayerGradients {
    std::vector<cv::Mat> inputs;
    std::vector<cv::Mat> blobs;
};

/// To write a layer, override getMemoryShapes and forward. A Net gives it continuous Mats, with the outputs and
/// internals allocated, and calls finalize before forward whenever their shapes change. Clones of the Net and its
/// streams share the layer object, and only one of them calls it at a time.
class GYRE_API Layer : public cv::Algorithm {
public:
    Layer();
    explicit Layer(const LayerParams& params);
    ~Layer() override;

    /// Takes the name, the type and the blobs.
    void setParamsFrom(const LayerParams& params);

    /// By default, as many outputs as there are inputs or as are required, each shaped like the first input. Returns
    /// whether the layer could work in place.
    virtual bool getMemoryShapes(const std::vector<MatShape>& inputs, int requiredOutputs,
                                 std::vector<MatShape>& outputs, std::vector<MatShape>& internals) const;
    /// By default, the outputs and internals have the type of the first input.
    virtual void getTypes(const std::vector<MatType>& inputs, int requiredOutputs, int requiredInternals,
                          std::vector<MatType>& outputs, std::vector<MatType>& internals) const;
    virtual std::int64_t getFLOPS(const std::vector<MatShape>& inputs, const std::vector<MatShape>& outputs) const;

    /// Whether index i along this axis of each output comes from index i along the same axis of the inputs alone, and
    /// in the same way for every i. A stream needs that of its axis of time, and a batch of streams of its samples. By
    /// default no axis is kept.
    virtual bool keepsAxis(const std::vector<MatShape>& inputs, int axis) const;

    /// Called before finalize, with the inputs' new shapes.
    virtual bool updateMemoryShapes(const std::vector<MatShape>& inputs);
    virtual void finalize(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs);
    virtual void forward(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs,
                         cv::OutputArrayOfArrays internals);

    /// The derivatives of the sum of outputs * outputGradients, at these inputs. An empty or missing gradient is zeros.
    /// It needs no forward beforehand. gyre's five layer classes implement it; the default is an UnsupportedError.
    virtual LayerGradients backward(cv::InputArrayOfArrays inputs, cv::InputArrayOfArrays outputGradients);

    /// The position of an input or output that has a name, as in Net::connect("lstm.c", ...), or -1.
    virtual int inputNameToIndex(std::string inputName);
    virtual int outputNameToIndex(const std::string& outputName);
    virtual bool supportBackend(int backendId);

    /// OpenCV's older forms. The default finalize and forward above call these; forward does so through
    /// forward_fallback.
    virtual void finalize(const std::vector<cv::Mat*>& inputs, std::vector<cv::Mat>& outputs);
    virtual void forward(std::vector<cv::Mat*>& inputs, std::vector<cv::Mat>& outputs, std::vector<cv::Mat>& internals);
    void forward_fallback(cv::InputArrayOfArrays inputs, cv::OutputArrayOfArrays outputs,
                          cv::OutputArrayOfArrays internals);
    void finalize(const std::vector<cv::Mat>& inputs, std::vector<cv::Mat>& outputs);
    /// finalize, then forward.
    void run(const std::vector<cv::Mat>& inputs, std::vector<cv::Mat>& outputs, std::vector<cv::Mat>& internals);

    /// The learned weights, which gyre's layers pack once, and again after a change. A replaced blob is always noticed.
    /// In a Net, so is a change to a blob's elements: see Net::getLayer. A layer that is used alone notices such a
    /// change at finalize, and on every call once backward has been used.
    std::vector<cv::Mat> blobs;
    std::string name;
    std::string type;
    int preferableTarget = 0;
};

/// Layer classes by type, for Net::addLayer and for the ONNX operators that gyre lacks. Thread-safe.
class GYRE_API LayerFactory {
public:
    using Constructor = cv::Ptr<Layer> (*)(LayerParams& params);

    LayerFactory() = delete;

    /// Hides any earlier class of that type until it is unregistered. An ONNX node outside the default domain is looked
    /// up as "domain.Operator" and then as "Operator". Its attributes become parameters, and its constant inputs blobs.
    static void registerLayer(const std::string& type, Constructor constructor);
    static void unregisterLayer(const std::string& type);
    static bool isLayerRegistered(const std::string& type);
    /// Null if the type is not registered.
    static cv::Ptr<Layer> createLayerInstance(const std::string& type, LayerParams& params);
};

}  // namespace gyre

/// Registers a class that has a static create(params), as CV_DNN_REGISTER_LAYER_CLASS does.
#define GYRE_REGISTER_LAYER_CLASS(type, Class) \
    gyre::LayerFactory::registerLayer(         \
        #type, [](gyre::LayerParams& gyreParams) -> cv::Ptr<gyre::Layer> { return Class::create(gyreParams); })
