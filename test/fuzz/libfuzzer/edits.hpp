#pragma once

// Random edits of a model that leave it well-formed, and so reach the layers. Each does nothing where it can't apply.

#include "fuzz/message_tree.hpp"
#include "support/tensors.hpp"

namespace gyre::fuzz {

inline bool oneIn(int64_t count) { return test::randomInt(1, count) == 1; }
inline size_t randomIndex(size_t count) {
    return static_cast<size_t>(test::randomInt(0, static_cast<int64_t>(count) - 1));
}
/// Null if there is none.
inline Field* anyOf(const std::vector<Field*>& fields) {
    return fields.empty() ? nullptr : fields[randomIndex(fields.size())];
}

// Numbers, shapes and types.
void changeAttributeValue(Field& model);
void changeElement(Field& model);
void changeShape(Field& model);
/// These two change every tensor that has some size or type, so that tensors which fitted each other still do.
void changeSizeEverywhere(Field& model);
void changeTypeEverywhere(Field& model);
void changeOpset(Field& model);
/// Makes the graph's inputs declare the types of the tensors that they are given, and no shapes.
void matchInputsToTensors(Field& model);

// The graph.
/// Remembers the model's nodes, from which later edits borrow.
void learnNodes(Field& model);
void borrowAttribute(Field& model);
void insertNode(Field& model);
void insertView(Field& model);
void changeOperator(Field& model);
void rewireInput(Field& model);
void addOutput(Field& model);
void swapConstantAndInput(Field& model);
void dropOrRepeatField(Field& model);

}  // namespace gyre::fuzz
