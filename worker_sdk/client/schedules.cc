#include "common/text.h"
#include "common/time.h"
#include "worker_sdk/client/connection.h"
#include "worker_sdk/client/convert.h"

namespace swarmflow {
namespace {

pb::ChangeScheduleRequest ChangeOf(const std::string& id) {
  pb::ChangeScheduleRequest request;
  request.set_schedule_id(internal::CheckedText("the schedule's id", id));
  return request;
}

pb::ScheduleSpec ScheduleToProto(const ScheduleSpec& spec) {
  if (!spec.workflow.options.id.empty()) {
    throw RpcError(RpcError::Code::kInvalidArgument,
                   "a schedule's workflows take their ids from the schedule's; leave the id empty");
  }
  pb::ScheduleSpec proto;
  proto.set_cron(ValidUtf8(spec.cron));
  proto.set_time_zone(ValidUtf8(spec.time_zone));
  proto.set_overlap(static_cast<pb::ScheduleSpec::Overlap>(spec.overlap));
  *proto.mutable_workflow() = internal::CheckedSpec(spec.workflow);
  return proto;
}

ScheduleInfo ScheduleOf(const pb::Schedule& schedule) {
  const pb::ScheduleSpec& spec = schedule.spec();
  ScheduleInfo info{.id = schedule.id(),
                    .spec = {spec.cron(), internal::FromProto(spec.workflow()), spec.time_zone(),
                             static_cast<ScheduleSpec::Overlap>(spec.overlap())},
                    .paused = schedule.paused(),
                    .note = schedule.note(),
                    .next_time = internal::TimeIfSet(schedule.next_time_ms())};
  for (const pb::Schedule::Firing& firing : schedule.firings()) {
    info.firings.push_back(
        {FromMillis(firing.time_ms()), firing.workflow_id(), firing.run_id(), firing.refusal()});
  }
  for (const std::int64_t time : schedule.buffered_times_ms()) info.buffered.push_back(FromMillis(time));
  return info;
}

}  // namespace

void Client::CreateSchedule(const std::string& id, const ScheduleSpec& spec) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  *request.mutable_create() = ScheduleToProto(spec);
  connection_->Call(std::move(request));
}

void Client::UpdateSchedule(const std::string& id, const ScheduleSpec& spec) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  *request.mutable_replace() = ScheduleToProto(spec);
  connection_->Call(std::move(request));
}

void Client::PauseSchedule(const std::string& id, const std::string& note) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  request.set_pause(ValidUtf8(note));
  connection_->Call(std::move(request));
}

void Client::ResumeSchedule(const std::string& id) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  request.mutable_resume();
  connection_->Call(std::move(request));
}

void Client::TriggerSchedule(const std::string& id) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  request.mutable_trigger();
  connection_->Call(std::move(request));
}

void Client::BackfillSchedule(const std::string& id, TimePoint from, TimePoint to) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  request.mutable_backfill()->set_from_time_ms(ToMillis(from));
  request.mutable_backfill()->set_to_time_ms(ToMillis(to));
  connection_->Call(std::move(request));
}

void Client::DeleteSchedule(const std::string& id) const {
  pb::ChangeScheduleRequest request = ChangeOf(id);
  request.mutable_remove();
  connection_->Call(std::move(request));
}

ScheduleInfo Client::DescribeSchedule(const std::string& id) const {
  pb::ListSchedulesRequest request;
  request.set_from_id(internal::CheckedText("the schedule's id", id));
  request.set_page_size(1);
  const pb::ListSchedulesResponse page = connection_->Call(std::move(request));
  if (!page.schedules().empty() && page.schedules(0).id() == id) return ScheduleOf(page.schedules(0));
  throw RpcError(
      RpcError::Code::kNotFound,
      std::format("namespace '{}' has no schedule '{}'; `swarmctl schedule list` shows those it has",
                  connection_->Namespace(), id));
}

std::vector<ScheduleInfo> Client::Schedules() const {
  std::vector<ScheduleInfo> all;
  pb::ListSchedulesRequest request;
  do {
    const pb::ListSchedulesResponse page = connection_->Call(request);
    for (const pb::Schedule& schedule : page.schedules()) all.push_back(ScheduleOf(schedule));
    request.set_from_id(page.next_id());
  } while (!request.from_id().empty());
  return all;
}

}  // namespace swarmflow
