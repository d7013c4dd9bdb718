#pragma once

#include "detection.hpp"

/// The names of a model's classes.
class Labels {
public:
    /// `source` is "coco", or a text file with one name on each line. If it is empty, the names are the model's own,
    /// or COCO's for a model of 80 classes, or else numbers.
    explicit Labels(std::string source);

    /// The name of one of the candidates' classes. It is an error if the source's names don't fit the model.
    std::string nameOf(int classId, const Candidates& candidates) const;
    /// Fails unless there is one name for each class, where the model shows how many classes it has.
    void checkCount(const Candidates& candidates) const;

private:
    std::string source_;
    std::vector<std::string> names_;
};
