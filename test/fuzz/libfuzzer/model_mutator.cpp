// Changing bytes at random seldom gets past the parser, so most mutations edit the model's structure.

#include "fuzz/libfuzzer/edits.hpp"

extern "C" size_t LLVMFuzzerMutate(uint8_t* data, size_t size, size_t maxSize);

extern "C" size_t LLVMFuzzerCustomMutator(uint8_t* data, size_t size, size_t maxSize, unsigned seed) {
    using namespace gyre::fuzz;
    // An edit is listed more often where it tends to find more.
    constexpr void (*kEdits[])(Field&) = {changeAttributeValue,
                                          changeAttributeValue,
                                          changeAttributeValue,
                                          changeElement,
                                          changeElement,
                                          changeElement,
                                          changeShape,
                                          changeSizeEverywhere,
                                          changeSizeEverywhere,
                                          changeTypeEverywhere,
                                          changeOpset,
                                          borrowAttribute,
                                          borrowAttribute,
                                          insertNode,
                                          insertNode,
                                          insertView,
                                          changeOperator,
                                          rewireInput,
                                          addOutput,
                                          swapConstantAndInput,
                                          dropOrRepeatField};

    gyre::test::seedRandom(std::to_string(seed));
    const std::string original(reinterpret_cast<const char*>(data), size);
    std::optional<Field> model = parseModel(original);
    if (model && !oneIn(25)) {
        learnNodes(*model);
        for (int attempt = 0; attempt < 20; ++attempt) {
            kEdits[randomIndex(std::size(kEdits))](*model);
            const std::string edited = model->encodeChildren();
            if (edited.size() > maxSize) break;
            if (edited != original) return edited.copy(reinterpret_cast<char*>(data), maxSize);
        }
    }
    return LLVMFuzzerMutate(data, size, maxSize);
}
