#include "history/handlers/schedules.h"

#include "common/log.h"
#include "common/repeated.h"
#include "history/calls.h"
#include "history/machine/lifecycle.h"
#include "history/machine/operations/cron.h"

namespace swarmflow::history {
namespace {

constexpr int kFiringsKept = 10;
constexpr std::uint32_t kSchedulesInPage = 100;

Result<> ValidateSchedule(const pb::ScheduleSpec& spec) {
  if (!pb::ScheduleSpec::Overlap_IsValid(spec.overlap()))
    return Refuse(Code::kInvalidArgument, "this server does not know that overlap policy");
  if (spec.workflow().id_reuse() != pb::WorkflowSpec::ALLOW_DUPLICATE ||
      spec.workflow().id_conflict() != pb::WorkflowSpec::ID_CONFLICT_UNSPECIFIED) {
    return Refuse(Code::kInvalidArgument,
                  "a schedule's workflow takes no id policy; choose an overlap policy instead");
  }
  if (Result<> fits = ValidateSize("the schedule", spec.ByteSizeLong(), kMaxScheduleBytes); !fits)
    return fits;
  return FirstError({Cron::Parse(spec.cron(), spec.time_zone()).transform([](const Cron&) {}),
                     ValidateSpec(spec.workflow())});
}

constexpr std::string_view kSkipped = "skipped, because a workflow with its id was running";

pb::Schedule::Firing& AddFiring(pb::Schedule& state, TimePoint time) {
  auto& firings = *state.mutable_firings();
  const std::uint32_t number = firings.empty() ? 1 : firings.rbegin()->number() + 1;
  KeepLast(firings, kFiringsKept - 1);
  pb::Schedule::Firing& firing = *firings.Add();
  firing.set_number(number);
  firing.set_time_ms(ToMillis(time));
  firing.set_workflow_id(
      state.id() + (state.spec().overlap() == pb::ScheduleSpec::ALLOW_ALL ? '-' + FormatTime(time) : ""));
  return firing;
}

// The time is part of the workflow id, so a trigger must not share one with an earlier firing.
TimePoint TriggerTime(const pb::Schedule& state, TimePoint now) {
  for (const pb::Schedule::Firing& firing : state.firings())
    now = std::max(now, FromMillis(firing.time_ms() + 1));
  return now;
}

}  // namespace

void Schedules::Resume(pb::Schedule schedule) {
  Entry& entry = entries_.try_emplace({schedule.namespace_(), schedule.id()}, loop_).first->second;
  entry.state = std::move(schedule);
  Arm(entry);
}

void Schedules::Handle(const pb::ChangeScheduleRequest& request, Reply<pb::Empty> reply) {
  if (Rejected(reply, {ValidateName("the schedule's id", request.schedule_id()),
                       ValidateName("the request id", request.request_id()),
                       ValidateSize("the note", request.pause().size(), kMaxReasonBytes),
                       request.has_create() ? ValidateSchedule(request.create()) : Result<>(),
                       request.has_replace() ? ValidateSchedule(request.replace()) : Result<>()})) {
    return;
  }
  const RequestKey key = ScheduleKey({request.namespace_(), request.schedule_id()}, request.request_id());
  requests_.Find(
      key, [this, key, request, reply = std::move(reply)](const std::optional<pb::Answer>& first) mutable {
        const Result<> done = first ? Result<>() : Change(request);
        if (done && !first) requests_.Record(key, {});
        committer_.AnswerAfterCommit(std::move(reply), done.transform([] { return pb::Empty(); }));
      });
}

Result<> Schedules::Change(const pb::ChangeScheduleRequest& request) {
  const WorkflowKey key{request.namespace_(), request.schedule_id()};
  if (request.has_create() && entries_.contains(key)) {
    return Refuse(Code::kAlreadyExists, "schedule '{}' exists; update it, or choose another id", key.id);
  }
  if (!request.has_create() && !entries_.contains(key)) {
    return Refuse(Code::kNotFound,
                  "namespace '{}' has no schedule '{}'; `swarmctl schedule list` shows those it has",
                  key.space, key.id);
  }
  if (request.has_create() && entries_.size() >= kMaxSchedules) {
    return Refuse(Code::kFailedPrecondition, "a server may have {} schedules; delete some", kMaxSchedules);
  }
  Entry& entry = entries_.try_emplace(key, loop_).first->second;
  pb::Schedule& state = entry.state;
  using enum pb::ChangeScheduleRequest::ChangeCase;
  switch (request.change_case()) {
    case kCreate:
    case kReplace:
      state.set_namespace_(key.space);
      state.set_id(key.id);
      *state.mutable_spec() = request.has_create() ? request.create() : request.replace();
      PlanNext(entry);
      break;
    case kPause:
    case kResume:
      state.set_note(request.pause());
      if (state.paused() == request.has_pause()) break;
      state.set_paused(request.has_pause());
      PlanNext(entry);
      break;
    case kTrigger: Fire(state, TriggerTime(state, loop_.Now())); break;
    case kBackfill:
      if (Result<> filled = Backfill(state, request.backfill()); !filled) return filled;
      break;
    case kRemove:
      entries_.erase(key);
      committer_.OpenBatch().schedules[key] = std::nullopt;
      return {};
    case CHANGE_NOT_SET:
      return Refuse(Code::kInvalidArgument, "the request names no change that this server knows");
  }
  Save(entry);
  return {};
}

Result<> Schedules::Backfill(pb::Schedule& state, const pb::ChangeScheduleRequest::Span& span) {
  if (span.from_time_ms() <= 0 || span.from_time_ms() > span.to_time_ms())
    return Refuse(Code::kInvalidArgument, "a backfill must begin after 1970, and no later than it ends");
  const Result<Cron> cron = Cron::Parse(state.spec().cron(), state.spec().time_zone());
  if (!cron) return std::unexpected(cron.error());
  const TimePoint end = std::min(FromMillis(span.to_time_ms()), loop_.Now());
  const int room = kMaxBufferedFirings - state.buffered_times_ms_size();
  std::vector<TimePoint> times;
  for (TimePoint time = FromMillis(span.from_time_ms() - 1);
       time < end && (time = cron->Next(time)) <= end;) {
    if (std::ssize(times) == room)
      return Refuse(Code::kInvalidArgument,
                    "the schedule has room for {} firings, and that span has more; backfill a shorter one",
                    room);
    times.push_back(time);
  }
  if (times.empty())
    return Refuse(Code::kInvalidArgument, "none of the schedule's past times is in that span");
  for (const TimePoint time : times) {
    if (state.spec().overlap() == pb::ScheduleSpec::ALLOW_ALL) {
      SendStart(state, time, /*waits_for_turn=*/false);
    } else {
      state.add_buffered_times_ms(ToMillis(time));
    }
  }
  StartFirstInBuffer(state);
  return {};
}

void Schedules::OnDue(Entry& entry) {
  pb::Schedule& state = entry.state;
  TimePoint time = FromMillis(state.next_time_ms());
  Fire(state, time);
  if (const Result<Cron> cron = Cron::Parse(state.spec().cron(), state.spec().time_zone());
      cron && state.spec().overlap() == pb::ScheduleSpec::BUFFER) {
    for (int missed = 0; missed < kMaxBufferedFirings && (time = cron->Next(time)) <= loop_.Now(); ++missed)
      Fire(state, time);
  }
  PlanNext(entry);
  Save(entry);
}

void Schedules::Fire(pb::Schedule& state, TimePoint time) {
  const pb::ScheduleSpec::Overlap overlap = state.spec().overlap();
  // The firings of a backfill may be waiting for a workflow that only this firing ends.
  if (overlap == pb::ScheduleSpec::TERMINATE_OTHER) {
    state.clear_buffered_times_ms();
    state.clear_buffered_message_id();
  }
  if (overlap == pb::ScheduleSpec::ALLOW_ALL ||
      (overlap != pb::ScheduleSpec::BUFFER && state.buffered_times_ms().empty())) {
    SendStart(state, time, /*waits_for_turn=*/false);
  } else if (overlap == pb::ScheduleSpec::SKIP) {
    AddFiring(state, time).set_refusal(kSkipped);
  } else if (state.buffered_times_ms_size() >= kMaxBufferedFirings) {
    AddFiring(state, time)
        .set_refusal(std::format("skipped, because {} firings were waiting", kMaxBufferedFirings));
  } else {
    state.add_buffered_times_ms(ToMillis(time));
    StartFirstInBuffer(state);
  }
}

std::string Schedules::SendStart(pb::Schedule& state, TimePoint time, bool waits_for_turn) {
  const pb::Schedule::Firing& firing = AddFiring(state, time);
  std::string id = "message/" + MakeUuid(loop_.Now(), random_);
  pb::Message message;
  message.set_id(id);
  message.set_namespace_(state.namespace_());
  message.set_sender_id(state.id());
  message.set_seq(firing.number());
  message.set_workflow_id(firing.workflow_id());
  message.set_waits_for_turn(waits_for_turn);
  *message.mutable_start() = state.spec().workflow();
  message.mutable_start()->set_scheduled_time_ms(ToMillis(time));
  if (state.spec().overlap() == pb::ScheduleSpec::TERMINATE_OTHER)
    message.mutable_start()->set_id_conflict(pb::WorkflowSpec::TERMINATE_EXISTING);
  outbox_.Send(std::move(message));
  return id;
}

// The outbox repeats the message until the workflow before has closed.
void Schedules::StartFirstInBuffer(pb::Schedule& state) {
  if (state.buffered_times_ms().empty() || !state.buffered_message_id().empty()) return;
  state.set_buffered_message_id(
      SendStart(state, FromMillis(state.buffered_times_ms(0)), /*waits_for_turn=*/true));
}

bool Schedules::StillWants(const pb::Message& message) const {
  if (!message.waits_for_turn()) return true;
  const auto entry = entries_.find(SenderOf(message));
  return entry != entries_.end() && entry->second.state.buffered_message_id() == message.id();
}

void Schedules::Acknowledge(const pb::Message& message, const Result<pb::RunReference>& receipt) {
  const auto entry = entries_.find(SenderOf(message));
  if (entry == entries_.end() || !StillWants(message)) return;
  pb::Schedule& state = entry->second.state;
  for (pb::Schedule::Firing& firing : *state.mutable_firings()) {
    if (firing.number() != message.seq()) continue;
    if (receipt) {
      firing.set_run_id(receipt->run_id());
    } else {
      firing.set_refusal(receipt.error().code == Code::kAlreadyExists ? kSkipped : receipt.error().message);
    }
  }
  if (message.waits_for_turn()) {
    state.mutable_buffered_times_ms()->erase(state.buffered_times_ms().begin());
    state.clear_buffered_message_id();
    StartFirstInBuffer(state);
  }
  Save(entry->second);
}

void Schedules::PlanNext(Entry& entry) {
  pb::Schedule& state = entry.state;
  const Result<Cron> cron = Cron::Parse(state.spec().cron(), state.spec().time_zone());
  if (!cron) {  // This server lacks a time zone that another had.
    Log().warn("schedule {} is paused: {}", state.id(), cron.error().message);
    state.set_paused(true);
    state.set_note(cron.error().message);
  }
  state.set_next_time_ms(state.paused() ? 0 : ToMillis(cron->Next(loop_.Now())));
  Arm(entry);
}

void Schedules::Arm(Entry& entry) {
  entry.alarm.Set(entry.state.paused() ? kNever : FromMillis(entry.state.next_time_ms()),
                  [this, &entry] { OnDue(entry); });
}

void Schedules::Save(const Entry& entry) {
  committer_.OpenBatch().schedules[{entry.state.namespace_(), entry.state.id()}] = entry.state;
}

void Schedules::Handle(const pb::ListSchedulesRequest& request, Reply<pb::ListSchedulesResponse> reply) {
  if (Rejected(reply, {ValidateNameIfSet("the schedule's id", request.from_id())})) return;
  const std::uint32_t count =
      request.page_size() == 0 ? kSchedulesInPage : std::min(request.page_size(), kSchedulesInPage);
  store_.ListSchedules({request.namespace_(), request.from_id()}, count + 1,
                       [count, reply = std::move(reply)](std::vector<pb::Schedule> found) mutable {
                         pb::ListSchedulesResponse response;
                         if (found.size() > count) {
                           response.set_next_id(found.back().id());
                           found.pop_back();
                         }
                         response.mutable_schedules()->Add(found.begin(), found.end());
                         reply(std::move(response));
                       });
}

}  // namespace swarmflow::history
