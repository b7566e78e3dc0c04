#include "common/log.h"

#include <absl/strings/ascii.h>

#include <spdlog/pattern_formatter.h>
#include <spdlog/sinks/stdout_sinks.h>

#include <nlohmann/json.hpp>

#include <cerrno>
#include <cstdlib>

#include "common/text.h"
#include "common/time.h"

namespace swarmflow {
namespace {

class PrintableMessage final : public spdlog::custom_flag_formatter {
 public:
  void format(const spdlog::details::log_msg& message, const std::tm& /*time*/,
              spdlog::memory_buf_t& out) override {
    out.append(Printable({message.payload.data(), message.payload.size()}));
  }
  [[nodiscard]] std::unique_ptr<custom_flag_formatter> clone() const override {
    return std::make_unique<PrintableMessage>();
  }
};

thread_local LogFields fields_of_line;

class JsonLine final : public spdlog::formatter {
 public:
  void format(const spdlog::details::log_msg& message, spdlog::memory_buf_t& out) override {
    nlohmann::ordered_json line{{"time", FormatTime(std::chrono::floor<Duration>(message.time))},
                                {"level", spdlog::level::to_string_view(message.level).data()},
                                {"program", program_invocation_short_name},
                                {"message", ValidUtf8({message.payload.data(), message.payload.size()})}};
    for (const auto& [name, value] : fields_of_line) line[name] = ValidUtf8(value);
    out.append(line.dump(-1, ' ', /*ensure_ascii=*/true) + '\n');
  }
  [[nodiscard]] std::unique_ptr<formatter> clone() const override { return std::make_unique<JsonLine>(); }
};

spdlog::logger* MakeLogger() {
  auto* logger = new spdlog::logger("swarmflow", std::make_shared<spdlog::sinks::stderr_sink_mt>());
  auto formatter = std::make_unique<spdlog::pattern_formatter>();
  formatter->add_flag<PrintableMessage>('*').set_pattern("%Y-%m-%d %T.%e %-7l %*");
  logger->set_formatter(std::move(formatter));
  if (const char* format = std::getenv("SWARMFLOW_LOG_FORMAT");
      format != nullptr && absl::AsciiStrToLower(format) == "json")
    logger->set_formatter(std::make_unique<JsonLine>());
  if (const char* name = std::getenv("SWARMFLOW_LOG")) {
    const auto level = spdlog::level::from_str(absl::AsciiStrToLower(name));
    if (level != spdlog::level::off || absl::AsciiStrToLower(name) == "off") logger->set_level(level);
  }
  return logger;
}

}  // namespace

spdlog::logger& Log(LogFields fields) {
  fields_of_line = std::move(fields);
  // Never destroyed: other threads may log while the process exits.
  static spdlog::logger* const logger = MakeLogger();
  return *logger;
}

}  // namespace swarmflow
