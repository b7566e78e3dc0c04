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
  const Progress progress = GetProgress();
  context.SetMemo(kProgressMemo, progress);
  PublishStatus(progress);
  PublishCurves(progress);
}

void Run::PublishStatus(const Progress& progress) {
  const std::string_view status = progress.status == "paused" ? "paused" : progress.message ? "waiting" : "";
  if (std::exchange(published_status_, status) != status) context.SetAttribute(kStatusAttribute, status);
}

// The workers of a run that has paused or ended may go, and then nothing answers a query.
void Run::PublishCurves(const Progress& progress) {
  if (progress.status == "running" && !chart.TakeCopyIfDue(progress.step, Now())) return;
  nlohmann::json curves = Curves();
  if (curves == published_curves_) return;
  published_curves_ = std::move(curves);
  context.SetMemo(kCurvesMemo, published_curves_);
}

nlohmann::json Run::Curves() const { return chart.Curves(settings.Prepared() ? Split().tokens_per_step : 0); }

Progress Run::GetProgress() const { return ProgressOf(*this, Now(), waiting_for_); }

void Run::Note(std::string_view kind, const std::string& text, const nlohmann::json& more) {
  log.AddEvent(Now(), weights.Step(), kind, text, more);
  context.SetMemo(kEventsMemo, log.Recent());
}

}  // namespace swarmflow::training
