#include "cuda4dnn/recurrent/weights.hpp"

namespace gyre::cuda4dnn::recurrent {

void packConstant(PackKernel kernel, const Tensor& plain, CudaQueue& queue) {
    const std::shared_ptr<void> source = queue.device().upload(plain.data(), plain.byteSize());
    kernel.source = static_cast<const float*>(source.get());
    kernel.enqueue(queue.stream());
    queue.synchronize();
}

GateRows::GateRows(const Work& work, const Work::Gates& gates, DataType type, const Site& site, Workspace& workspace) {
    if (gates.position == Work::kNone) return;
    // A vector has a depth of 1. So has R with one unit, but the persistent kernel reads that kWide at a time.
    const bool isVector = gates.depth == 1 && gates.position != work.recurrent.position;
    const int64_t rowStride = isVector ? 1 : alignedRowStride(gates.depth);
    const TensorSpec packed(type, {work.directions, gates.gates, work.units, rowStride});
    expectWithinReach(packed);
    pack_ = {.layout = gates,
             .directions = static_cast<int>(work.directions),
             .units = static_cast<int>(work.units),
             .target = {.type = type},
             .rowStride = static_cast<int>(rowStride)};
    for (int direction = 0; direction < work.directions; ++direction) {
        for (int gate = 0; gate < gates.gates; ++gate) {
            pack_.firsts[direction][gate] = static_cast<int>(direction * packed.strides[0] + gate * packed.strides[1]);
        }
    }
    if (!site.in.isKnown(gates.position)) {
        offset_ = workspace.reserve(packed.byteSize());
        return;
    }

    // Each number is below 2^31, so two fit in one parameter.
    const auto pair = [](int64_t high, int64_t low) { return high << 32 | low; };
    const engine::WeightFormat format{
        "recurrent rows",
        {static_cast<int64_t>(type), pair(work.directions, gates.gates), pair(work.units, gates.depth), rowStride,
         gates.directionStride, pair(gates.unitStride, gates.depthStride), pair(gates.firsts[0], gates.firsts[1]),
         pair(gates.firsts[2], gates.firsts[3])},
        &site.device};
    constant_ = site.in[gates.position].weight->packed<engine::UploadedWeight>(format, [&](const Tensor& plain) {
        const auto rows =
            std::make_shared<engine::UploadedWeight>(site.device.allocate(packed.byteSize()), packed.byteSize());
        PackKernel kernel = pack_;
        kernel.target.data = rows->data();
        site.device.withTrialQueue([&](CudaQueue& queue) { packConstant(kernel, plain, queue); });
        return rows;
    });
}

Address GateRows::prepare(const NodeArgs& args, cudaStream_t stream) const {
    if (pack_.layout.position == Work::kNone) return {};
    if (constant_) return {constant_->data(), pack_.target.type};
    PackKernel kernel = pack_;
    kernel.source = args.in[pack_.layout.position].as<float>();
    kernel.target.data = Workspace::at(args.workspace, offset_);
    kernel.enqueue(stream);
    return {kernel.target.data, kernel.target.type};
}

}  // namespace gyre::cuda4dnn::recurrent
