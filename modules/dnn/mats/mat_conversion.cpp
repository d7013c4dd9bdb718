#include <gyre/tensor_io.hpp>

#include "core/types.hpp"
#include "dnn/mats/mats.hpp"

#include <climits>

namespace gyre {
namespace {

using engine::failUnsupported;

struct Depth {
    DataType type;
    int depth;
};

constexpr Depth kDepths[] = {
    {DataType::UInt8, CV_8U},  {DataType::Int8, CV_8S},     {DataType::UInt16, CV_16U},  {DataType::Int16, CV_16S},
    {DataType::Int32, CV_32S}, {DataType::Float16, CV_16F}, {DataType::Float32, CV_32F}, {DataType::Float64, CV_64F},
#if CV_VERSION_MAJOR >= 5
    {DataType::Bool, CV_Bool}, {DataType::UInt32, CV_32U},  {DataType::Int64, CV_64S},   {DataType::UInt64, CV_64U},
#else
    {DataType::Bool, CV_8U},
#endif
};

constexpr size_t kLowestMatRank = CV_VERSION_MAJOR >= 5 ? 0 : 2;

/// The addresses of these mark the Mats that toMat and toInputBlob made.
char tensorMark;
char inputBlobMark;

/// For the integer types that OpenCV 4 lacks.
Tensor narrowToInt32(const Tensor& tensor) {
    // A double holds every int32 exactly, and no larger integer rounds to one.
    const Tensor wide = tensor.convertedTo(DataType::Float64);
    const double* values = wide.data<double>();
    for (int64_t k = 0, count = wide.total(); k < count; ++k) {
        if (values[k] >= INT_MIN && values[k] <= INT_MAX) continue;
        failUnsupported("{} holds {}, which doesn't fit a cv::Mat of OpenCV 4: use a gyre::Tensor", toString(tensor),
                        values[k]);
    }
    return tensor.convertedTo(DataType::Int32);
}

}  // namespace

Tensor toTensor(const cv::Mat& mat) {
    if (isUnset(mat)) return {};
#if CV_VERSION_MAJOR >= 5
    if (mat.depth() == CV_16BF) {
        cv::Mat wide;
        mat.convertTo(wide, CV_32F);
        return toTensor(wide);
    }
#endif
    const DataType type = toDataType(mat.depth());
    Shape shape;
    for (int axis = 0; axis < mat.dims; ++axis) shape.push_back(mat.size[axis]);
    if (mat.channels() > 1) shape.push_back(mat.channels());
    if (mat.empty()) return {type, shape};
    const auto owner = std::make_shared<cv::Mat>(mat.isContinuous() ? mat : mat.clone());
    return Tensor::wrap(type, shape, owner->data, owner);
}

cv::Mat toMat(const Tensor& tensor) {
    if (tensor.type() == DataType::Undefined) return {};
    const Depth* entry = std::ranges::find(kDepths, tensor.type(), &Depth::type);
    if (entry == std::end(kDepths)) return toMat(narrowToInt32(tensor));

    std::array<int, Shape::kMaxRank> sizes{};
    sizes.fill(1);
    for (size_t axis = 0; axis < tensor.shape().size(); ++axis) {
        if (tensor.shape()[axis] > INT_MAX) failUnsupported("{} is too large for a cv::Mat", toString(tensor));
        sizes[axis] = static_cast<int>(tensor.shape()[axis]);
    }
    const auto rank = static_cast<int>(std::max(tensor.shape().size(), kLowestMatRank));
    if (tensor.empty()) return {rank, sizes.data(), entry->depth};

    // The Mat's reference count holds a copy of the tensor, which holds the elements.
    const auto owner = std::make_shared<Tensor>(tensor);
    cv::Mat mat(rank, sizes.data(), entry->depth, owner->data());
    mat.u = new cv::UMatData(cv::Mat::getStdAllocator());
    mat.u->data = mat.u->origdata = mat.data;
    mat.u->size = tensor.byteSize();
    mat.u->flags = cv::UMatData::USER_ALLOCATED;
    mat.u->allocatorContext = owner;
    mat.u->userdata = &tensorMark;
    mat.u->refcount = 1;
    return mat;
}

const Tensor* tensorBehind(const cv::Mat& mat) {
    const bool isOurs = isInputBlob(mat) || (mat.u != nullptr && mat.u->userdata == &tensorMark);
    return isOurs ? static_cast<const Tensor*>(mat.u->allocatorContext.get()) : nullptr;
}

cv::Mat toInputBlob(const Tensor& buffer) {
    cv::Mat blob = toMat(buffer);
    if (!buffer.empty()) blob.u->userdata = &inputBlobMark;
    return blob;
}

bool isInputBlob(const cv::Mat& mat) { return mat.u != nullptr && mat.u->userdata == &inputBlobMark; }

Shape toShape(const MatShape& sizes) { return std::vector<int64_t>(sizes.begin(), sizes.end()); }

MatShape toMatShape(const Shape& sizes) {
#if CV_VERSION_MAJOR >= 5
    if (sizes.empty()) return MatShape::scalar();
    if (sizes.size() > MatShape::MAX_DIMS) failUnsupported("{} has too many axes for a MatShape", sizes);
#endif
    MatShape result;
    for (const int64_t size : sizes) {
        if (size > INT_MAX) failUnsupported("{} is too large for a MatShape", sizes);
        result.push_back(static_cast<int>(size));
    }
    return result;
}

DataType toDataType(MatType type) {
    const Depth* entry = std::ranges::find(kDepths, type, &Depth::depth);
    if (entry == std::end(kDepths)) failUnsupported("a cv::Mat of type {} is not supported", cv::typeToString(type));
    return entry->type;
}

MatType toMatType(DataType type) {
    const Depth* entry = std::ranges::find(kDepths, type, &Depth::type);
    return entry != std::end(kDepths) ? entry->depth : CV_32S;
}

std::vector<cv::Mat> matsOf(cv::InputArrayOfArrays arrays) {
    if (arrays.isMat() || arrays.isUMat()) return {arrays.getMat()};
    std::vector<cv::Mat> mats;
    arrays.getMatVector(mats);
    return mats;
}

void deliverMats(std::vector<cv::Mat> mats, cv::OutputArrayOfArrays target) {
    if (target.isMatVector()) {
        *static_cast<std::vector<cv::Mat>*>(target.getObj()) = std::move(mats);
    } else if (target.isUMatVector()) {
        auto& copies = *static_cast<std::vector<cv::UMat>*>(target.getObj());
        copies.assign(mats.size(), {});
        for (size_t k = 0; k < mats.size(); ++k) mats[k].copyTo(copies[k]);
    } else if (mats.size() != 1) {
        engine::failInput("{} results need a vector of Mat to hold them", mats.size());
    } else if (target.isMat() && !target.fixedType() && !target.fixedSize()) {
        target.getMatRef() = std::move(mats[0]);
    } else {
        mats[0].copyTo(target);
    }
}

}  // namespace gyre
