#pragma once

// A run's file of examples. docs/internals/formats.md has the format. Everything here throws InputError or
// std::system_error.

#include "activities/backends/values.h"
#include "activities/data/spool.h"
#include "swarmflow/v1/stage.pb.h"

namespace swarmflow::training {

// A word is a token's id with these and kTarget.
inline constexpr TokenId kFirstOfExample = 1U << 30;
inline constexpr TokenId kIdBits = kFirstOfExample - 1;

// The index has one for each row, and one after the last. Each counts what lies before that row.
struct RowEntry {
  std::uint64_t words = 0;
  std::uint64_t targets = 0;
};
inline constexpr std::int64_t kExampleHeaderBytes = 16;

// Examples, as they will lie in rows.
class RowLayout {
 public:
  // With data.packing, a row takes as many as fit, by best-fit decreasing. `shuffled` puts the rows in a
  // seeded order, so that the first ones are a fair sample.
  RowLayout(const Config& config, std::vector<SpooledItem> items, bool shuffled);

  // Describes the first rows that have up to `max_tokens`, and at least one row, with no path or fingerprint.
  [[nodiscard]] v1::TokenFile Measure(std::int64_t max_tokens) const;
  void Write(const Spool& spool, const fs::path& file) const;

 private:
  void EachRow(const std::function<void(std::span<const SpooledItem>)>& take) const;
  [[nodiscard]] std::vector<RowEntry> Index() const;

  std::vector<SpooledItem> items_;
  std::vector<std::uint32_t> ends_;  // Of each row, among the items.
  std::optional<KeyedRandom> order_;
};

// As RowLayout::Measure, for a file that exists, and with its path and fingerprint.
v1::TokenFile DescribeExamples(const fs::path& file, std::int64_t max_tokens);

// Writes a local file for its owner alone, or an object.
void WritePrivate(const fs::path& file,
                  const std::function<void(const std::function<void(std::string_view)>&)>& produce);

}  // namespace swarmflow::training
