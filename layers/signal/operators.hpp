#pragma once

namespace gyre::engine {

class Registry;

void registerFourierOperators(Registry& registry);
void registerFilterOperators(Registry& registry);

}  // namespace gyre::engine
