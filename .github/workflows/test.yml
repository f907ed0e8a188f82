name: Test

on:
  push:
    branches: [main]
  pull_request:

permissions:
  contents: read

env:
  CHROMIUM: /usr/bin/google-chrome

jobs:
  ci:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          # The last is the default. The lowest versions have no wheels for the newer Pythons.
          python-version: |
            3.13
            3.11
      - run: .ci/run

  newer-pythons:
    runs-on: ubuntu-24.04
    timeout-minutes: 25
    strategy:
      fail-fast: false
      matrix:
        python: ["3.12", "3.13", "3.14"]
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: ${{ matrix.python }}
      - run: sudo apt-get update && sudo apt-get install --yes babeltrace2 postgresql
      - run: make test
        env:
          TRACEREEL_REQUIRE_TOOLS: "1"

  fuzz:
    runs-on: ubuntu-24.04
    timeout-minutes: 60
    steps:
      - uses: actions/checkout@v5
      - uses: actions/setup-python@v6
        with:
          python-version: "3.11"
      - run: make fuzz sanitize
