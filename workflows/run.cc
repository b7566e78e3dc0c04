#include "workflows/run.h"

#include "workflows/reporting/progress.h"

namespace swarmflow::training {

Future<void> Run::Tell(SessionId worker, const std::string& text) {
  v1::Notice notice;
  notice.set_text(text);
  return Ask(worker, kLogNotice, notice, std::chrono::seconds(5));
}

void Run::Publish(std::optional<std::string> waiting_for) {
  waiting_for_ = std::move(waiting_for);
  context.SetMemo(kProgressMemo, GetProgress());
}

Progress Run::GetProgress() const { return ProgressOf(*this, Now(), waiting_for_); }

void Run::Note(std::string_view kind, const std::string& text, const nlohmann::json& more) {
  log.AddEvent(Now(), weights.Step(), kind, text, more);
  context.SetMemo(kEventsMemo, log.Recent());
}

}  // namespace swarmflow::training
