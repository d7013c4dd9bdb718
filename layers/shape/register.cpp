#include "kernels/copy.hpp"
#include "layers/families.hpp"
#include "layers/shape/groups.hpp"

namespace gyre::engine {
namespace {

/// What the scheduler puts between layers: another layout for the same type, or another type in the same compact
/// layout.
class ConvertLayer final : public Layer {
public:
    MemoryShapes getMemoryShapes(const Inputs& in) const override {
        return {.outputs = {{in[0].type, in[0].shape}}, .access = {Access::Strided}};
    }

    void finalize(const Inputs& in, const Outputs& out) override {
        changesType_ = in[0].type != out[0].type;
        if (!changesType_) {
            copy_ = kernels::StridedCopy(in[0], out[0]);
        } else if (!out[0].isCompact() || !in[0].hasStrides(out[0].strides)) {
            failUnsupported("the type and the layout of {} can't change in one step", in[0]);
        }
    }

    void forward(const ForwardArgs& args) override {
        const auto& [in, out, internals, pool] = args;
        if (changesType_)
            return kernels::convert(in[0].data, in[0].type, out[0].data, out[0].type, out[0].total(), pool);
        copy_.run(in[0].data, out[0].data, pool);
    }

    std::string kernelName() const override { return changesType_ ? "cast" : copy_.name(); }

private:
    bool changesType_ = false;
    kernels::StridedCopy copy_;
};

}  // namespace

void registerShapeLayers(Registry& registry) {
    registry.add<ConvertLayer>(
        {.name = "Convert", .inputs = "X", .types = kAllTypes, .domain = kInternalDomain, .takesFloat16 = true});
}

}  // namespace gyre::engine
