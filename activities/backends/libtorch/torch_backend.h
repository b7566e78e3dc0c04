#pragma once

#include "activities/backends/backend.h"

namespace swarmflow::training {

// The arithmetic on LibTorch, in this process. This folder needs LibTorch and C++20 alone.
class TorchBackend final : public Backend {
 public:
  // `device` comes from OpenDevices. The default is the CPU, for a caller that needs no label of its
  // arithmetic.
  explicit TorchBackend(Device device = {}) : device_(std::move(device)) {}

  [[nodiscard]] const Device& GetDevice() const override { return device_; }
  [[nodiscard]] std::vector<std::string> Models() const override;
  [[nodiscard]] Manifest Describe(const Config& config) const override;
  [[nodiscard]] std::shared_ptr<LayerState> MakeLayerState(const Config& config, int index) const override;
  [[nodiscard]] std::unique_ptr<Stage> MakeStage(
      const Config& config, int first, const std::vector<std::shared_ptr<LayerState>>& layers) const override;
  [[nodiscard]] std::string ArithmeticFor(const Config& config) const override;
  void UseCores(int cores) const override;
  void PrepareThread(const Config& config) const override;
  [[nodiscard]] bool IsOutOfMemory(const std::exception& error) const override;
  [[nodiscard]] bool DeviceWorks() const override;

 private:
  Device device_;
};

// A backend for each device that OpenDevices gives.
Backends OpenTorchBackends(const std::vector<std::string>& names);

}  // namespace swarmflow::training
