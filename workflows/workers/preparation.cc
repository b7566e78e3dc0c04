#include "workflows/workers/preparation.h"

#include "swarmflow/cleanup.h"

namespace swarmflow::training {

using namespace std::chrono_literals;

Task<> Prepare(Run& run) {
  if (run.workers.Present().empty()) run.Publish("waiting for a worker that runs stages");
  co_await run.context.Until([&] { return !run.workers.Present().empty() || run.Stopping(); });
  std::vector<Failure> refusals;
  const std::vector<SessionId> workers = run.workers.Present();
  if (run.GetConfig().data.tokenizer != "byte")
    run.Publish(run.GetConfig().model.init_weights.empty() ? "preparing the data"
                                                           : "preparing the model and the data");
  for (const SessionId worker : workers) {
    const Future<v1::PrepareResult> preparing = run.Ask(worker, kPrepare, run.settings.Identity(), 24h);
    co_await run.context.Until([&] { return preparing.Ready() || run.canceled; });
    if (!preparing.Ready()) {
      preparing.Cancel();
      co_return;
    }
    const auto prepared = co_await Try(preparing);
    if (prepared) {
      run.RecordPrepared(*prepared, run.Now());
      run.throughput.Mark(run.Now(), /*counts=*/false);
      co_return;
    }
    const Failure cause = prepared.error().cause ? *prepared.error().cause : prepared.error();
    if (cause.kind == Failure::Kind::kApplication && cause.type != kStoreTrouble) refusals.push_back(cause);
    run.Publish("waiting: " + cause.message);
  }
  if (!workers.empty() && refusals.size() == workers.size()) throw ApplicationError(refusals.front());
  if (!run.Stopping()) co_await run.context.Sleep(1s);
}

}  // namespace swarmflow::training
