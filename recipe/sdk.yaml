# The SDK for workflows, activities, clients and their tests, as one shared library.
package:
  name: swarmflow-sdk
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  script:
    - >-
      cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
      -DCMAKE_CXX_COMPILER="$BUILD_PREFIX/bin/clang++" -DCMAKE_LINKER_TYPE=LLD -DCMAKE_PREFIX_PATH="$PREFIX"
      -DSWARMFLOW_SDK_ONLY=ON
    - cmake --build build --parallel "$CPU_COUNT" --target shared_sdk
    - cmake --install build --prefix "$PREFIX" --strip

requirements:
  build:
    - clangxx 22.*
    - libstdcxx-devel_linux-64 16.*
    - lld 22.*
    - cmake 4.*
    - ninja 1.*
    - pkg-config 0.29.*
  host:
    - cpp-httplib 0.43.*
    - fmt
    - libabseil
    - libgrpc 1.82.*
    - libprotobuf 7.35.*
    - nlohmann_json 3.12.*
    - openssl 3.*
    - prometheus-cpp 1.3.*
    - spdlog 1.17.*
  run:
    - __glibc >=2.34
    - libgcc >=16
    - libstdcxx >=16
    - nlohmann_json 3.12.*

about:
  summary: The C++ SDK of Swarmflow, a durable workflow engine
  license: Apache-2.0
  license_file: LICENSE
