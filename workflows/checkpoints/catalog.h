#pragma once

#include <optional>
#include <string>
#include <vector>

#include "swarmflow/training/config.h"
#include "swarmflow/v1/training_state.pb.h"

namespace swarmflow::training {

// The list of a run's checkpoints, and the only place that decides to delete one. Where a method takes a
// `limit`, it treats the checkpoints of later steps as if they were not there, and leaves them alone.
class CheckpointCatalog {
 public:
  explicit CheckpointCatalog(v1::CatalogState& state) : state_(state) {}

  // The checkpoints that are not known to be damaged, newest first.
  [[nodiscard]] std::vector<v1::CheckpointReference> Whole(std::int64_t limit) const;
  // These choose among the whole checkpoints, and give null if there is none.
  [[nodiscard]] const v1::CheckpointReference* Newest(std::int64_t limit) const;
  [[nodiscard]] const v1::KeptCheckpoint* Best(std::int64_t limit) const;

  // A folder is being written. Unless it is added, it goes after the next checkpoint that is.
  void Begin(const std::string& folder);
  // The folder will never be whole, and may go at once.
  void Abandon(const std::string& folder);
  // The checkpoint replaces any other of its step.
  void Add(const v1::CheckpointReference& checkpoint, std::optional<double> validation_loss);
  void SetValidationLoss(std::int64_t step, double loss);
  // A damaged checkpoint stays until the rule drops it, and does not count as one of the newest.
  void MarkDamaged(const std::string& folder);

  // Applies the rule for keeping them: the newest few, the best, and older ones that lie ever further apart.
  // The checkpoint of step `pinned` stays too.
  void Prune(const CheckpointConfig& config, std::int64_t limit, std::optional<std::int64_t> pinned = {});
  // Drops the later checkpoints, once a rollback's own step has been saved.
  void DropAfter(std::int64_t step);

  [[nodiscard]] const google::protobuf::RepeatedPtrField<std::string>& Deletable() const {
    return state_.deletable();
  }
  void Deleted(const std::string& folder);

 private:
  void DropIf(const std::function<bool(const v1::KeptCheckpoint&)>& chosen);

  v1::CatalogState& state_;
};

}  // namespace swarmflow::training
