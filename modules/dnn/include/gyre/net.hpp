#pragma once

#include <gyre/cancel_token.hpp>
#include <gyre/device_tensor.hpp>
#include <gyre/error.hpp>
#include <gyre/layer.hpp>
#include <gyre/model_info.hpp>
#include <gyre/tensor.hpp>

#include <opencv2/core.hpp>
#include <opencv2/core/async.hpp>

#include <chrono>
#include <initializer_list>
#include <memory>
#include <string>
#include <utility>
#include <vector>

/// CUDA's cudaStream_t is a pointer to this type.
struct CUstream_st;  // NOLINT(readability-identifier-naming)

namespace gyre {

/// Numbered as in cv::dnn. The default and "OpenCV" back ends are both gyre's own CPU engine.
/// getAvailableBackends lists the back ends that can be used.
enum Backend {
    DNN_BACKEND_DEFAULT = 0,
    DNN_BACKEND_HALIDE = 1,
    DNN_BACKEND_INFERENCE_ENGINE = 2,
    DNN_BACKEND_OPENCV = 3,
    DNN_BACKEND_VKCOM = 4,
    DNN_BACKEND_CUDA = 5,
    DNN_BACKEND_WEBNN = 6,
    DNN_BACKEND_TIMVX = 7,
    DNN_BACKEND_CANN = 8,
};

/// Numbered as in cv::dnn, which has no DNN_TARGET_CPU_INT8. With DNN_TARGET_CPU_FP16, recurrent layers and matrix
/// products store their large weights in half precision; with DNN_TARGET_CPU_INT8, in 8 bits with a scale for each
/// output. With DNN_TARGET_CUDA_FP16, the operands of products are in half precision too. Results stay float32.
enum Target {
    DNN_TARGET_CPU = 0,
    DNN_TARGET_OPENCL = 1,
    DNN_TARGET_OPENCL_FP16 = 2,
    DNN_TARGET_MYRIAD = 3,
    DNN_TARGET_VULKAN = 4,
    DNN_TARGET_FPGA = 5,
    DNN_TARGET_CUDA = 6,
    DNN_TARGET_CUDA_FP16 = 7,
    DNN_TARGET_HDDL = 8,
    DNN_TARGET_NPU = 9,
    DNN_TARGET_CPU_FP16 = 10,
    DNN_TARGET_CPU_INT8 = 100,
};

/// Asking about CUDA loads its driver and libraries.
GYRE_API std::vector<std::pair<Backend, Target>> getAvailableBackends();
GYRE_API std::vector<Target> getAvailableTargets(Backend backend);

/// OpenCV 5's choice among its engines. gyre has a single engine, so the choice has no effect.
enum EngineType { ENGINE_CLASSIC = 1, ENGINE_NEW = 2, ENGINE_AUTO = 3 };

/// One MatShape, or one for each of a Net's inputs. An empty MatShape stands for the shape that the input is set to, or
/// else for its declared shape.
struct InputShapes {
    InputShapes(const MatShape& only) : shapes{only} {}
    InputShapes(std::initializer_list<int> sizes) : shapes{MatShape(sizes)} {}
    InputShapes(std::vector<MatShape> all) : shapes(std::move(all)) {}
    InputShapes(std::initializer_list<MatShape> all) : shapes(all) {}

    std::vector<MatShape> shapes;
};

/// The inputs' types, which OpenCV 5 passes beside their shapes. They count only where the model declares none.
struct InputTypes {
    InputTypes(MatType only) : types{only} {}
    InputTypes(std::vector<MatType> all) : types(std::move(all)) {}
    InputTypes(std::initializer_list<MatType> all) : types(all) {}

    std::vector<MatType> types;
};

class Stream;
struct StreamOptions;

/// A model, ready to run. Copies of a Net share everything, as in OpenCV. A call that throws leaves the Net usable.
///
/// A Net serves one thread at a time: a call that sets an input, runs, edits or changes a setting is an InputError
/// while another thread is in such a call. Give each thread its own clone(). Any thread may call clone, openStream and
/// the methods that describe inputs, outputs and layers, even during a forward.
class GYRE_API Net {
public:
    Net();

    bool empty() const;
    const std::vector<TensorInfo>& inputs() const;
    const std::vector<TensorInfo>& outputs() const;
    /// The inputs that have a default value in the model, which inputs() leaves out. setInput takes them by name.
    const std::vector<TensorInfo>& optionalInputs() const;

    /// Replaces the shape that the model declares for an input, so that a model exported for one size or batch takes
    /// another. A size of -1 is free, and the rank must stay. An input that is set and no longer fits becomes unset,
    /// and the sizes in outputs() become free. Sizes that the exporter wrote into the graph, as a Reshape's constant,
    /// stay: where they don't fit, forward is an InputError that names the node.
    void setInputShape(const std::string& inputName, const MatShape& shape);
    /// OpenCV 5 doesn't turn a list in braces into a MatShape by itself.
    void setInputShape(const std::string& inputName, std::initializer_list<int> shape) {
        setInputShape(inputName, MatShape(shape));
    }

    /// Sets an input to a copy of (blob - mean) * scalefactor, with one mean for each index of axis 1. An empty name
    /// means the first input. Shapes may change on every call.
    void setInput(cv::InputArray blob, const std::string& name = "", double scalefactor = 1.0,
                  const cv::Scalar& mean = cv::Scalar());
    /// Sets an input to a copy of `tensor`. Floating-point types convert to each other, and so do integer types. In
    /// both forms of setInput, a value that is out of the range of the input's type is an InputError.
    void setInput(const Tensor& tensor, const std::string& name = "");

    /// Sets an input without a copy: each forward reads the elements as they then are, until the input is set again.
    /// They must be continuous and of the input's own type, and must not change during a forward. The Net never writes
    /// them. It shares their ownership, so only memory that a Mat or Tensor merely wraps is yours to keep alive.
    void lendInput(cv::InputArray blob, const std::string& name = "");
    void lendInput(const Tensor& tensor, const std::string& name = "");
    /// Gives a buffer of this shape and of the input's type, to fill in place, and lends it to the input. Asking again
    /// for the same shape gives the same buffer, with its values; a new buffer holds zeros.
    cv::Mat inputBlob(const MatShape& shape, const std::string& name = "");
    cv::Mat inputBlob(std::initializer_list<int> shape, const std::string& name = "") {
        return inputBlob(MatShape(shape), name);
    }
    Tensor inputTensor(const Shape& shape, const std::string& name = "");

    /// Computes the output, inner tensor or node of that name; by default the model's first output, or the last layer
    /// that was added. A result is the caller's: later calls don't change it.
    cv::Mat forward(const std::string& outputName = "");
    /// A vector of Mat gets all the outputs of a node or layer.
    void forward(cv::OutputArrayOfArrays outputBlobs, const std::string& outputName = "");
    void forward(cv::OutputArrayOfArrays outputBlobs, const std::vector<std::string>& outBlobNames);
    void forward(std::vector<std::vector<cv::Mat>>& outputBlobs, const std::vector<std::string>& outBlobNames);
    /// Computes the named tensors, or all the model's outputs, with their exact types and shapes.
    void forward(std::vector<Tensor>& outputs, const std::vector<std::string>& names = {});
    /// Copies the inputs and returns at once; the result's get() gives what forward would, or throws what it would.
    /// Requests run in order on a background thread, each with the weights and settings of the time of its call. The
    /// Net is free for other calls meanwhile, and its destructor waits for the requests.
    cv::AsyncArray forwardAsync(const std::string& outputName = "");

    // Tensors that stay on the GPU. A forward that takes or gives one runs in the order of setCudaStream's stream.

    /// Copies and converts nothing: each forward reads the tensor as it then is, until the input is set again.
    void setDeviceInput(const DeviceTensor& tensor, const std::string& name = "");
    /// Computes the named tensors, or all the model's outputs, and may return before the GPU has. A result is the
    /// caller's while its `owner` is held; after that a later forward may overwrite it.
    std::vector<DeviceTensor> forwardOnDevice(const std::vector<std::string>& names = {});
    /// Null, the default, is CUDA's legacy default stream. Clones don't inherit the stream.
    void setCudaStream(CUstream_st* stream);

    // Layers. Id 0 gives the inputs; then come an imported model's nodes, an "Identity" for each of its outputs that no
    // node is named after, and the layers that were added.

    /// The names of layers 1 and up.
    std::vector<std::string> getLayerNames() const;
    /// The layer that has this name or computes this tensor, or -1.
    int getLayerId(const std::string& layer) const;
    std::vector<int> getUnconnectedOutLayers() const;
    std::vector<std::string> getUnconnectedOutLayersNames() const;
    void getLayerTypes(std::vector<std::string>& layersTypes) const;
    int getLayersCount(const std::string& layerType) const;

    using LayerId = DictValue;
    /// An ONNX node has its operator's name as its type, and copies of its weights as its blobs. Changes to the blobs
    /// count from the next forward, for as long as you hold the layer or a Mat that shares a blob's elements; a bare
    /// pointer or reference doesn't hold them. Each forward reads the held blobs once more, to look for changes.
    cv::Ptr<Layer> getLayer(int layerId) const;
    cv::Ptr<Layer> getLayer(const std::string& layerName) const;
    cv::Ptr<Layer> getLayer(const LayerId& layerId) const;
    std::vector<cv::Ptr<Layer>> getLayerInputs(int layerId) const;
    cv::Mat getParam(int layer, int numParam = 0) const;
    cv::Mat getParam(const std::string& layerName, int numParam = 0) const;
    void setParam(int layer, int numParam, const cv::Mat& blob);
    void setParam(const std::string& layerName, int numParam, const cv::Mat& blob);

    /// Makes a layer by LayerFactory, in an empty Net or after an imported model, and returns its id. A `dtype` must be
    /// floating-point: the layer computes in the type of its inputs.
    int addLayer(const std::string& name, const std::string& type, LayerParams& params);
    int addLayer(const std::string& name, const std::string& type, const int& dtype, LayerParams& params);
    /// As addLayer, and connects the new layer to the first output of the previous layer.
    int addLayerToPrev(const std::string& name, const std::string& type, LayerParams& params);
    int addLayerToPrev(const std::string& name, const std::string& type, const int& dtype, LayerParams& params);
    /// Feeds an added layer. A pin is "layer", "layer.1" or "layer.name"; `outPin` may also be an input or a tensor.
    void connect(const std::string& outPin, const std::string& inpPin);
    void connect(int outLayerId, int outNum, int inpLayerId, int inpNum);
    /// Adds an output of a layer to the Net's outputs. Returns the id of a new "Identity" layer of that name, or
    /// `layerId` if the name is that layer's own. After this call, an added layer is an output only if it is
    /// registered.
    int registerOutput(const std::string& outputName, int layerId, int outputPort);
    /// Names the outputs of layer 0.
    void setInputsNames(const std::vector<std::string>& inputBlobNames);

    // What the layers would do for inputs of these shapes, before any optimisation. A model whose shapes depend on its
    // data is run to find out, on the inputs that are set if they fit and else on zeros.

    void getLayerShapes(const InputShapes& shapes, int layerId, std::vector<MatShape>& inLayerShapes,
                        std::vector<MatShape>& outLayerShapes) const;
    void getLayerShapes(const InputShapes& shapes, const InputTypes& types, int layerId,
                        std::vector<MatShape>& inLayerShapes, std::vector<MatShape>& outLayerShapes) const;
    void getLayersShapes(const InputShapes& shapes, std::vector<int>& layersIds,
                         std::vector<std::vector<MatShape>>& inLayersShapes,
                         std::vector<std::vector<MatShape>>& outLayersShapes) const;
    void getLayersShapes(const InputShapes& shapes, const InputTypes& types, std::vector<int>& layersIds,
                         std::vector<std::vector<MatShape>>& inLayersShapes,
                         std::vector<std::vector<MatShape>>& outLayersShapes) const;

    /// A multiplication and an addition count as two.
    std::int64_t getFLOPS(const InputShapes& shapes) const;
    std::int64_t getFLOPS(const InputShapes& shapes, const InputTypes& types) const;
    std::int64_t getFLOPS(int layerId, const InputShapes& shapes) const;
    std::int64_t getFLOPS(int layerId, const InputShapes& shapes, const InputTypes& types) const;

    /// The bytes of the layers' weights and of their outputs, as if none shared memory: compare arenaBytes().
    void getMemoryConsumption(const InputShapes& shapes, std::size_t& weights, std::size_t& blobs) const;
    void getMemoryConsumption(const InputShapes& shapes, const InputTypes& types, std::size_t& weights,
                              std::size_t& blobs) const;
    void getMemoryConsumption(int layerId, const InputShapes& shapes, std::size_t& weights, std::size_t& blobs) const;
    void getMemoryConsumption(int layerId, const InputShapes& shapes, const InputTypes& types, std::size_t& weights,
                              std::size_t& blobs) const;
    void getMemoryConsumption(const InputShapes& shapes, std::vector<int>& layerIds, std::vector<std::size_t>& weights,
                              std::vector<std::size_t>& blobs) const;
    void getMemoryConsumption(const InputShapes& shapes, const InputTypes& types, std::vector<int>& layerIds,
                              std::vector<std::size_t>& weights, std::vector<std::size_t>& blobs) const;

    /// A Net for another thread, with the same settings and no input set. The clone shares the weights, their packed
    /// forms, and the objects of any layers that were added.
    Net clone() const;

    /// A stream on this Net's weights, with state of its own: see <gyre/stream.hpp>.
    Stream openStream() const;
    Stream openStream(const StreamOptions& options) const;

    /// A CUDA back end, a CUDA target or setCudaDevice moves the Net to the GPU, and a CPU back end or target moves it
    /// back. A choice that can't be used is an UnsupportedError that says why, and changes nothing.
    void setPreferableBackend(int backendId);
    void setPreferableTarget(int targetId);
    /// Chooses a GPU by CUDA's numbering. The default is 0.
    void setCudaDevice(int number);
    /// By default a layer that the GPU can't run stays on the CPU. With the fallback off, such a layer is an
    /// UnsupportedError, unless it only computes shapes.
    void enableCpuFallback(bool enabled);
    /// The threads of one forward. 0, the default, follows cv::getNumThreads(), within the process's CPU quota.
    void setNumThreads(int threads);
    /// Limits the sum of a forward's tensors, scratch memory and packed weights. 0, the default, is whatever the
    /// process may still allocate.
    void setMemoryLimit(std::size_t bytes);
    /// Stops each forward that takes longer than `limit`, with a CancelledError. 0, the default, is no limit.
    void setTimeLimit(std::chrono::duration<double> limit);
    /// Lets another thread stop a forward through `token`. Clones and streams made afterwards share the token.
    void setCancelToken(const CancelToken& token);
    /// Turns Winograd convolution on or off. It is faster, and keeps a copy of each 3x3 weight at four times its size.
    void enableWinograd(bool useWinograd);
    /// enableFusion turns all the optimising passes on or off, except "arena" and "replay". enablePass switches one of
    /// passNames(). Results agree to rounding either way. Without "arena", every tensor has memory of its own.
    void enableFusion(bool fusion);
    void enablePass(const std::string& name, bool enabled);
    static std::vector<std::string> passNames();

    /// The model as a Graphviz graph, for `dot -Tsvg`: its nodes, attributes and the shapes of its weights. After a
    /// forward, each node that ran as a step also shows what was fused into it, its kernel, device and output shape.
    std::string dump();
    /// Writes dump() to a file, whole or not at all.
    void dumpToFile(const std::string& path);

    /// What the last forward ran, in order.
    std::vector<LayerProfile> profile() const;
    /// Returns the last forward's time in cv::getTickCount's ticks. `timings` gets the time of each layer of
    /// getLayerNames(), which is 0 for a layer that was fused into another.
    std::int64_t getPerfProfile(std::vector<double>& timings) const;
    /// The bytes held for intermediate tensors and scratch memory.
    std::size_t arenaBytes() const;

private:
    class Impl;
    friend struct NetAccess;

    std::shared_ptr<Impl> impl_;
};

/// Loads a model, with any external data beside it. The files may change afterwards. Everything that gyre can't run is
/// listed in one UnsupportedError.
GYRE_API Net readNetFromONNX(const std::string& onnxFile, EngineType engineType = ENGINE_AUTO);
GYRE_API Net readNetFromONNX(const char* onnxFile, EngineType engineType);
GYRE_API Net readNetFromONNX(const char* buffer, std::size_t sizeBuffer, EngineType engineType = ENGINE_AUTO);
GYRE_API Net readNetFromONNX(const std::vector<unsigned char>& buffer, EngineType engineType = ENGINE_AUTO);

/// As readNetFromONNX, if the framework is "onnx" or not given. cv::dnn's other formats are an UnsupportedError.
GYRE_API Net readNet(const std::string& model, const std::string& config = "", const std::string& framework = "",
                     EngineType engineType = ENGINE_AUTO);
GYRE_API Net readNet(const std::string& framework, const std::vector<unsigned char>& bufferModel,
                     const std::vector<unsigned char>& bufferConfig = {}, EngineType engineType = ENGINE_AUTO);

}  // namespace gyre
