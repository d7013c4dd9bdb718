#pragma once

namespace gyre::engine {

class Registry;

void registerMatMulNBits(Registry& registry);

}  // namespace gyre::engine
