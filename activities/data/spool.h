#pragma once

#include "activities/data/reading.h"

namespace swarmflow::training {

// A document or an example in a Spool, or a piece of a document.
struct SpooledItem {
  std::uint64_t start = 0;
  std::uint64_t length : 42 = 0;
  std::uint64_t targets : 22 = 0;  // 0 for text, where every token but the first is one.

  [[nodiscard]] bool IsText() const { return targets == 0; }
  [[nodiscard]] std::uint64_t Targets() const { return IsText() ? length - 1 : targets; }
};

// Holds tokenized data in a nameless file until it is known which part goes where. Only its index is in
// memory.
class Spool {
 public:
  // With an empty folder, it keeps the index alone.
  explicit Spool(const fs::path& folder);

  // Reads all the data, and gives its items in order. A dropped example is one of length 0.
  std::vector<SpooledItem> Add(const Reading& reading, const Tokenizer& tokenizer, std::int64_t vocab,
                               DataCounts& counts);
  // Gives the item's ids, in one or more parts.
  void Read(const SpooledItem& item, const std::function<void(std::span<TokenId>)>& take) const;

 private:
  void Flush();

  fs::path folder_;
  Descriptor file_;
  std::vector<TokenId> buffer_;
  std::uint64_t size_ = 0;
};

std::int64_t TokensIn(const std::vector<SpooledItem>& items);

// Takes whole items, chosen by the seed, with data.validation_fraction of the examples, or about that of the
// tokens of documents. It takes none if
// those would be too few, as from a handful of long documents.
std::vector<SpooledItem> HoldOut(const Config& config, std::vector<SpooledItem>& items);

// Cuts each document into pieces of up to `context` targets. A piece's last token is the next one's first.
void CutDocuments(std::vector<SpooledItem>& items, std::int64_t context);

}  // namespace swarmflow::training
