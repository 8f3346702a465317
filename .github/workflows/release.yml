# A tag such as v0.2.0 builds, tests and publishes every package. A manual run stops short of
# publishing, and leaves the tarballs as an artifact.
name: Release

on:
  push:
    tags: ['v*']
  workflow_dispatch:

permissions:
  contents: read

defaults:
  run:
    shell: bash

jobs:
  check:
    uses: ./.github/workflows/ci.yml

  build:
    strategy:
      matrix:
        include:
          # napi's own toolchain links the addon against glibc 2.17. The Linux guests are static,
          # so the two that are built here serve every platform.
          - { target: x86_64-unknown-linux-gnu, runner: ubuntu-24.04, args: --napi=--use-napi-cross addon guest }
          - { target: aarch64-unknown-linux-gnu, runner: ubuntu-24.04-arm, args: --napi=--use-napi-cross addon guest }
          - { target: x86_64-unknown-linux-musl, runner: ubuntu-24.04, args: --napi=--cross-compile addon }
          - { target: aarch64-unknown-linux-musl, runner: ubuntu-24.04, args: --napi=--cross-compile addon }
          - { target: x86_64-apple-darwin, runner: macos-15, args: addon guest }
          - { target: aarch64-apple-darwin, runner: macos-15, args: addon guest }
          - { target: x86_64-pc-windows-msvc, runner: windows-2025, args: addon }
    name: build ${{ matrix.target }}
    runs-on: ${{ matrix.runner }}
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - uses: dtolnay/rust-toolchain@master
        with:
          toolchain: '1.95'
          targets: ${{ matrix.target }}
      - if: endsWith(matrix.target, 'musl')
        uses: mlugg/setup-zig@v2
        with:
          version: 0.15.2
      - run: node scripts/build.js --dist --target ${{ matrix.target }} ${{ matrix.args }}
      - uses: actions/upload-artifact@v5
        with:
          name: built-${{ matrix.target }}
          path: |
            npm/*/reeval.node
            npm/*/guest-*
          if-no-files-found: error

  pack:
    needs: build
    runs-on: ubuntu-24.04
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - name: Check that the tag is the package's version
        if: github.ref_type == 'tag'
        run: test "$GITHUB_REF_NAME" = "v$(node -p 'require("./package.json").version')"
      - uses: actions/download-artifact@v6
        with:
          pattern: built-*
          merge-multiple: true
          path: npm
      - run: npm run pack -- --prebuilt --complete
      - uses: actions/upload-artifact@v5
        with:
          name: packed
          path: packed/*.tgz

  # A newcomer's first commands, on each platform, from the very files that will be published.
  try:
    needs: pack
    strategy:
      fail-fast: false
      matrix:
        node: [20, 24]
        on:
          - { platform: linux-x64-gnu, runner: ubuntu-24.04, then: doctor --smoke }
          - { platform: linux-arm64-gnu, runner: ubuntu-24.04-arm, then: doctor --smoke }
          - { platform: linux-x64-musl, runner: ubuntu-24.04, then: run --local }
          - { platform: linux-arm64-musl, runner: ubuntu-24.04-arm, then: run --local }
          - { platform: darwin-x64, runner: macos-15-intel, then: run --local }
          - { platform: darwin-arm64, runner: macos-15, then: run --local }
          # These runners can't start a Linux container, and Windows has no other sandbox.
          - { platform: win32-x64-msvc, runner: windows-2025, then: run --dry-run }
    name: try ${{ matrix.on.platform }} on Node ${{ matrix.node }}
    runs-on: ${{ matrix.on.runner }}
    env:
      FIRST_COMMANDS: >-
        npm init -y &&
        npm install --save-dev ./reeval-[0-9]*.tgz ./reeval-${{ matrix.on.platform }}-*.tgz &&
        npx reeval init -y &&
        npx reeval ${{ matrix.on.then }}
    steps:
      - uses: actions/setup-node@v6
        with:
          node-version: ${{ matrix.node }}
      - uses: actions/download-artifact@v6
        with:
          name: packed
      - if: ${{ !endsWith(matrix.on.platform, 'musl') }}
        run: bash -c "$FIRST_COMMANDS"
      - if: endsWith(matrix.on.platform, 'musl')
        run: docker run --rm -v "$PWD:/project" -w /project node:${{ matrix.node }}-alpine sh -c "$FIRST_COMMANDS"

  publish:
    if: github.event_name == 'push'
    needs: [check, try]
    runs-on: ubuntu-24.04
    permissions:
      id-token: write
    steps:
      - uses: actions/setup-node@v6
        with:
          node-version: 24
      - uses: actions/download-artifact@v6
        with:
          name: packed
      # reeval goes last, so that nobody installs it before its binaries exist.
      - name: Publish
        env:
          NPM_TOKEN: ${{ secrets.NPM_TOKEN }}
        run: |
          registry=$(npm config get registry)
          npm config set "${registry#https:}:_authToken" "$NPM_TOKEN"
          if [[ $GITHUB_REF_NAME == *-* ]]; then tag=next; else tag=latest; fi
          for tarball in ./reeval-[a-z]*.tgz ./reeval-[0-9]*.tgz; do
            npm publish "$tarball" --provenance --access public --tag "$tag"
          done
