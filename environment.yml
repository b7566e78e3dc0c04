# Everything that building, testing and running Swarmflow needs. ./dev installs it.
name: swarmflow
channels:
  - conda-forge
  - nodefaults
dependencies:
  # Libraries
  - libtorch=2.14.*=cpu*
  - libgrpc=1.82 # opentelemetry-cpp has no build for a later one.
  - libopentelemetry-cpp=1.27
  - libprotobuf=7.35
  - libpqxx=8.0
  - nlohmann_json=3.12
  - openssl=3
  - cli11=2.7
  - spdlog=1.17
  - prometheus-cpp=1.3
  - aws-sdk-cpp=1.11
  - cpp-httplib=0.43
  - pcre2=10
  - libutf8proc=2
  - libcrc32c=1.1
  - gtest=1.17
  - gmock=1.17
  # The private database of `swarmflow-server dev`
  - postgresql=18
  # Servers that the tests run against
  - prometheus=2.34
  - seaweedfs=4
  # Toolchain
  - clangxx=22
  - clang-tools=22
  - compiler-rt=22
  - lld=22
  - cmake=4
  - ninja=1
  - ccache=4
  - pkg-config=0.29
  - shellcheck=0.11
