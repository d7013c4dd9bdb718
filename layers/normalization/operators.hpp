#pragma once

namespace gyre::engine {

class Registry;

void registerSoftmaxOperators(Registry& registry);
void registerStandardizingOperators(Registry& registry);
void registerBatchNormalization(Registry& registry);
void registerLocalResponseNormalization(Registry& registry);

}  // namespace gyre::engine
