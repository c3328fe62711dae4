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
  check:
    name: Python ${{ matrix.python }}
    runs-on: ubuntu-latest
    # .ci/run installs Chromium, PostgreSQL and MariaDB from Debian's packages, which needs root.
    container: python:${{ matrix.python }}-bookworm
    timeout-minutes: 90
    strategy:
      fail-fast: false
      matrix:
        python: ["3.11", "3.14"] # the lowest supported version, and the newest
    steps:
      - uses: actions/checkout@v4
      - run: .ci/run
