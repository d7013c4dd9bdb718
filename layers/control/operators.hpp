#pragma once

namespace gyre::engine {

class Registry;

void registerLoop(Registry& registry);
void registerScan(Registry& registry);
/// The internal operators into which the importer lowers sequences and optionals.
void registerSequenceOperators(Registry& registry);

}  // namespace gyre::engine
