name: ci
on:
  push:
  pull_request:
  schedule: [{cron: "17 3 * * *"}]
permissions: {contents: read}
jobs:
  test:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version-file: .python-version}
      - run: .ci/run

  check:
    if: github.event_name != 'schedule'
    runs-on: ubuntu-latest
    strategy:
      fail-fast: false
      matrix: {shard: [1, 2, 3]}
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version-file: .python-version}
      - run: pip install ".[torch]"
      - run: convspec check numpy torch cupy:emulated --shard ${{ matrix.shard }}/3 --json ${{ matrix.shard }}.json
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: "shard-${{ matrix.shard }}", path: "${{ matrix.shard }}.json"}

  report:
    if: always() && github.event_name != 'schedule'
    needs: check
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version-file: .python-version}
      - uses: actions/download-artifact@v4
        with: {pattern: shard-*, path: shards, merge-multiple: true}
      - run: pip install .
      - run: convspec report shards/*.json --html report.html --markdown "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: report, path: report.html}

  lowest:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version-file: .python-version}
      - run: .ci/lowest torch

  fuzz:
    if: github.event_name == 'schedule'
    runs-on: ubuntu-latest
    steps:
      - uses: actions/checkout@v4
      - uses: actions/setup-python@v5
        with: {python-version-file: .python-version}
      - run: pip install .
      - uses: actions/cache/restore@v4
        with: {path: .hypothesis/examples, key: "fuzz-${{ github.run_id }}", restore-keys: fuzz-}
      - run: convspec fuzz numpy cupy:emulated --strict --time 45m --json fuzz.json --markdown "$GITHUB_STEP_SUMMARY"
      - if: always()
        uses: actions/cache/save@v4
        with: {path: .hypothesis/examples, key: "fuzz-${{ github.run_id }}"}
      - if: always()
        uses: actions/upload-artifact@v4
        with: {name: fuzz, path: fuzz.json}
