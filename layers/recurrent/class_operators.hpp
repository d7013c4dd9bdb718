#pragma once

namespace gyre::engine {

class Registry;

/// What the public LSTM classes need beyond ai.gyre's LSTM, whose attributes both operators take.
void registerLstmClassOperators(Registry& registry);

}  // namespace gyre::engine
