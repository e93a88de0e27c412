name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

jobs:
  ci:
    runs-on: ubuntu-latest
    container:
      image: golang:1.26-bookworm
      options: --cap-add SYS_ADMIN --cap-add NET_ADMIN # for the network namespace of .ci/isolated
    timeout-minutes: 45
    steps:
      - uses: actions/checkout@v4
        with:
          fetch-depth: 0 # .ci/api compares with the released commit
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && .ci/apt bzip2
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: .ci/run
