name: Stress

on:
  schedule:
    - cron: "17 2 * * *"
  workflow_dispatch:

permissions:
  contents: read

jobs:
  stress:
    runs-on: ubuntu-latest
    container: golang:1.26-bookworm
    timeout-minutes: 120
    strategy:
      fail-fast: false
      matrix:
        part: [soak, fuzz, kills, model, differential]
    steps:
      - uses: actions/checkout@v4
      - run: git config --global --add safe.directory "$GITHUB_WORKSPACE" && .ci/apt bzip2
      - uses: mamba-org/setup-micromamba@v2
        with:
          init-shell: none
          micromamba-binary-path: /usr/local/bin/micromamba
      - run: .ci/stress ${{ matrix.part }}
      - name: Show the inputs that failed
        if: failure()
        run: git ls-files --others -z -- '*testdata/*' | xargs -0 -r tail -v -n +1
