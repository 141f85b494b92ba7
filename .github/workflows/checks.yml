name: checks

on:
  push:
    branches: [main]
  pull_request:

jobs:
  nox:
    runs-on: ubuntu-latest
    timeout-minutes: 60
    strategy:
      fail-fast: false
      matrix:
        sessions:
          - lint types manual tests bare
          - matrix(numpy)
          - matrix(torch)
          - matrix(tf)
          - matrix(jax)
          - tools
          - examples
          - packaging
          - lowest
    env:
      PIP_EXTRA_INDEX_URL: https://download.pytorch.org/whl/cpu
      SESSIONS: ${{ matrix.sessions }}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with:
          python-version: "3.11"
      - run: pip install nox
      - run: nox --sessions $SESSIONS
