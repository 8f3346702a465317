name: CI

on:
  push:
    branches: [main]
  pull_request:
  workflow_call:

permissions:
  contents: read

jobs:
  check:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    # .ci/run is written for Debian, and starts a Docker engine and namespaces of its own.
    container:
      image: node:20-bookworm
      # An engine cannot keep its layers on the container's own overlay.
      options: --privileged --init --volume /tmp --volume /var/tmp
    steps:
      - uses: actions/checkout@v5
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: '1.95'
          components: clippy, rustfmt
      - uses: mamba-org/setup-micromamba@v2
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE"
      - run: .ci/run
