#pragma once

namespace gyre::engine {

class Registry;

void registerUnaryOperators(Registry& registry);
void registerBinaryOperators(Registry& registry);
void registerCastOperators(Registry& registry);
void registerRandomOperators(Registry& registry);

}  // namespace gyre::engine
