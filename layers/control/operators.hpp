#pragma once

namespace gyre::engine {

class Registry;

void registerLoop(Registry& registry);
void registerScan(Registry& registry);

}  // namespace gyre::engine
