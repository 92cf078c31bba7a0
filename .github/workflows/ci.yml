name: CI

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

concurrency:
  group: ${{ github.workflow }}-${{ github.ref }}
  cancel-in-progress: true

jobs:
  lint-and-test:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    container:
      # Debian 12, whose package names tests/debian-packages.txt has.
      image: python:3.11-bookworm
      # Tests check that a killed build leaves no process, so something must reap the orphans.
      options: --init
    steps:
      - uses: actions/checkout@v4
      # The corpus is other projects' models, which this repository does not hold. With CI=true the tests that read it
      # fail when it is absent (tests/corpus.py). Here they are skipped, and each run says so.
      - name: Lint and test, without the corpus
        run: |
          echo "::warning title=No corpus::The tests on other projects' models are skipped. Run them with DOIT_EDGE_CORPUS set."
          git config --global --add safe.directory "$GITHUB_WORKSPACE"
          CI=false .ci/run
