#include "core/registry.hpp"
#include "layers/families.hpp"
#include "layers/recurrent/class_operators.hpp"
#include "layers/recurrent/recurrent_layer.hpp"

namespace gyre::engine {

void registerRecurrentLayers(Registry& registry) {
    using enum CellKind;
    constexpr std::string_view kLstmInputs = "X W R B? sequence_lens? initial_h? initial_c? P?";
    constexpr std::string_view kGruInputs = "X W R B? sequence_lens? initial_h?";
    constexpr std::string_view kSruInputs = "X W B sequence_lens? initial_c? V? input_mask? cell_mask?";

    registry.add<RecurrentLayer>({"LSTM", kLstmInputs, "Y? Y_h? Y_c?", kNumbers}, Lstm, Convention::Onnx);
    registry.add<RecurrentLayer>({"GRU", kGruInputs, "Y? Y_h?", kNumbers}, Gru, Convention::Onnx);
    registry.add<RecurrentLayer>({"RNN", kGruInputs, "Y? Y_h?", kNumbers}, Rnn, Convention::Onnx);
    registry.add<RecurrentLayer>({"LSTM", kLstmInputs, "Y? Y_h? Y_c? C?", kNumbers, 1, 1, kGyreDomain}, Lstm,
                                 Convention::Gyre);
    registry.add<RecurrentLayer>({"SRU", kSruInputs, "Y? Y_c? C?", kNumbers, 1, 1, kGyreDomain}, Sru, Convention::Gyre);
    constexpr std::string_view kQuantizedInputs =
        "X W R B? sequence_lens? initial_h? initial_c? P? W_scale W_zero_point R_scale R_zero_point";
    for (const auto& [domain, convention] : {std::pair{kMicrosoftDomain, Convention::Quantized},
                                             std::pair{kInternalDomain, Convention::QuantizedBySample}}) {
        registry.add<RecurrentLayer>({.name = "DynamicQuantizeLSTM",
                                      .inputs = kQuantizedInputs,
                                      .outputs = "Y? Y_h? Y_c?",
                                      .types = typeSet(DataType::Float32),
                                      .domain = domain},
                                     Lstm, convention);
    }
    registerLstmClassOperators(registry);
}

}  // namespace gyre::engine
