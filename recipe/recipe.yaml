# The programs, for the CPU. sdk.yaml has the SDK.
package:
  name: swarmflow
  version: 0.1.0

source:
  path: ..

build:
  number: 0
  script:
    - >-
      cmake -S . -B build -G Ninja -DCMAKE_BUILD_TYPE=Release -DCMAKE_CXX_FLAGS_RELEASE="-O2 -DNDEBUG"
      -DCMAKE_CXX_COMPILER="$BUILD_PREFIX/bin/clang++" -DCMAKE_LINKER_TYPE=LLD -DCMAKE_PREFIX_PATH="$PREFIX"
      -DSWARMFLOW_TESTS=OFF -DSWARMFLOW_DATA_PYTHON="$PREFIX/bin/python"
    - cmake --build build --parallel "$CPU_COUNT" --target swarmflow-server swarmflow-stage-host swarmflow-worker swarmctl
    - cmake --install build --prefix "$PREFIX" --component programs --strip

requirements:
  build:
    - clangxx 22.*
    - libstdcxx-devel_linux-64 16.*
    - lld 22.*
    - cmake 4.*
    - ninja 1.*
    - pkg-config 0.29.*
  host:
    - aws-crt-cpp
    - aws-sdk-cpp 1.11.*
    - cli11 2.7.*
    - cpp-httplib 0.43.*
    - fmt
    - libabseil
    - libcrc32c 1.1.*
    - libgrpc 1.82.*
    - libpq 18.*
    - libpqxx 8.0.*
    - libprotobuf 7.35.*
    - libtorch 2.14.* cpu*
    - libutf8proc 2.*
    - nlohmann_json 3.12.*
    - openssl 3.*
    - postgresql 18.*
    - prometheus-cpp 1.3.*
    - spdlog 1.17.*
  run:
    - __glibc >=2.34
    - libgcc >=16
    - libstdcxx >=16
    - libtorch 2.14.* cpu*
    - postgresql 18.*
    # For swarmflow-data.
    - backports.zstd 1.*
    - jinja2 3.*
    - polars 1.*
    - python 3.12.*
    - transformers >=5.17,<6

tests:
  - script:
      - seq 2000 >numbers.txt
      - swarmctl train local --data numbers.txt --set steps=5
      - echo '{"text":"hello"}' | gzip >texts.jsonl.gz
      - swarmctl data inspect texts.jsonl.gz

about:
  summary: A durable workflow engine that trains language models across unreliable machines
  license: Apache-2.0
  license_file: LICENSE
