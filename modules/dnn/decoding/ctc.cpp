#include <gyre/decoding.hpp>
#include <gyre/tensor_io.hpp>

#include "core/types.hpp"

#include <algorithm>
#include <cmath>
#include <limits>
#include <map>
#include <numeric>
#include <span>

namespace gyre {

using engine::failInput;

namespace {

constexpr double kImpossible = -std::numeric_limits<double>::infinity();

/// log(e^a + e^b)
double logAdd(double a, double b) {
    if (a < b) std::swap(a, b);
    return b == kImpossible ? a : a + std::log1p(std::exp(b - a));
}

/// One step's scores.
class Step {
public:
    Step(std::span<const float> scores, CTCScores kind, int64_t number) : scores_(scores), kind_(kind) {
        const float lowest = kind == CTCScores::Logits ? -INFINITY : 0;
        for (size_t label = 0; label < scores.size(); ++label) {
            if (!(scores[label] >= lowest && scores[label] < INFINITY)) {
                failInput("the CTC score of class {} at step {} is {}, which is no {}", label, number, scores[label],
                          kind == CTCScores::Logits ? "logit" : "probability");
            }
            if (scores[label] > scores[best_]) best_ = static_cast<int>(label);
        }
        if (scores[best_] == lowest) failInput("at step {} no class of the CTC scores is possible", number);
        if (kind == CTCScores::Probabilities) return;
        double sum = 0;
        for (const float score : scores) sum += std::exp(score - scores[best_]);
        logSum_ = scores[best_] + std::log(sum);
    }

    int best() const { return best_; }

    double logProbability(int label) const {
        return kind_ == CTCScores::Logits ? scores_[label] - logSum_ : std::log(double{scores_[label]});
    }

    /// The `count` best classes, in order.
    std::vector<int> likeliest(size_t count) const {
        std::vector<int> labels(scores_.size());
        std::iota(labels.begin(), labels.end(), 0);
        count = std::min(count, labels.size());
        std::partial_sort(labels.begin(), labels.begin() + static_cast<int64_t>(count), labels.end(),
                          [&](int a, int b) { return std::pair(scores_[a], b) > std::pair(scores_[b], a); });
        labels.resize(count);
        return labels;
    }

private:
    std::span<const float> scores_;
    CTCScores kind_;
    int best_ = 0;
    double logSum_ = 0;
};

class ScoreTable {
public:
    ScoreTable(cv::InputArray scores, CTCScores kind, int blank) : table_(toTensor(scores.getMat())), kind_(kind) {
        const Shape shape = table_.shape();
        const bool isOneSequence = shape.size() == 2 || (shape.size() == 3 && (shape[0] == 1 || shape[1] == 1));
        if (!isOneSequence || !engine::contains(engine::kFloats, table_.type())) {
            failInput("the CTC scores are {}, expected floating-point [steps, classes]", toString(table_));
        }
        classes_ = shape[shape.size() - 1];
        if (blank < -classes_ || blank >= classes_) {
            failInput("the CTC blank is class {}, but there are {} classes", blank, classes_);
        }
        blank_ = static_cast<int>(blank < 0 ? blank + classes_ : blank);
        table_ = table_.convertedTo(DataType::Float32);
    }

    int64_t steps() const { return table_.total() / classes_; }
    int blank() const { return blank_; }
    Step step(int64_t number) const {
        return {{table_.data<float>() + number * classes_, static_cast<size_t>(classes_)}, kind_, number};
    }

private:
    Tensor table_;
    CTCScores kind_;
    int64_t classes_ = 0;
    int blank_ = 0;
};

class BeamSearch {
public:
    BeamSearch(size_t width, int blank) : width_(width), blank_(blank) {}

    void advance(const Step& step) {
        // Of a prefix's extensions only the best `width_` can survive, and the blank and a repeat may lead the list.
        const std::vector<int> likeliest = step.likeliest(width_ + 2);
        std::map<Prefix, Paths> next;
        for (const auto& [prefix, paths] : beam_) {
            Paths& same = next[prefix];
            same.endInBlank = paths.total() + step.logProbability(blank_);
            if (prefix == kEmpty) continue;
            double reached = paths.endInLabel;
            if (const auto parent = beam_.find(prefixes_[prefix.parent]); parent != beam_.end()) {
                reached = logAdd(reached, extendable(parent->first, parent->second, prefix.label));
            }
            same.endInLabel = reached + step.logProbability(prefix.label);
        }
        for (const auto& [prefix, paths] : beam_) {
            const int parent = number(prefix);
            for (const int label : likeliest) {
                if (label == blank_) continue;
                const double reached = extendable(prefix, paths, label) + step.logProbability(label);
                next.try_emplace({parent, label}, Paths{.endInLabel = reached});
            }
        }
        const std::vector<Entry> ranked = best(next);
        beam_ = {ranked.begin(), ranked.end()};
    }

    std::vector<CTCResult> results() const {
        std::vector<CTCResult> results;
        for (const auto& [last, paths] : best(beam_)) {
            CTCResult& result = results.emplace_back(CTCResult{{}, paths.total()});
            for (Prefix prefix = last; prefix != kEmpty; prefix = prefixes_[prefix.parent]) {
                result.labels.push_back(prefix.label);
            }
            std::reverse(result.labels.begin(), result.labels.end());
        }
        return results;
    }

private:
    /// A string of labels: the last, after the prefix of that number.
    struct Prefix {
        int parent;
        int label;
        bool operator==(const Prefix&) const = default;
        bool operator<(const Prefix& other) const {
            return std::pair(parent, label) < std::pair(other.parent, other.label);
        }
    };
    static constexpr Prefix kEmpty{-1, -1};

    /// The log-probabilities of the paths that spell one prefix.
    struct Paths {
        double total() const { return logAdd(endInBlank, endInLabel); }

        double endInBlank = kImpossible;
        double endInLabel = kImpossible;
    };
    using Entry = std::pair<Prefix, Paths>;

    /// A repeated label counts twice only across a blank.
    static double extendable(const Prefix& prefix, const Paths& paths, int label) {
        return label == prefix.label ? paths.endInBlank : paths.total();
    }

    int number(const Prefix& prefix) {
        const auto [entry, isNew] = numbers_.try_emplace(prefix, static_cast<int>(prefixes_.size()));
        if (isNew) prefixes_.push_back(prefix);
        return entry->second;
    }

    std::vector<Entry> best(const std::map<Prefix, Paths>& candidates) const {
        std::vector<Entry> entries(candidates.begin(), candidates.end());
        std::erase_if(entries, [](const Entry& entry) { return entry.second.total() == kImpossible; });
        std::stable_sort(entries.begin(), entries.end(),
                         [](const Entry& a, const Entry& b) { return a.second.total() > b.second.total(); });
        entries.resize(std::min(entries.size(), width_));
        return entries;
    }

    size_t width_;
    int blank_;
    std::map<Prefix, Paths> beam_{{kEmpty, {.endInBlank = 0}}};
    /// Every prefix that has been in the beam, by number, and the other way round.
    std::vector<Prefix> prefixes_;
    std::map<Prefix, int> numbers_;
};

}  // namespace

CTCResult decodeCTCGreedy(cv::InputArray scores, CTCScores kind, int blank) {
    const ScoreTable table(scores, kind, blank);
    CTCResult result;
    int previous = table.blank();
    for (int64_t number = 0; number < table.steps(); ++number) {
        const Step step = table.step(number);
        if (step.best() != table.blank() && step.best() != previous) result.labels.push_back(step.best());
        result.logProbability += step.logProbability(step.best());
        previous = step.best();
    }
    return result;
}

std::vector<CTCResult> decodeCTCBeam(cv::InputArray scores, int beamWidth, CTCScores kind, int blank) {
    if (beamWidth < 1) failInput("the beam's width is {}, expected 1 or more", beamWidth);
    const ScoreTable table(scores, kind, blank);
    BeamSearch search(beamWidth, table.blank());
    for (int64_t number = 0; number < table.steps(); ++number) search.advance(table.step(number));
    return search.results();
}

}  // namespace gyre
