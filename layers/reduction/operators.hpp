#pragma once

namespace gyre::engine {

class Registry;

void registerReduceOperators(Registry& registry);
void registerRankingOperators(Registry& registry);
void registerCumulativeOperators(Registry& registry);
void registerEinsum(Registry& registry);
void registerDeterminant(Registry& registry);

}  // namespace gyre::engine
