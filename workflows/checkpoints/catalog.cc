#include "workflows/checkpoints/catalog.h"

#include <set>

namespace swarmflow::training {
namespace {

std::int64_t StepOf(const v1::KeptCheckpoint& kept) { return kept.reference().step(); }

auto WholeUpTo(const v1::CatalogState& state, std::int64_t limit) {
  return state.kept() | std::views::filter([limit](const v1::KeptCheckpoint& kept) {
           return !kept.damaged() && StepOf(kept) <= limit;
         });
}

// `older` is in rising order. Each one that goes is the one that leaves the smallest gap for its age, so the
// gaps grow geometrically. A checkpoint that was validated counts double, because it may be exported as the
// best.
void Thin(std::vector<const v1::KeptCheckpoint*>& older, std::int64_t count, std::int64_t next_step,
          std::int64_t newest_step) {
  const auto worth = [&](std::size_t i) {
    const std::int64_t before = i == 0 ? 0 : StepOf(*older[i - 1]);
    const std::int64_t after = i + 1 == older.size() ? next_step : StepOf(*older[i + 1]);
    return static_cast<double>((after - before) * (older[i]->has_validation_loss() ? 2 : 1)) /
           static_cast<double>(newest_step - after + 1);
  };
  while (std::ssize(older) > count)
    older.erase(older.begin() + std::ranges::min(std::views::iota(std::size_t{0}, older.size()), {}, worth));
}

}  // namespace

std::vector<v1::CheckpointReference> CheckpointCatalog::Whole(std::int64_t limit) const {
  return WholeUpTo(state_, limit) | std::views::reverse |
         std::views::transform(&v1::KeptCheckpoint::reference) | std::ranges::to<std::vector>();
}

const v1::CheckpointReference* CheckpointCatalog::Newest(std::int64_t limit) const {
  auto whole = WholeUpTo(state_, limit);
  return whole.empty() ? nullptr : &whole.back().reference();
}

const v1::KeptCheckpoint* CheckpointCatalog::Best(std::int64_t limit) const {
  const v1::KeptCheckpoint* best = nullptr;
  for (const v1::KeptCheckpoint& kept : WholeUpTo(state_, limit)) {
    if (kept.has_validation_loss() &&
        kept.validation_loss() < (best == nullptr ? INFINITY : best->validation_loss()))
      best = &kept;
  }
  return best;
}

void CheckpointCatalog::Begin(const std::string& folder) {
  erase(*state_.mutable_deletable(), folder);
  if (!std::ranges::contains(state_.unfinished(), folder)) state_.add_unfinished(folder);
}

void CheckpointCatalog::Abandon(const std::string& folder) {
  if (std::ranges::contains(state_.unfinished(), folder)) state_.add_deletable(folder);
  erase(*state_.mutable_unfinished(), folder);
}

void CheckpointCatalog::Add(const v1::CheckpointReference& checkpoint,
                            std::optional<double> validation_loss) {
  for (const v1::KeptCheckpoint& kept : state_.kept()) {
    if (StepOf(kept) == checkpoint.step() && kept.has_validation_loss())
      validation_loss = validation_loss.value_or(kept.validation_loss());
  }
  DropIf([&](const v1::KeptCheckpoint& kept) { return StepOf(kept) == checkpoint.step(); });
  state_.mutable_deletable()->MergeFrom(state_.unfinished());
  state_.clear_unfinished();
  Deleted(checkpoint.folder());
  v1::KeptCheckpoint& added = *state_.add_kept();
  *added.mutable_reference() = checkpoint;
  if (validation_loss) added.set_validation_loss(*validation_loss);
  std::ranges::sort(*state_.mutable_kept(), {}, StepOf);
}

void CheckpointCatalog::SetValidationLoss(std::int64_t step, double loss) {
  for (v1::KeptCheckpoint& kept : *state_.mutable_kept()) {
    if (StepOf(kept) == step) kept.set_validation_loss(loss);
  }
}

void CheckpointCatalog::MarkDamaged(const std::string& folder) {
  for (v1::KeptCheckpoint& kept : *state_.mutable_kept()) {
    if (kept.reference().folder() == folder) kept.set_damaged(true);
  }
}

void CheckpointCatalog::Prune(const CheckpointConfig& config, std::int64_t limit,
                              std::optional<std::int64_t> pinned) {
  const std::vector<v1::CheckpointReference> whole = Whole(limit);
  if (std::ssize(whole) < config.NewestKept()) return;
  const std::int64_t first_newest = whole[config.NewestKept() - 1].step();
  const v1::KeptCheckpoint* best = config.keep_best ? Best(limit) : nullptr;
  std::vector<const v1::KeptCheckpoint*> older;
  for (const v1::KeptCheckpoint& kept : WholeUpTo(state_, first_newest - 1)) {
    if (&kept != best) older.push_back(&kept);
  }
  Thin(older, config.OlderKept(), first_newest, whole.front().step());
  std::set<std::int64_t> spared;
  for (const v1::KeptCheckpoint* kept : older) spared.insert(StepOf(*kept));
  if (best != nullptr) spared.insert(StepOf(*best));
  DropIf([&](const v1::KeptCheckpoint& kept) {
    return StepOf(kept) < first_newest && !spared.contains(StepOf(kept)) && StepOf(kept) != pinned;
  });
}

void CheckpointCatalog::DropAfter(std::int64_t step) {
  DropIf([&](const v1::KeptCheckpoint& kept) { return StepOf(kept) > step; });
}

void CheckpointCatalog::DropIf(const std::function<bool(const v1::KeptCheckpoint&)>& chosen) {
  for (const v1::KeptCheckpoint& kept : state_.kept() | std::views::filter(chosen))
    state_.add_deletable(kept.reference().folder());
  erase_if(*state_.mutable_kept(), chosen);
}

void CheckpointCatalog::Deleted(const std::string& folder) { erase(*state_.mutable_deletable(), folder); }

}  // namespace swarmflow::training
