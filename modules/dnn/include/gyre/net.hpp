#pragma once

#include <gyre/error.hpp>
#include <gyre/model_info.hpp>
#include <gyre/tensor.hpp>

#include <opencv2/core.hpp>

#include <memory>
#include <string>
#include <vector>

namespace gyre {

/// Numbered as in cv::dnn. The default and "OpenCV" back ends are both gyre's own CPU engine.
enum Backend { DNN_BACKEND_DEFAULT = 0, DNN_BACKEND_OPENCV = 3, DNN_BACKEND_CUDA = 5 };

/// Numbered as in cv::dnn. With DNN_TARGET_CPU_FP16, layers that are bound by reading their weights store them in half
/// precision; sums stay float32.
enum Target { DNN_TARGET_CPU = 0, DNN_TARGET_CUDA = 6, DNN_TARGET_CUDA_FP16 = 7, DNN_TARGET_CPU_FP16 = 10 };

class Stream;
struct StreamOptions;

/// One step of the last forward.
struct LayerProfile {
    /// The node's name, and its operator followed by those fused into it, as in "Conv+Relu".
    std::string name;
    std::string type;
    std::string kernel;
    std::string device;
    Shape outputShape;
    std::int64_t flops = 0;
    double milliseconds = 0;
};

/// A model, ready to run. Copies share everything, as in OpenCV, and serve one thread at a time: see clone().
/// Whatever throws leaves the Net usable.
class GYRE_API Net {
public:
    Net();

    bool empty() const;
    const std::vector<TensorInfo>& inputs() const;
    const std::vector<TensorInfo>& outputs() const;

    /// Sets an input to a copy of (blob - mean) * scalefactor, with one mean for each index of axis 1. An empty name
    /// means the first input. Shapes may change on every call.
    void setInput(cv::InputArray blob, const std::string& name = "", double scalefactor = 1.0,
                  const cv::Scalar& mean = cv::Scalar());
    /// Sets an input to a copy of `tensor`. Floating-point types convert to each other, as do integers that fit.
    void setInput(const Tensor& tensor, const std::string& name = "");

    /// Computes the output, inner tensor or node of that name; by default the model's first output. A result is the
    /// caller's: later calls don't change it.
    cv::Mat forward(const std::string& outputName = "");
    void forward(cv::OutputArrayOfArrays outputBlobs, const std::string& outputName = "");
    void forward(cv::OutputArrayOfArrays outputBlobs, const std::vector<std::string>& outBlobNames);
    /// Computes the named tensors, or all the model's outputs, with their exact types and shapes.
    void forward(std::vector<Tensor>& outputs, const std::vector<std::string>& names = {});

    std::vector<std::string> getUnconnectedOutLayersNames() const;

    /// A Net for another thread, with these settings but no inputs. It shares the weights, packed forms included.
    Net clone() const;

    /// A stream on this Net's weights, with state of its own: see <gyre/stream.hpp>. Threads may open them at once.
    Stream openStream() const;
    Stream openStream(const StreamOptions& options) const;

    /// A back end that can't be used is an UnsupportedError that says why, and changes nothing.
    void setPreferableBackend(int backendId);
    void setPreferableTarget(int targetId);
    /// 0, the default, follows cv::getNumThreads().
    void setNumThreads(int threads);
    /// Limits a forward's tensors and scratch memory. 0, the default, is whatever the process may still allocate.
    void setMemoryLimit(std::size_t bytes);
    /// Off, no weight is held in a form larger than the model's, at some cost in speed.
    void enableWinograd(bool useWinograd);
    /// Switches every optimising pass, or one of passNames(). Results agree to rounding either way. enableFusion leaves
    /// "arena" alone, without which every tensor has memory of its own.
    void enableFusion(bool fusion);
    void enablePass(const std::string& name, bool enabled);
    static std::vector<std::string> passNames();

    /// What the last forward ran, in order.
    std::vector<LayerProfile> profile() const;
    /// The bytes held for intermediate tensors and scratch memory.
    std::size_t arenaBytes() const;

private:
    class Impl;
    friend struct NetAccess;

    std::shared_ptr<Impl> impl_;
};

/// Loads a model, with any external data beside it. The files may change afterwards. Everything that gyre can't run is
/// listed in one UnsupportedError.
GYRE_API Net readNetFromONNX(const std::string& onnxFile);
GYRE_API Net readNetFromONNX(const char* buffer, std::size_t sizeBuffer);
GYRE_API Net readNetFromONNX(const std::vector<unsigned char>& buffer);

}  // namespace gyre
